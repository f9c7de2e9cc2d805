"""The process that makes a schedule's deployment, and starts each night in a fresh process."""

import sys
from typing import Any

import prefect
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from hca_flows.evaluation.nightly.flow import nightly_flow

if __name__ == "__main__":
    path, name, cron, timezone = sys.argv[1:]
    # No concurrency limit: a killed night would hold its slot for good. The history has a lock.
    deployment: Any = nightly_flow.to_deployment(
        name,
        schedule=Cron(cron, timezone=timezone),
        parameters={"config": path},
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    prefect.serve(deployment, print_starting_message=False)
