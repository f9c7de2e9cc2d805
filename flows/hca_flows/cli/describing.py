"""The methods and their settings, described from the source."""

import ast
import inspect
import itertools
import json
import pkgutil
import textwrap
from collections.abc import Iterator
from typing import Any

from hca_core.methods import configure, method_paths
from hca_core.settings import Settings

LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def describe_methods() -> list[list[str]]:
    """Each method's name, and the first line of its module."""
    rows = []
    for name, path in sorted(method_paths().items()):
        text = inspect.getdoc(inspect.getmodule(pkgutil.resolve_name(path))) or ""
        rows.append([name, text.partition("\n")[0].removeprefix(f"``{name}``: ").replace("``", "")])
    return rows


def describe_settings(method: str) -> list[list[str]]:
    """Each setting's key, default, allowed values and meaning."""
    return list(_rows(configure(method)))


def _rows(settings: Settings, prefix: str = "") -> Iterator[list[str]]:
    schema, meanings = settings.model_json_schema()["properties"], _field_docstrings(type(settings))
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _rows(value, f"{prefix}{name}.")
        else:
            allowed = _allowed(schema[name].get("items", schema[name]))
            yield [prefix + name, json.dumps(value), allowed, meanings.get(name, "")]


def _allowed(schema: dict[str, Any]) -> str:
    limits = [f"{sign} {schema[key]:.12g}" for key, sign in LIMITS.items() if key in schema]
    return ", ".join(map(str, schema.get("enum", limits)))


def _field_docstrings(settings: type) -> dict[str, str]:
    # pydantic can do this too, but only by parsing every class's source on each import.
    found = {}
    for base in reversed(settings.__mro__[:-2]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for field, below in itertools.pairwise(definition.body):  # type: ignore[attr-defined]
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(below.value).split())
    return found
