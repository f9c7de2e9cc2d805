"""From a command's flags to a call of the Python API."""

from typing import Any

import click

import hca_flows


def call(
    function: str, as_json: bool, flags: dict[str, Any], *required: str, **defaults: Any
) -> int:
    """Run a function of the Python API with a command's flags, and print its summary."""
    from hca_flows.cli.printing import show

    given = defaults | keywords(flags, *required)
    summary = getattr(hca_flows, function)(**given)
    return show(summary, as_json, given.get("out") and f"{given['out']}/report.html")


def keywords(flags: dict[str, Any], *required: str) -> dict[str, Any]:
    """A command's flags over its config file, as keywords for the Python API."""
    from hca_flows.cli.assignments import parse_assignment
    from hca_flows.config import read_config, split_config

    path, assignments = flags.pop("config"), flags.pop("assignments", None)
    given, settings = split_config(read_config(path) if path else {}, list(flags))
    given |= only_given(flags)
    for name in required:
        if not given.get(name):
            flag = "INPUT" if name == "inputs" else f"--{name}"
            raise click.UsageError(
                f"Missing {flag}. Give it here, or as {name} in a --config file."
            )
    if assignments is not None:
        given["settings"] = settings | dict(map(parse_assignment, assignments))
    return given


def only_given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, (), {})}
