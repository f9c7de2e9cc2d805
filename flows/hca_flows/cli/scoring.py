"""The commands that score maps."""

from typing import Any

import click

from hca_flows.cli.calling import call, keywords
from hca_flows.cli.flags import (
    common_option,
    masks_option,
    method_options,
    out_option,
    run_options,
    set_option,
)


@click.command("eval")
@click.option("--maps", metavar="DIR", multiple=True, help="Once for each method.")
@click.option("--masks", metavar="DIR", help="The masks, or the dataset's root.")
@click.option("--images", metavar="DIR", help="Photos, for the report.")
@out_option(required=False)
@common_option
@run_options
def evaluate(as_json: bool, **flags: Any) -> int:
    """Score folders of maps against masks.

    With --out you also get a report, and in report/ a LaTeX table and plots.
    For several datasets, give a --config with a [datasets.NAME] table for each.
    """
    from hca_flows.api import evaluate
    from hca_flows.cli.printing import show
    from hca_flows.suite import evaluate_suite

    if flags["config"] and not flags["maps"] and not flags["masks"]:
        given = {name: value for name, value in flags.items() if value and name != "config"}
        summary = evaluate_suite(flags["config"], **given)
    elif flags["maps"] and flags["masks"]:
        summary = evaluate(**keywords(flags))
    else:
        raise click.UsageError("give --maps and --masks, or a --config that lists datasets")
    return show(summary, as_json, flags["out"] and f"{flags['out']}/report.html")


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--vary",
    metavar="KEY=A,B,C",
    multiple=True,
    required=True,
    help="Values to try; once for each setting. Lists go in brackets: KEY=[1,2],[1,3].",
)
@out_option()
@masks_option
@click.option("--rank-by", metavar="METRIC", help="[default: max_f]")
@method_options
@run_options
def sweep(as_json: bool, vary: tuple[str, ...], **flags: Any) -> int:
    """Try a grid of settings, and see which images they change.

    With masks, the settings are ranked too. What they share is computed once.
    """
    from hca_flows.cli.assignments import parse_values

    return call("sweep", as_json, {**flags, "vary": dict(map(parse_values, vary))})


@click.command()
@click.argument("name")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@out_option()
@masks_option
@click.option("--maps", metavar="DIR", multiple=True, help="For refinement and fusion.")
@click.option("--every", type=click.IntRange(1), metavar="N", help="Use every Nth image.")
@common_option
@click.option("--method", metavar="NAME", help="Instead of the paper's method.")
@set_option
@run_options
def experiment(as_json: bool, **flags: Any) -> int:
    """Make a table and a figure of the papers' on any dataset.

    \b
    HCA:            layers, features, scales, refinement, fusion, convergence
    Deep Salience:  pyramid, belief, pixels
    Ours:           ablation, timing
    """
    from hca_flows.cli.printing import print_table, show
    from hca_flows.experiments.runner import columns, experiment

    rows, summary = experiment(**keywords(flags))
    if as_json or summary.failed or not rows:
        return show(summary, as_json, rows=rows)
    print_table(columns(rows), ([row.get(key, "") for key in columns(rows)] for row in rows))
    return 0


COMMANDS = [evaluate, sweep, experiment]
