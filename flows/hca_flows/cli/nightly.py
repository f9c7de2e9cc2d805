"""``hca nightly``."""

import json
import os
from typing import Any

import click

from hca_flows.cli.calling import REGRESSION, exits
from hca_flows.cli.flags import flag, out_option, work_options


@click.command()
@click.argument("config", metavar="CONFIG.toml")
@flag("--once", help="Run one night now, and exit with 3 on a regression.")
@flag("--accept", help="Make the latest night the baseline.")
@out_option(required=False)
@work_options
@exits
def nightly(config: str, once: bool, accept: bool, as_json: bool, **flags: Any) -> int:
    """Evaluate on a schedule, against a baseline.

    \b
    The least that CONFIG.toml needs; docs/nightly.md has the rest, and clusters:
      out = "nightly"
      [datasets.ECSSD]
      images = "data/ECSSD"
      [methods.hca-self]
    """
    from hca_flows.cli.printing import show
    from hca_flows.nightly import night as nights
    from hca_flows.nightly.config import NightlyConfig
    from hca_storage.folders import to_url
    from hca_storage.redaction import printable

    overrides = {name: value for name, value in flags.items() if value is not None}
    settings, status = NightlyConfig.read(config, **overrides), 0
    if once or settings.options.dry_run:
        if os.environ.get("PREFECT_API_URL") and not settings.options.dry_run:
            from hca_flows.nightly.schedule import run_once_on_server

            night = run_once_on_server(to_url(config), overrides)
        else:
            night = nights.run_night(settings)
        status = show(
            night.summary, as_json, f"{settings.out}/trend.html", regressions=night.regressions
        )
        for line in night.explanation():
            click.echo(printable(line), err=True)
        status = REGRESSION if night.regressions and not accept else status
    elif not accept:
        from hca_flows.nightly.schedule import serve

        serve(to_url(config), overrides)
    if accept and not settings.options.dry_run:
        count = nights.accept(settings)
        click.echo(f"The latest night is now the baseline of {count} series.", err=True)
        if as_json and not once:
            click.echo(json.dumps({"accepted": count}))
    return status


COMMANDS = [nightly]
