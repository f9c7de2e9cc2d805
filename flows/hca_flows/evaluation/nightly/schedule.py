"""Serving a schedule: watching over its server and its runner, and over how each night ends."""

import json
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from hca_flows.errors import BrokenOffError, SetupError
from hca_flows.evaluation.nightly.config import NightlyConfig, Reporting
from hca_flows.evaluation.nightly.flow import OVERRIDES, nightly_flow
from hca_flows.evaluation.nightly.logbook import KILLED, Logbook, Night, first_line
from hca_flows.options import configured_server
from hca_flows.runtime.executors.children import STANDARD_ERROR
from hca_flows.runtime.services.prefect_server import LOGIN_FILE, Server, prefect_server
from hca_flows.runtime.services.supervised import SupervisedProcess
from hca_storage.files.folders import locked
from hca_storage.files.hashing import digest
from hca_storage.files.redaction import printable, redact
from hca_storage.store.history import NightRunningError

WATCH_SECONDS = 2


def serve(path: str, overrides: dict[str, Any]) -> None:
    """Until interrupted. Raises ``BrokenOffError``, and tells the webhook, if it cannot go on."""
    config = NightlyConfig.read(path, **overrides)
    config.jobs(config.nightly.name)  # a wrong path should fail now, and not in the night
    home = Path(get_current_settings().home, "hca", digest(path)[:12])
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if is_own := not configured_server():
            home.mkdir(parents=True, exist_ok=True)
            home.chmod(0o700)  # its database names the user's files
            stack.enter_context(locked(home / "lock", SetupError(f"{path} is already served")))
        server = stack.enter_context(prefect_server(home, config.nightly.port))
        print(
            f"Serving {config.nightly.name} on “{config.nightly.cron}” in "
            f"{config.nightly.timezone}; next at {config.nightly.next_time():%Y-%m-%d %H:%M}. "
            f"Prefect is at {redact(server.url.removesuffix('/api'))}"
            + (f", with the login in {home / LOGIN_FILE}" if is_own else ""),
            file=sys.stderr,
        )
        Schedule(path, overrides, server, stack.enter_context(get_client(sync_client=True))).run()


class Schedule:
    def __init__(self, path: str, overrides: dict[str, Any], server: Server, client: Any) -> None:
        self.path, self.overrides, self.server, self.client = path, overrides, server, client
        # As the config is now, so that a night which cannot read it is still told of.
        self.logbook = Logbook(Reporting.read(path, **overrides))
        self.name = self.logbook.settings.name
        self._heard: set[Any] = set()

    def run(self) -> None:
        try:
            self._clear_up()
            since = datetime.now(UTC)
            with self._start_runner() as runner:
                while runner.is_running:
                    time.sleep(WATCH_SECONDS)
                    self.server.check()
                    with suppress(httpx.HTTPError):  # the check decides when to give up
                        self._hear_of_nights(since)
            raise BrokenOffError("the process that starts the nights died")
        except Exception as error:
            cause = self.server.fault or first_line(error)  # whatever Prefect made of its death
            self.logbook.close(Night(error=f"the schedule has stopped: {cause}"))
            raise
        finally:
            with suppress(Exception):  # the server or the store may be what is gone
                self._close_killed()
                self._pause()

    def _start_runner(self) -> SupervisedProcess:
        settings, prefect = self.logbook.settings, get_current_settings()
        variables = prefect.to_environment_variables(exclude_unset=True)
        return SupervisedProcess(
            "hca_flows.evaluation.nightly.runner",
            *(self.path, settings.name, settings.cron, settings.timezone),
            environment=lambda scratch: {**variables, OVERRIDES: json.dumps(self.overrides)},
            stdout=STANDARD_ERROR,
            stderr=STANDARD_ERROR,
        )

    def _clear_up(self) -> None:
        """After a stop, make up for the nights that were missed with one, not with all at once."""
        self._close_killed()
        before_now = {"before_": datetime.now(UTC)}
        for run in self._flow_runs([StateType.SCHEDULED], expected_start_time=before_now)[1:]:
            self.client.set_flow_run_state(run.id, Cancelled(message="Missed"), force=True)

    def _close_killed(self) -> None:
        with suppress(NightRunningError), self.logbook.history().exclusive():
            for night in self.logbook.close_killed():
                if night["flow_run"]:
                    with suppress(ObjectNotFound):
                        crashed: Any = Crashed(message=KILLED)
                        self.client.set_flow_run_state(night["flow_run"], crashed, force=True)

    def _hear_of_nights(self, since: datetime) -> None:
        ended = {"after_": since}
        for run in self._flow_runs(list(TERMINAL_STATES), end_time=ended):
            if run.id not in self._heard and run.state:
                self._heard.add(run.id)
                ending = f"{run.state.name}. {run.state.message or ''}".strip()
                for line in f"{run.name}: {ending}".splitlines():
                    print(printable(line), file=sys.stderr)
                if not run.state.is_completed():
                    self._tell_if_silent(str(run.id), ending.partition("\n")[0].rstrip("."))

    def _tell_if_silent(self, flow_run: str, ending: str) -> None:
        """A night tells of its own end, unless it was killed or could not even start."""
        night = Night(flow_run, error=ending)
        with suppress(Exception):  # without the history, better twice than never
            for record in self.logbook.history().nights():
                if record.get("flow_run") == flow_run:
                    if not record.get("unfinished"):
                        return
                    night.id = record["id"]
        self.logbook.close(night)

    def _flow_runs(self, states: list[StateType], **times: Any) -> list[FlowRun]:
        """Newest first."""
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=states))
        return self.client.read_flow_runs(
            flow_filter=filters.FlowFilter(name=filters.FlowFilterName(any_=[nightly_flow.name])),
            deployment_filter=filters.DeploymentFilter(
                name=filters.DeploymentFilterName(any_=[self.name])
            ),
            flow_run_filter=filters.FlowRunFilter(state=state, **times),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
        )

    def _pause(self) -> None:
        """Or the server would go on scheduling nights that nobody starts."""
        deployment = self.client.read_deployment_by_name(f"{nightly_flow.name}/{self.name}")
        self.client.pause_deployment(deployment.id)
