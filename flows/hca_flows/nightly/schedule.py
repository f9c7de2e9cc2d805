"""The nightly flow, and serving it on its schedule."""

import json
import os
import sys
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any

from hca_flows.prefect_server import OwnServer, configured_server, require_server  # isort: skip

import prefect
from prefect.artifacts import create_table_artifact
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType

from hca_flows.errors import BatchError, BrokenOffError, SetupError, portable
from hca_flows.nightly.config import NightlyConfig
from hca_flows.nightly.night import Night, run_night
from hca_storage.digests import digest
from hca_storage.redaction import printable, redact


class NightFailedError(Exception):
    def __init__(self, message: str, night: Night | None = None) -> None:
        super().__init__(message)
        self.night = night


# Options may hold credentials, so they reach the flow through the environment, not as parameters.
OVERRIDES = "HCA_NIGHTLY_OVERRIDES"


def _announce(flow: Any, flow_run: Any, state: Any) -> None:
    """Tell whoever reads the log of the schedule's process how a night ended."""
    if flow_run.deployment_id:
        for line in f"{flow_run.name}: {state.name}. {state.message or ''}".strip().splitlines():
            print(printable(line), file=sys.stderr)


@prefect.flow(
    name="hca nightly",
    flow_run_name=lambda: f"night of {date.today()}",
    persist_result=False,
    on_completion=[_announce],
    on_failure=[_announce],
)
def nightly_flow(config: str) -> Night:
    """Evaluate methods on datasets, and compare with the baseline."""
    return _night(config)


def _night(config: str) -> Night:
    try:
        night = run_night(NightlyConfig.read(config, **json.loads(os.environ.get(OVERRIDES, "{}"))))
    except Exception as error:
        raise portable(error) from None
    if rows := night.summary.headline():
        create_table_artifact(rows, key="hca-nightly", description="Scores")
    if night.regressions:
        raise NightFailedError("\n".join(night.explanation()), night)
    if night.summary.failed:
        first = night.summary.failed[0]
        count = len(night.summary.failed)
        raise NightFailedError(
            f"{count} images failed, first {first['file']}: {first['reason']}", night
        )
    return night


def run_once_on_server(path: str, overrides: dict[str, Any]) -> Night:
    require_server(str(configured_server()))
    os.environ[OVERRIDES] = json.dumps(overrides)
    try:
        return nightly_flow(path)
    except NightFailedError as error:
        assert error.night
        return error.night
    except BatchError as error:
        raise BrokenOffError(str(error)) from None


def serve(path: str, overrides: dict[str, Any]) -> None:
    """Run each night in a fresh process, with the config and code as they then are."""
    config = NightlyConfig.read(path, **overrides)
    settings = config.nightly
    config.jobs(settings.name)  # a wrong path should fail now, and not in the night
    os.environ[OVERRIDES] = json.dumps(overrides)
    with ExitStack() as stack:
        if url := configured_server():
            require_server(url)
        else:
            home = Path(get_current_settings().home, "hca", digest(path)[:12])
            home.mkdir(parents=True, exist_ok=True)
            try:
                server = OwnServer(home, settings.port)
            except OSError as error:
                raise SetupError(
                    f"cannot listen on port {settings.port}: {error.strerror}"
                ) from None
            stack.enter_context(server.process)
            server.wait()
            url = server.url
            stack.enter_context(temporary_settings({"api.url": url}))
        print(
            f"Serving {settings.name} on “{settings.cron}” in {settings.timezone}. "
            f"Prefect is at {redact(url.removesuffix('/api'))}",
            file=sys.stderr,
        )
        deployment: Any = nightly_flow.to_deployment(
            settings.name,
            schedule=Cron(settings.cron, timezone=settings.timezone),
            parameters={"config": path},
            concurrency_limit=ConcurrencyLimitConfig(
                limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
            ),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        prefect.serve(deployment, print_starting_message=False)
