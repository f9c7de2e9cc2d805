"""The methods and their settings, described from the source."""

import ast
import inspect
import itertools
import json
import pkgutil
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from hca_core.methods import DEFAULT_METHOD, configure, method_paths
from hca_core.postprocess.fusion import Fusion
from hca_core.settings import Settings

UNUSED_BY_TEACHER = "teacher.guide.", "teacher.spare."
LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def describe_methods() -> list[list[str]]:
    """Each method's name, and the first line of its module."""
    rows = []
    for name, path in sorted(method_paths().items()):
        text = inspect.getdoc(inspect.getmodule(pkgutil.resolve_name(path))) or ""
        rows.append([name, text.partition("\n")[0].removeprefix(f"``{name}``: ").replace("``", "")])
    return rows


class Setting(NamedTuple):
    key: str
    default: str
    allowed: str
    meaning: str
    section: str
    """What the settings beside it are about."""


def describe_settings(method: str | None, command: str) -> list[Setting]:
    """Only those that the command uses."""
    if command == "fit":
        from hca_flows.fitting.fit import Fit

        return [each for each in _rows(Fit()) if not each.key.startswith(UNUSED_BY_TEACHER)]
    if command == "fuse":
        return list(_rows(Fusion()))
    chosen = configure(method or DEFAULT_METHOD)
    others = {section for section, user in chosen.only_for.items() if user != command}
    return [each for each in _rows(chosen) if each.key.partition(".")[0] not in others]


def as_text(settings: list[Setting]) -> str:
    formatter = click.HelpFormatter(max_width=100)
    by_section = itertools.groupby(
        settings, lambda each: (each.key.rpartition(".")[0], each.section)
    )
    for (name, about), members in by_section:
        formatter.write_paragraph()
        formatter.write_text(f"[{name}] {about}")
        with formatter.indentation():
            for key, default, allowed, meaning, _ in members:
                formatter.write(f"  {key} = {default}{f'  ({allowed})' if allowed else ''}\n")
                with formatter.indentation(), formatter.indentation():
                    formatter.write_text(meaning)
    return formatter.getvalue().rstrip()


def _rows(settings: Settings, prefix: str = "") -> Iterator[Setting]:
    schema, meanings = settings.model_json_schema()["properties"], _field_docstrings(type(settings))
    about = " ".join((type(settings).__doc__ or "").split())
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _rows(value, f"{prefix}{name}.")
        else:
            allowed = _allowed(schema[name].get("items", schema[name]))
            yield Setting(prefix + name, json.dumps(value), allowed, meanings.get(name, ""), about)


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
