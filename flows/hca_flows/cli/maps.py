"""The commands that make maps."""

from typing import Any

import click

import hca_flows
from hca_flows.cli.calling import call, keywords
from hca_flows.cli.exiting import echo
from hca_flows.cli.flags import (
    common_option,
    export_options,
    flag,
    json_option,
    mask_options,
    method_options,
    out_option,
    run_options,
    set_option,
)

DEMO_PHOTOS = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@out_option
@mask_options
@method_options
@export_options
@click.option(
    "--min-confidence", type=float, metavar="0..1", help="Export only maps at least this sure."
)
@flag("--loose", help="Write a file for each photo, even if they came in shards.")
@run_options
def run(as_json: bool, **flags: Any) -> int:
    """Make a saliency map, or a cut-out, for each photo.

    Each INPUT is a photo, a folder, a dataset's root, a tar, zip or Parquet file, a list of paths
    or URLs, or a pattern such as train-{000..127}.tar. Photos that have a mask are scored.
    For the subjects on a transparent ground, add --export cutout.
    """
    return call("run", as_json, flags, "inputs", "out")


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--maps", metavar="DIR", help="The maps to improve, or a model that makes them.")
@out_option
@mask_options
@common_option
@method_options
@export_options
@run_options
def refine(as_json: bool, **flags: Any) -> int:
    """Improve another method's maps of the photos in INPUT."""
    return call("refine", as_json, flags, "inputs", "out")


@click.command()
@click.option("--maps", metavar="DIR", multiple=True, help="Once for each folder or model.")
@out_option
@click.option("--images", metavar="DIR", help="The photos, to refine each map first.")
@mask_options
@flag("--mca", help="Use the earlier Multi-layer Cellular Automata.")
@common_option
@method_options
@export_options
@run_options
def fuse(as_json: bool, **flags: Any) -> int:
    """Combine several methods' maps into one."""
    return call("fuse", as_json, flags, "maps", "out")


@click.command()
@click.argument("inputs", metavar="IMAGES...", nargs=-1)
@click.option("--out", metavar="FILE", help="Such as prior.safetensors.")
@set_option
@run_options
def fit(as_json: bool, **flags: Any) -> int:
    """Learn a prior from unlabelled photos.

    Use it with `hca run --set prior.weights=FILE`.
    """
    from hca_flows.cli.printing import show

    return show(hca_flows.fit(**keywords(flags, "inputs", "out")), as_json)


@click.command()
@click.option("--out", metavar="DIR", default="demo", show_default=True, help="Where results go.")
@method_options
@export_options
@run_options
def demo(as_json: bool, **flags: Any) -> int:
    """Run on photos that ship with scikit-image."""
    from importlib.resources import files

    inputs = [str(files("skimage") / "data" / name) for name in DEMO_PHOTOS]
    return call("run", as_json, {**flags, "inputs": inputs})


@click.command()
@click.argument("name", required=False)
@json_option
def methods(name: str | None, as_json: bool) -> None:
    """List the methods, or the settings of the method NAME."""
    import json

    from hca_flows.cli.describing import describe_methods, describe_settings
    from hca_flows.cli.printing import print_table

    header = ["setting", "default", "allowed", "meaning"] if name else ["method", "what it is"]
    rows = describe_settings(name) if name else describe_methods()
    if as_json:
        echo(json.dumps({key: dict(zip(header[1:], rest, strict=True)) for key, *rest in rows}))
    else:
        print_table(header, rows, left=range(4))


COMMANDS = [run, refine, fuse, fit, demo, methods]
