"""The record that each run leaves in the store: its inputs, settings, versions and timings."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

from hca_core.stage import walk
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.summary import Summary
from hca_storage.files.folders import Folder
from hca_storage.store.runs import Record, lease, write_inputs, write_run


@contextmanager
def recorded(
    store: Folder, run_id: str, keyed: KeyedJob, summary: Summary, started: float
) -> Iterator[None]:
    """Hold a lease for the run, and record it before its first pack and again at its end."""
    job = keyed.job
    with lease(store, run_id):
        record: Record = {
            "id": run_id,
            "command": job.command,
            "started": started,
            "state": "running",
            "images": len(job.dataset),
            "folders": job.dataset.folders(),
            "inputs": write_inputs(store, job.dataset.names, keyed.digests),
            "versions": {
                "hca-saliency": version("hca-saliency"),
                "python": platform.python_version(),
            },
            "steps": _describe_steps(keyed),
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


def _describe_steps(keyed: KeyedJob) -> list[Record]:
    job, steps = keyed.job, keyed.step_of
    users = {
        method: {steps[each] for each in walk(job.scores.get(method, node))}  # type: ignore[arg-type]
        for method, node in job.maps.items()
    }
    return [
        {
            "stage": step.name,
            "label": step.node.label,
            "recipe": step.stage_key,
            "roles": step.roles,
            "methods": [name for name, used in users.items() if step in used] or list(users),
            "parts": step.parts,
        }
        for step in keyed.steps
        if step.stored
    ]
