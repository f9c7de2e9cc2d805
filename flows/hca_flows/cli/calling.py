"""From a command's flags to a call of the Python API, and from its end to an exit status."""

import functools
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

import hca_flows

SOME_FAILED, WRONG_USAGE, REGRESSION, BROKEN_OFF, INTERRUPTED = 1, 2, 3, 4, 130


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


def exits(command: Callable[..., int | None]) -> Callable[..., None]:
    """Exit with the command's status. An expected error is one line, and never a traceback."""

    @functools.wraps(command)
    def guarded(*, as_json: bool | None = None, **flags: Any) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.default_int_handler)
        try:
            import hca_flows.fewer_collections  # noqa: F401
            from hca_flows.errors import USAGE_ERRORS, BrokenOffError
            from hca_storage.redaction import describe_error, redact

            try:
                sys.exit(command(as_json=bool(as_json), **flags))
            except USAGE_ERRORS as error:
                status, message = WRONG_USAGE, redact(str(error))
            except (BrokenOffError, OSError) as error:
                cause = describe_error(error).removeprefix("BrokenOffError: ")
                status, message = (
                    BROKEN_OFF,
                    f"the run broke off: {cause}. The same command resumes it.",
                )
        except KeyboardInterrupt:
            status, message = INTERRUPTED, "interrupted. The same command resumes the run."
        click.echo(f"hca: {message}", err=True)
        if as_json:
            click.echo(json.dumps({"error": message, "status": status}))
        sys.exit(status)

    return guarded
