"""The methods and their settings, described from the source."""

import ast
import inspect
import itertools
import json
import pkgutil
import textwrap
from typing import Any

from hca_core.methods import configure, method_paths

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
    rows = []
    for section, settings in configure(method):
        properties = settings.model_json_schema()["properties"]
        meanings = _field_docstrings(type(settings))
        for name, value in settings.model_dump().items():
            allowed = _allowed(properties[name].get("items", properties[name]))
            rows.append([f"{section}.{name}", json.dumps(value), allowed, meanings.get(name, "")])
    return rows


def _allowed(schema: dict[str, Any]) -> str:
    limits = [f"{sign} {schema[key]:g}" for key, sign in LIMITS.items() if key in schema]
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
