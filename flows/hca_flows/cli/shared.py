"""The options that commands share, and how errors become exit statuses."""

import functools
import json
import signal
import sys
from collections.abc import Callable
from typing import Any

import click

SOME_FAILED, WRONG_USAGE, REGRESSION, BROKEN_OFF, INTERRUPTED = 1, 2, 3, 4, 130

Decorator = Callable[[Any], Any]


def group_of(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, option: option(c), reversed(options), command)


def flag(*names: str, help: str) -> Decorator:
    """None unless given, so that a config file's value stands."""
    return click.option(*names, is_flag=True, default=None, help=help)


json_option = flag("--json", "as_json", help="Print one JSON object on standard output.")
store_option = click.option(
    "--store", metavar="URL", help="The cache.  [default: $HCA_STORE or .hca]"
)
masks_option = click.option(
    "--masks", metavar="DIR", help="Masks, if they are not with the photos."
)
common_option = flag("--common", help="Only the names that every folder has.")

work_options = group_of(
    store_option,
    click.option("--workers", type=int, help="Local worker processes.  [default: one a core]"),
    click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster."),
    click.option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps."),
    click.option("--batch-size", type=int, help="Images in a task.  [default: 64]"),
    flag("--dry-run", help="Say what would run and why; change nothing."),
    flag("--retry-failed", help="Try again the images whose failure is stored."),
    flag("--clean", help="Delete or replace earlier outputs of hca that are in the way."),
    flag("--quiet", help="No progress."),
    json_option,
)
run_options = group_of(
    click.option("--config", metavar="FILE.toml", help="Options and settings; flags override it."),
    work_options,
)
set_option = click.option(
    "--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Such as sca.steps=10."
)
method_options = group_of(
    click.option("--method", metavar="NAME", help="`hca methods` lists them."),
    click.option("--quality", type=click.Choice(["fast", "balanced", "best"])),
    set_option,
)
export_options = group_of(
    click.option(
        "--export",
        metavar="KINDS",
        multiple=True,
        callback=lambda context, option, given: ",".join(given).split(",") if given else None,
        help="Also write any of binary,cutout,overlay,boxes,coco,crop.",
    ),
    click.option("--aspect", metavar="W:H", help="Of the crops.  [default: 1:1]"),
)


def out_option(required: bool = True) -> Decorator:
    return click.option("--out", metavar="DIR", required=required, help="Where results go.")


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags over its config file, as keywords for the Python API."""
    from hca_flows.config import parse_assignment, read_config, split_config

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
