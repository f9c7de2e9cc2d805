"""Results on the terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hca_core.basics.phrases import counted
from hca_flows.cli.exiting import SOME_FAILED, echo, standard_output
from hca_flows.report.tables import is_best
from hca_flows.summary import HEADLINE, Summary
from hca_storage.files.redaction import printable, redact

MOST_FAILURES = 20
MOST_NAMES = 5


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], left: Sequence[int] = (0,)
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(
            Text(title), justify="left" if number in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(_text(cell)) for cell in row))
    output = standard_output()
    console = Console(file=output, width=None if output.isatty() else 240)
    with console.capture() as drawn:  # rich would exit with 1 on a closed pipe
        console.print(table, "")
    echo(drawn.get().removesuffix("\n"))


def _text(cell: Any) -> str:
    return f"{cell:.3f}" if isinstance(cell, float) else printable(str(cell))


def print_metrics(metrics: Mapping[str, Mapping[str, float]]) -> None:
    def cell(method: str, name: str) -> Text:
        return Text(_text(metrics[method][name]), "bold" if is_best(metrics, method, name) else "")

    rows = ([method, *(cell(method, name) for name in HEADLINE)] for method in metrics)
    print_table(["method", *HEADLINE.values()], rows)


def show(summary: Summary, as_json: bool, report: str | None = None, **more: Any) -> int:
    """Print a summary, and give the exit status. ``more`` is added to the JSON."""
    for failure in summary.failed[:MOST_FAILURES]:
        click.echo(printable(f"failed: {failure['file']}: {failure['reason']}"), err=True)
    if summary.failures > MOST_FAILURES:
        where = "the table of images" if summary.more_failed else "--json"
        click.echo(f"and {summary.failures - MOST_FAILURES} more; {where} lists all", err=True)
    if summary.traceback and summary.failures == summary.images:
        click.echo(summary.traceback, err=True)
    if summary.outdated:
        advice = "Make them again, or pass --clean to delete them."
        click.echo(
            f"Left as they were, and now out of date: {_some(summary.outdated)}. {advice}", err=True
        )
    if as_json:
        echo(json.dumps(summary.as_json() | more))
    elif summary.run is None:
        rows = (
            [stage, counts["computed"], counts["reused"], _reasons(counts.get("reasons", {}))]
            for stage, counts in summary.stages.items()
        )
        print_table(["stage", "would run", "stored", "why"], rows, left=(0, 3))
        deleted = _some(summary.deleted) or "nothing"
        echo(
            f"Would write {summary.written} pictures, replace {summary.replaced} files of earlier "
            f"runs, and delete {deleted}. Nothing was changed."
        )
    else:
        _show_run(summary, report)
    return SOME_FAILED if summary.failed else 0


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return printable(", ".join(names[:MOST_NAMES]) + more)


def _reasons(reasons: dict[str, int]) -> str:
    def worded(reason: str, count: int) -> str:
        if reason in ("new image", "new mask", "new map"):
            return counted(count, reason)
        return reason if len(reasons) == 1 else f"{reason} ({count})"

    return ", ".join(worded(reason, count) for reason, count in reasons.items())


def _show_run(summary: Summary, report: str | None) -> None:
    rows = ([stage, *counts.values()] for stage, counts in summary.stages.items())
    print_table(["stage", "computed", "reused"], rows)
    if summary.metrics:
        print_metrics(summary.metrics)
        if summary.scored < summary.images:
            echo(f"Scores cover {summary.scored} of the {summary.images} images.")
    for method, names in summary.resized_files.items():
        echo(
            f"{summary.resized[method]} maps of {printable(method)} were resized to their masks: "
            f"{_some(names)}."
        )
    if summary.agreement is not None:
        echo(f"Mean agreement: {summary.agreement:.3f}, where 1 stands for the same maps.")
    if summary.no_subject:
        echo(f"No subject was found in {summary.no_subject} of the {summary.images} images.")
    if summary.deleted:
        echo(f"Deleted: {_some(summary.deleted)}.")
    done = summary.images - summary.failures
    ending = f"{done} done, {summary.failures} failed, in {summary.seconds['total']:.1f} s."
    echo(printable(redact(f"{ending} Report: {report}")) if report and done else ending)
