"""The record that each run leaves in the store: its inputs, settings, versions and timings."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

from hca_core.stage import Node, walk
from hca_flows.job import Job
from hca_flows.planner import Planner
from hca_flows.steps import Step
from hca_flows.summary import Summary
from hca_storage.runs import Record, lease, write_inputs, write_run


@contextmanager
def recorded(
    run_id: str,
    job: Job,
    steps: dict[Node, Step],
    planner: Planner,
    summary: Summary,
    started: float,
) -> Iterator[None]:
    """Hold a lease for the run, and record it before its first pack and again at its end."""
    store = planner.store
    with lease(store, run_id):
        record: Record = {
            "id": run_id,
            "command": job.command,
            "started": started,
            "state": "running",
            "images": len(job.dataset),
            "folders": job.dataset.folders(),
            "inputs": write_inputs(store, job.dataset.names, planner.digests),
            "versions": {
                "hca-saliency": version("hca-saliency"),
                "python": platform.python_version(),
            },
            "steps": _describe_steps(job, steps, planner),
        }
        write_run(store, record)
        summary.run = run_id
        try:
            yield
        except BaseException as error:
            state = "interrupted" if isinstance(error, KeyboardInterrupt) else "broken off"
            with suppress(Exception):  # the store may be what broke
                write_run(store, {**record, "state": state})
            raise
        summary.seconds["total"] = round(time.time() - started, 3)
        write_run(store, {**record, **summary.as_json(), "state": "done"})


def _describe_steps(job: Job, steps: dict[Node, Step], planner: Planner) -> list[Record]:
    users = {
        method: {steps[each] for each in walk(job.scores.get(method, node))}  # type: ignore[arg-type]
        for method, node in job.maps.items()
    }
    return [
        {
            "stage": step.name,
            "label": step.node.label,
            "recipe": step.recipe,
            "roles": step.roles,
            "methods": [name for name, used in users.items() if step in used] or list(users),
            "parts": step.parts,
        }
        for step in planner.steps
        if step.stored
    ]
