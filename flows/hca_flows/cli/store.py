"""``hca store``."""

import json
from typing import Any

import click

from hca_flows.cli.exiting import SOME_FAILED, echo
from hca_flows.cli.flags import flag, json_option, store_option

MOST_RUNS = 20


def _open(location: str | None) -> Any:
    from hca_storage.store.reader import open_store

    return open_store(location).folder


def _amount(text: str | None, parser: str, example: str) -> float | None:
    import dask.utils

    if text is None:
        return None
    try:
        # A bare number could mean seconds or days, and the mistake would empty the store.
        if text[:1].isdigit() and (text[-1].isalpha() or float(text) == 0):
            return float(getattr(dask.utils, parser)(text))
    except (ValueError, KeyError):
        pass
    raise click.UsageError(f"{text!r} is not a number with a unit, such as {example}")


@click.group()
def store() -> None:
    """Inspect or clean up the store, in which results are cached."""


@store.command()
@store_option
@json_option
def status(store: str | None, as_json: bool) -> None:
    """Show how much space each stage and each run takes."""
    from rich.filesize import decimal

    from hca_flows.cli.printing import print_table
    from hca_storage.store.upkeep import status

    found = status(_open(store))
    if as_json:
        return echo(json.dumps(found))
    stages = sorted(found["stages"].items())
    print_table(
        ["stage", "results", "size"], ([n, s["results"], decimal(s["bytes"])] for n, s in stages)
    )
    runs = ([*list(run.values())[:-1], decimal(run["bytes"])] for run in found["runs"][:MOST_RUNS])
    print_table(["run", "command", "images", "state", "uses"], runs, left=(0, 1, 3))
    echo(f"{decimal(found['bytes'])} in all, from {len(found['runs'])} runs.")


@store.command()
@store_option
@json_option
def verify(store: str | None, as_json: bool) -> int:
    """Check every file. Damaged results are invalidated, and the next run computes them again."""
    from hca_storage.store.upkeep import verify

    found = verify(_open(store))
    ending = f"{found['results']} results are valid; {len(found['damaged'])} files are damaged."
    echo(json.dumps(found) if as_json else "\n".join([*found["damaged"], ending]))
    return SOME_FAILED if found["damaged"] else 0


@store.command()
@click.option("--older-than", metavar="AGE", help="Forget runs older than this, such as 30d.")
@click.option("--max-size", metavar="SIZE", help="Forget the oldest runs to fit, such as 10GB.")
@click.option("--run", "runs", metavar="ID", multiple=True, help="Forget this run.")
@flag("--dry-run", help="Say what would be freed; change nothing.")
@store_option
@json_option
def gc(
    older_than: str | None,
    max_size: str | None,
    runs: tuple[str, ...],
    dry_run: bool | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Free the results that no remaining run uses. Safe beside a running job."""
    from rich.filesize import decimal

    from hca_storage.store.gc import collect_garbage

    found = collect_garbage(
        _open(store),
        older_than=_amount(older_than, "parse_timedelta", "30d"),
        max_bytes=_amount(max_size, "parse_bytes", "10GB"),
        runs=runs,
        dry_run=bool(dry_run),
    )
    wording = "Would forget {} runs and free {}." if dry_run else "Forgot {} runs and freed {}."
    text = wording.format(len(found["forgotten_runs"]), decimal(found["freed_bytes"]))
    for run in found["damaged_runs"]:
        text += (
            f"\nThe record of run {run} is damaged, so all results are kept. Forget it with --run."
        )
    echo(json.dumps(found) if as_json else text)


COMMANDS = [store]
