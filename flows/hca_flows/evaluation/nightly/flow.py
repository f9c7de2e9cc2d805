"""A night as a Prefect flow run."""

import json
import os
from contextlib import ExitStack
from datetime import date
from typing import Any

import prefect
from prefect.artifacts import create_table_artifact
from prefect.runtime import flow_run

from hca_flows.errors import classified
from hca_flows.evaluation.nightly.config import Reporting
from hca_flows.evaluation.nightly.logbook import Logbook, Night, first_line
from hca_flows.evaluation.nightly.night import run_night
from hca_flows.runtime.services.prefect_server import prefect_server
from hca_storage.files.redaction import printable

# Options may hold credentials, so they reach the flow through the environment, not as parameters.
OVERRIDES = "HCA_NIGHTLY_OVERRIDES"


class NightFailedError(Exception):
    def __init__(self, message: str, night: Night | None = None) -> None:
        super().__init__(message)
        self.night = night


@prefect.flow(
    name="hca nightly", flow_run_name=lambda: f"night of {date.today()}", persist_result=False
)
def nightly_flow(config: str) -> Night:
    """Evaluate methods on datasets, and compare with the baseline."""
    try:
        night = run_night(config, flow_run.id, **json.loads(os.environ.get(OVERRIDES, "{}")))
    except Exception as error:
        raise classified(error) from None
    if rows := night.summary.headline():
        create_table_artifact(rows, key="hca-nightly", description="Scores")
    if lines := night.explanation():
        raise NightFailedError("\n".join(map(printable, lines)), night)
    return night


def run_once_on_server(path: str, overrides: dict[str, Any]) -> Night:
    os.environ[OVERRIDES] = json.dumps(overrides)
    with ExitStack() as stack:
        try:
            stack.enter_context(prefect_server())
        except Exception as error:
            Logbook(Reporting.read(path, **overrides)).close(Night(error=first_line(error)))
            raise
        try:
            return nightly_flow(path)
        except NightFailedError as error:
            assert error.night
            return error.night
