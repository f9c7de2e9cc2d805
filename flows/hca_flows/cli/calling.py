"""From a command's flags to a call of the Python API."""

from typing import Any

import hca_flows


def call(function: str, as_json: bool, flags: dict[str, Any]) -> int:
    """Run a function of the Python API with a command's flags, and print its summary."""
    from hca_flows.cli.printing import show

    summary = getattr(hca_flows, function)(**keywords(flags))
    return show(summary, as_json, flags["out"] and f"{flags['out']}/report.html")


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags over its config file, as keywords for the Python API."""
    from hca_flows.cli.assignments import parse_assignment
    from hca_flows.config import read_config, split_config

    path, assignments = flags.pop("config"), flags.pop("assignments", None)
    given, settings = split_config(read_config(path) if path else {}, list(flags))
    given |= {name: value for name, value in flags.items() if value is not None}
    if assignments is not None:
        given["settings"] = settings | dict(map(parse_assignment, assignments))
    return given
