"""The options that commands share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import click

from hca_flows.choices import EXPORTS
from hca_flows.cli import completion

Decorator = Callable[[Any], Any]


def group_of(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, option: option(c), reversed(options), command)


def flag(*names: str, help: str) -> Decorator:
    """None unless given, so that a config file's value stands."""
    return click.option(*names, is_flag=True, default=None, help=help)


def path_option(*names: str, **details: Any) -> Decorator:
    """A file, a folder or a URL."""
    return click.option(*names, shell_complete=completion.paths, **details)


def list_option(name: str, choices: Callable[[], Iterable[str]], **details: Any) -> Decorator:
    """Given several times, or once with commas."""
    return click.option(
        name,
        multiple=True,
        callback=lambda context, option, given: ",".join(given).split(",") if given else None,
        shell_complete=completion.one_of(choices),
        **details,
    )


inputs_argument = click.argument(
    "inputs", metavar="INPUT...", nargs=-1, shell_complete=completion.paths
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
store_option = path_option(
    "--store",
    metavar="URL",
    help="The folder in which results are cached.  [default: $HCA_STORE or .hca]",
)


def _mask_values(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    from hca_flows.cli.assignments import parse_assignment

    return parse_assignment(f"{option.name}={text}")[1]


mask_options = group_of(
    path_option("--masks", metavar="DIR", help="The true masks, if they are not with the photos."),
    click.option(
        "--mask-foreground",
        metavar="WHICH",
        callback=_mask_values,
        help="Which of a mask's pixels are the object: bright, dark, nonzero, or values such as "
        "1,2.  [default: auto]",
    ),
    click.option(
        "--mask-ignore",
        metavar="VALUES",
        callback=_mask_values,
        help="Mask values to leave out of the scores.",
    ),
    click.option(
        "--mask-orientation",
        type=click.Choice(["auto", "upright", "stored"]),
        help="Whether masks were drawn on the upright photo, or before its EXIF rotation.",
    ),
    flag("--mask-stretch", help="Score maps whose proportions differ from their masks'."),
)
common_option = flag(
    "--common", help="Use only the images that every folder has, and skip the rest."
)

work_options = group_of(
    store_option,
    click.option(
        "--workers",
        type=int,
        help="Local worker processes.  [default: one a core, as memory allows]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address."),
    click.option(
        "--device", metavar="NAME", help="Where networks run: auto, cpu, cuda, cuda:N or mps."
    ),
    click.option(
        "--batch-size",
        type=int,
        help="Images that a worker takes at once.  [default: 64, or fewer if large]",
    ),
    click.option(
        "--limit", type=int, metavar="N", help="Take only the first N images, as a trial."
    ),
    flag("--dry-run", help="Say what would be computed and why, and change nothing."),
    flag("--retry-failed", help="Try again the images that failed in earlier runs."),
    flag("--clean", help="Delete or replace earlier outputs of hca that are in the way."),
    flag("-q", "--quiet", help="Show no progress."),
    flag("-v", "--verbose", help="Also show each plan and batch, with its time."),
    path_option("--log-file", metavar="FILE", help="Add all that --verbose shows to this file."),
    flag("--dashboard", help="Show the addresses of Prefect's and Dask's dashboards."),
    json_option,
)
run_options = group_of(
    path_option(
        "--config",
        metavar="FILE.toml",
        help="Read options and settings from this file. Flags override it.",
    ),
    work_options,
)
set_option = click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Change a setting, such as sca.steps=10. `hca methods NAME` lists them.",
)
method_options = group_of(
    click.option(
        "--method",
        metavar="NAME",
        shell_complete=completion.methods,
        help="One of `hca methods`, or your model: FILE.onnx, FILE.pt2 or my_module:build.  "
        "[default: hca-self]",
    ),
    click.option(
        "--quality",
        type=click.Choice(["fast", "balanced", "best"]),
        help="Speed against accuracy, for hca-self and hca-sam.  [default: balanced]",
    ),
    set_option,
)
export_options = group_of(
    list_option(
        "--export", lambda: EXPORTS, metavar="KINDS", help=f"Also write any of {','.join(EXPORTS)}."
    ),
    click.option("--aspect", metavar="W:H", help="The shape of the crops.  [default: 1:1]"),
    flag("--main-object", help="Cut out only the largest object."),
    click.option(
        "--trim",
        type=float,
        metavar="MARGIN",
        help="Crop cut-outs to the subject. A margin of 0.05 adds 5% of its size on each side.",
    ),
    click.option("--background", metavar="COLOUR", help="Put cut-outs on a colour, such as white."),
)
out_option = path_option("-o", "--out", metavar="DIR", help="The folder for the results.")
