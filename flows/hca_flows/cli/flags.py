"""The options that commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def group_of(*options: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, option: option(c), reversed(options), command)


def flag(*names: str, help: str) -> Decorator:
    """None unless given, so that a config file's value stands."""
    return click.option(*names, is_flag=True, default=None, help=help)


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)
store_option = click.option(
    "--store", metavar="URL", help="The cache.  [default: $HCA_STORE or .hca]"
)


def _mask_values(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    from hca_flows.cli.assignments import parse_assignment

    return parse_assignment(f"{option.name}={text}")[1]


mask_options = group_of(
    click.option("--masks", metavar="DIR", help="The masks, if they are not with the photos."),
    click.option(
        "--mask-foreground",
        metavar="WHICH",
        callback=_mask_values,
        help="The object in a mask: bright, dark, nonzero, or values such as 1,2.  [default: auto]",
    ),
    click.option(
        "--mask-ignore", metavar="VALUES", callback=_mask_values, help="Left out of the scores."
    ),
    click.option(
        "--mask-orientation",
        type=click.Choice(["auto", "upright", "stored"]),
        help="Whether masks were drawn after the photo's EXIF rotation, or before.",
    ),
    flag("--mask-stretch", help="Score maps whose proportions differ from their masks'."),
)
common_option = flag("--common", help="Only the names that every folder has.")

work_options = group_of(
    store_option,
    click.option(
        "--workers",
        type=int,
        help="Local worker processes.  [default: one a core, as memory allows]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster."),
    click.option("--device", metavar="NAME", help="auto, cpu, cuda, cuda:N or mps."),
    click.option("--batch-size", type=int, help="Images in a task.  [default: 64]"),
    click.option("--limit", type=int, metavar="N", help="Only the first N images, for a trial."),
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
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Such as sca.steps=10; `hca methods NAME` lists them.",
)
method_options = group_of(
    click.option(
        "--method",
        metavar="NAME",
        help="One of `hca methods`, or your model: FILE.onnx, FILE.pt2 or my_module:build.  "
        "[default: hca-self]",
    ),
    click.option(
        "--quality",
        type=click.Choice(["fast", "balanced", "best"]),
        help="Of hca-self.  [default: balanced]",
    ),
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
out_option = click.option("--out", metavar="DIR", help="Where results go.")
