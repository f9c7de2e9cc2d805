"""Typed settings, and overrides such as ``sca.steps=10`` that are checked before any work."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

Overrides = Mapping[str, Any] | None

TYPE_NAME = re.compile(r"str|int|float|\w+\[.*\]")


class SettingsError(ValueError):
    """A setting is unknown, out of range or at odds with another."""


class Settings(BaseModel):
    """Base of all settings. The string below a field is its documentation."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def updated(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy with dotted or nested keys replaced.

        >>> from hca_core.cca import CcaSettings
        >>> CcaSettings().updated({"steps": 5}).steps
        5
        """
        values = self.model_dump()
        known = dict(flatten(values))
        for key, value in flatten(overrides):
            if key not in known and not self._is_table_entry(key):
                raise SettingsError(f"unknown setting {key!r}; {suggest(key, list(known))}")
            *sections, name = key.split(".")
            table = values
            for section in sections:
                table = table.setdefault(section, {})
                if not isinstance(table, dict):
                    raise SettingsError(f"unknown setting {key!r}; {section} is not a table")
            is_lone_item = isinstance(known.get(key), tuple) and not isinstance(value, list | tuple)
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            table[name] = [value] if is_lone_item else value
        try:
            return self.model_validate(values)
        except ValidationError as error:
            raise SettingsError(describe_invalid(error)) from None

    def _is_table_entry(self, key: str) -> bool:
        parent: Any = self
        for section in key.split(".")[:-1]:
            if isinstance(parent := getattr(parent, section, None), dict):
                return True
        return False


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield ``("sca.steps", 8)`` for ``{"sca": {"steps": 8}}``."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def suggest(wrong: str, valid: list[str]) -> str:
    """Name the nearest valid choice."""
    nearest = difflib.get_close_matches(wrong, valid, n=1, cutoff=0)
    return f"did you mean {nearest[0]!r}?" if nearest else "there are none"


def describe_invalid(error: ValidationError) -> str:
    """The first fault that pydantic found, on one line."""
    fault = error.errors()[0]
    # In a union, pydantic adds the name of each type that it tried.
    key = ".".join(p for p in fault["loc"] if isinstance(p, str) and not TYPE_NAME.fullmatch(p))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key!r}"
    if isinstance(fault["input"], Mapping):
        return f"{key}: {message}" if key else message
    return f"{key} = {fault['input']!r}: {message}"
