"""The values in ``--set KEY=VALUE`` and ``--vary KEY=A,B``."""

import re
import tomllib
from typing import Any

from hca_core.settings import SettingsError


def parse_assignment(text: str) -> tuple[str, Any]:
    """``a=1,2`` gives a list. What is not TOML, such as a path, stays text.

    >>> parse_assignment("superpixels.scales=200,300")
    ('superpixels.scales', [200, 300])
    """
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key or not value:
        raise SettingsError(f"{text!r} is not KEY=VALUE")
    for attempt in value, f"[{value}]":
        try:
            return key, tomllib.loads(f"value = {attempt}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    if "," in value and not key.endswith("weights"):
        return key, [parse_assignment(f"_={part}")[1] for part in value.split(",")]
    return key, value


def parse_values(text: str) -> tuple[str, list[Any]]:
    """The alternatives in ``a=1,2`` or ``a=[1,2],[3]``."""
    key, _, alternatives = text.partition("=")
    parts = re.split(r",(?![^\[]*\])", alternatives)
    return key.strip(), [parse_assignment(f"{key}={part}")[1] for part in parts]
