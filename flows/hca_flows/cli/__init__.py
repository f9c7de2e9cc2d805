"""The ``hca`` command. Commands import what they need when they run, so that help is quick."""

import click

from hca_flows.cli import maps, nightly, scoring, store
from hca_flows.cli.exiting import Program


@click.group(
    cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="hca-saliency")
def main() -> None:
    """Find the salient object in every image of a dataset, without labels.

    \b
    Exit status: 0 done; 1 some images failed; 2 wrong usage or setup; 3 a regression;
    4 broken off, and the same command resumes; 5 a bug; 130 interrupted.

    \b
    For Tab completion in bash: eval "$(_HCA_COMPLETE=bash_source hca)"
    """


for module in maps, nightly, scoring, store:
    for command in module.COMMANDS:
        main.add_command(command)
