"""The commands that score maps."""

from typing import Any

import click

from hca_flows.cli import completion
from hca_flows.cli.calling import call, keywords, only_given
from hca_flows.cli.flags import (
    common_option,
    inputs_argument,
    list_option,
    mask_options,
    method_options,
    out_option,
    path_option,
    run_options,
    set_option,
)


@click.command("eval")
@path_option("--maps", metavar="DIR", multiple=True, help="A folder of maps. Repeat it for each.")
@click.option(
    "--method",
    metavar="NAME",
    multiple=True,
    shell_complete=completion.methods,
    help="A method, a model, or a folder of checkpoints. Repeat it for each.",
)
@set_option
@mask_options
@path_option("--images", metavar="DIR", help="The photos, if they are not with the masks.")
@out_option
@list_option(
    "--metrics",
    completion.metric_names,
    metavar="NAMES",
    help="The columns of the LaTeX table, such as mae,iou.",
)
@common_option
@run_options
def evaluate(as_json: bool, **flags: Any) -> int:
    """Score folders of maps, methods or models against masks.

    --masks may be a dataset's root. With --out you also get a report, and in report/
    a LaTeX table and plots.
    For several datasets, give a --config with a [datasets.NAME] table for each.
    Without masks, use `hca compare`.
    """
    from hca_flows.cli.printing import show
    from hca_flows.config import read_config
    from hca_flows.evaluation.suite import Suite, evaluate_suite
    from hca_flows.summary import merge

    given = only_given(flags)
    path = given.pop("config", None)
    if not path or given.keys() & {"maps", "masks"} or "datasets" not in read_config(path):
        return call("evaluate", as_json, flags, "masks", maps=())
    if given.keys() & {"method", "assignments"}:
        raise click.UsageError("With [datasets] in the config, put methods in its [methods] too.")
    suite = Suite.read(path, **given)
    return show(merge(evaluate_suite(suite)), as_json, suite.out and f"{suite.out}/report.html")


@click.command()
@path_option("--maps", metavar="DIR", multiple=True, help="A run's folder. Repeat it for each.")
@path_option("--images", metavar="DIR", help="The photos, to show them in the report.")
@out_option
@common_option
@run_options
def compare(as_json: bool, **flags: Any) -> int:
    """See where the maps of two or more runs differ, without masks."""
    return call("compare", as_json, flags, "maps")


@click.command()
@inputs_argument
@click.option(
    "--vary",
    metavar="KEY=A,B,C",
    multiple=True,
    help="Values to try; once for each setting. Lists go in brackets: KEY=[1,2],[1,3].",
)
@out_option
@mask_options
@click.option(
    "--rank-by",
    metavar="METRIC",
    shell_complete=completion.one_of(completion.metric_names),
    help="The score that ranks the settings.  [default: max_f]",
)
@method_options
@run_options
def sweep(as_json: bool, vary: tuple[str, ...], **flags: Any) -> int:
    """Try a grid of settings, and see which images they change.

    With masks, the settings are ranked too. Stages that they share are computed once.
    """
    from hca_flows.cli.assignments import parse_values

    return call(
        "sweep", as_json, {**flags, "vary": dict(map(parse_values, vary))}, "inputs", "vary", "out"
    )


@click.command()
@click.argument("name", shell_complete=completion.one_of(completion.experiment_names))
@inputs_argument
@out_option
@mask_options
@path_option(
    "--maps", metavar="DIR", multiple=True, help="Other methods' maps, for refinement and fusion."
)
@click.option("--every", type=click.IntRange(1), metavar="N", help="Use every Nth image.")
@common_option
@click.option(
    "--method",
    metavar="NAME",
    shell_complete=completion.methods,
    help="Use this method instead of the paper's.",
)
@set_option
@run_options
def experiment(as_json: bool, **flags: Any) -> int:
    """Repeat one of the papers' experiments on any dataset. NAME is one of:

    \b
    HCA:            layers, features, scales, refinement, fusion, convergence
    Deep Salience:  pyramid, belief, pixels
    Ours:           ablation, timing
    """
    from hca_flows.cli.printing import print_table, show
    from hca_flows.evaluation.experiments.runner import columns, experiment

    rows, summary = experiment(**keywords(flags, "inputs", "out"))
    if as_json or summary.failed or not rows:
        return show(summary, as_json, rows=rows)
    print_table(columns(rows), ([row.get(key, "") for key in columns(rows)] for row in rows))
    return 0


COMMANDS = [evaluate, compare, sweep, experiment]
