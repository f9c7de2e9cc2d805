"""The commands that make maps."""

from typing import Any

import click

import hca_flows
from hca_flows.cli import completion
from hca_flows.cli.calling import call, keywords
from hca_flows.cli.exiting import echo
from hca_flows.cli.flags import (
    common_option,
    export_options,
    flag,
    inputs_argument,
    json_option,
    mask_options,
    method_options,
    out_option,
    path_option,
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
@inputs_argument
@out_option
@mask_options
@method_options
@path_option("--prompts", metavar="FILE", help="For hca-sam: boxes or points, as CSV or COCO.")
@export_options
@click.option(
    "--min-confidence",
    type=float,
    metavar="0..1",
    help="Write exports only for photos whose confidence reaches this.",
)
@flag("--loose", help="Write a file for each photo, even if they came in shards.")
@run_options
def run(as_json: bool, **flags: Any) -> int:
    """Make a saliency map, or a cut-out, for each photo.

    Each INPUT is a photo, a folder, a dataset's root, a tar, zip or Parquet file, a list of paths
    or URLs, or a pattern such as train-{000..127}.tar. Photos that have a mask are scored.

    A map is a grey PNG in which the subject is white. For the subject itself on a transparent
    background, add --export cutout, best with --method hca-sam.
    """
    return call("run", as_json, flags, "inputs", "out")


@click.command()
@inputs_argument
@path_option("--maps", metavar="DIR", help="The maps to improve, or a model that makes them.")
@out_option
@mask_options
@common_option
@method_options
@export_options
@run_options
def refine(as_json: bool, **flags: Any) -> int:
    """Improve another method's maps, or turn boxes and scribbles into objects."""
    return call("refine", as_json, flags, "inputs", "out")


@click.command()
@path_option(
    "--maps", metavar="DIR", multiple=True, help="A folder of maps, or a model. Repeat it for each."
)
@out_option
@path_option("--images", metavar="DIR", help="The photos, to refine each map first.")
@mask_options
@flag("--mca", help="Let only the same pixel in each map vote, and not its neighbours.")
@common_option
@method_options
@export_options
@run_options
def fuse(as_json: bool, **flags: Any) -> int:
    """Combine several methods' maps into one."""
    return call("fuse", as_json, flags, "maps", "out")


@click.command()
@inputs_argument
@path_option("-o", "--out", metavar="FILE", help="The file to write, such as prior.safetensors.")
@set_option
@run_options
def fit(as_json: bool, **flags: Any) -> int:
    """Adapt the default method to your own photos, without labels.

    This trains the prior: the small network that makes the first, rough map.
    Use it with `hca run --set prior.weights=FILE`.
    """
    from hca_flows.cli.printing import show

    return show(hca_flows.fit(**keywords(flags, "inputs", "out")), as_json)


@click.command()
@path_option(
    "-o",
    "--out",
    metavar="DIR",
    default="demo",
    show_default=True,
    help="The folder for the results.",
)
@method_options
@export_options
@run_options
def demo(as_json: bool, **flags: Any) -> int:
    """Try it on six sample photos."""
    from importlib.resources import files

    inputs = [str(files("skimage") / "data" / name) for name in DEMO_PHOTOS]
    return call("run", as_json, {**flags, "inputs": inputs})


@click.command()
@click.argument("name", required=False, shell_complete=completion.methods)
@click.option(
    "--for",
    "command",
    type=click.Choice(["run", "refine", "fuse", "fit"]),
    default="run",
    show_default=True,
    help="List the settings that this command uses.",
)
@json_option
def methods(name: str | None, command: str, as_json: bool) -> None:
    """List the methods, or the settings of the method NAME."""
    import json

    from hca_flows.cli.describing import as_text, describe_methods, describe_settings
    from hca_flows.cli.printing import print_table

    if name or command != "run":
        settings = describe_settings(name, command)
        fields = "default", "allowed", "meaning"
        listed = {each.key: {field: getattr(each, field) for field in fields} for each in settings}
        echo(json.dumps(listed) if as_json else as_text(settings))
    elif as_json:
        echo(json.dumps({method: {"what it is": text} for method, text in describe_methods()}))
    else:
        print_table(["method", "what it is"], describe_methods(), left=(0, 1))


COMMANDS = [run, refine, fuse, fit, demo, methods]
