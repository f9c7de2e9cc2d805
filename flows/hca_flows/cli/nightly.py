"""``hca nightly``."""

import json
from typing import Any

import click

from hca_flows.cli import completion
from hca_flows.cli.exiting import REGRESSION, echo
from hca_flows.cli.flags import flag, out_option, work_options


@click.command()
@click.argument("config", metavar="CONFIG.toml", shell_complete=completion.paths)
@flag("--once", help="Run one night now, and exit with 3 on a regression.")
@flag("--accept", help="Make the latest night the baseline.")
@out_option
@work_options
def nightly(config: str, once: bool, accept: bool, as_json: bool, **flags: Any) -> int:
    """Score methods each night, and fail if they have got worse.

    \b
    The first night is the baseline for later ones. The smallest CONFIG.toml is:
      out = "nightly"
      [datasets.ECSSD]
      images = "data/ECSSD"
      [methods.hca-self]
    """
    from hca_flows.cli.printing import show
    from hca_flows.evaluation.nightly import night as nights
    from hca_flows.evaluation.nightly.config import NightlyConfig, Reporting
    from hca_flows.evaluation.nightly.verdicts import explanation
    from hca_flows.summary import merge
    from hca_storage.files.locations import to_url
    from hca_storage.files.redaction import printable

    path, overrides = to_url(config), {k: value for k, value in flags.items() if value is not None}
    if Reporting.read(path, **overrides).dry_run:
        summaries = nights.run_datasets(NightlyConfig.read(path, **overrides))
        return show(merge(summaries), as_json, regressions=[])
    if not once and not accept:
        from hca_flows.evaluation.nightly.schedule import serve

        serve(path, overrides)
        echo(json.dumps({"stopped": True}) if as_json else "The schedule has stopped.")
        return 0
    night = _run_once(path, overrides) if once else None
    for line in explanation(night.error, night.regressions, []) if night else ():
        click.echo(printable(line), err=True)
    settings, accepted = NightlyConfig.read(path, **overrides), {}
    if accept:
        accepted["accepted"] = count = nights.accept(settings)
        click.echo(f"The latest night is now the baseline of {count} series.", err=True)
    if not night:
        if as_json:
            echo(json.dumps(accepted))
        return 0
    trend = f"{settings.out}/trend.html"
    status = show(night.summary, as_json, trend, regressions=night.regressions, **accepted)
    return REGRESSION if night.regressions and not accept else status


def _run_once(path: str, overrides: dict[str, Any]) -> Any:
    from hca_flows.evaluation.nightly.night import run_night
    from hca_flows.options import configured_server

    if not configured_server():
        return run_night(path, **overrides)
    from hca_flows.evaluation.nightly.flow import run_once_on_server

    return run_once_on_server(path, overrides)


COMMANDS = [nightly]
