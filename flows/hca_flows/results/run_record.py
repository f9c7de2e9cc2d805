"""The record that each run leaves in the store: its inputs, settings, versions and timings."""

import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

from hca_core.stage import Node, walk
from hca_flows.plan.job import Job
from hca_flows.plan.keyed_job import KeyedJob, in_order
from hca_flows.plan.keys import Step
from hca_flows.summary import Summary
from hca_storage.files.folders import Folder
from hca_storage.store.runs import Record, lease, write_inputs, write_run


class RunRecord:
    def __init__(
        self, store: Folder, run_id: str, first: KeyedJob, summary: Summary, started: float
    ) -> None:
        self.store, self.id, self.summary, self._first = store, run_id, summary, first
        self._is_written, self._described = False, len(first.step_of)
        job = first.job
        self._record: Record = {
            "id": run_id,
            "command": job.command,
            "started": started,
            "state": "running",
            "images": len(job.dataset),
            "folders": job.folders(),
            "inputs": [""],
            "notes": job.dataset.listings,
            "versions": {
                "hca-saliency": version("hca-saliency"),
                "python": platform.python_version(),
            },
            "steps": _describe_steps(job, first.step_of),
        }

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Hold a lease for the run, and record it before its first pack."""
        with lease(self.store, self.id):
            if not (job := self._first.job).shards:
                table = write_inputs(self.store, job.dataset.names, self._first.digests)
                self._record["inputs"] = table
            write_run(self.store, self._record)
            self.summary.run, self._is_written = self.id, True
            try:
                yield
            except BaseException as error:
                state = "interrupted" if isinstance(error, KeyboardInterrupt) else "broken off"
                with suppress(Exception):  # the store may be what broke
                    write_run(self.store, {**self._record, "state": state})
                raise

    def note_steps(self, job: Job, steps: dict[Node, Step]) -> None:
        """A later shard may be the first with masks."""
        if len(steps) > self._described:
            self._record["steps"], self._described = _describe_steps(job, steps), len(steps)
            if self._is_written:
                write_run(self.store, self._record)

    def close(self, inputs: list[str], tables: list[str], notes: list[str]) -> None:
        record = self._record
        self.summary.seconds["total"] = round(time.time() - record["started"], 3)
        known = {
            "inputs": inputs[0] if len(inputs) == 1 else inputs,
            "tables": tables,
            "notes": record["notes"] + notes,
        }
        write_run(self.store, {**record, **self.summary.as_json(), **known, "state": "done"})


def _describe_steps(job: Job, steps: dict[Node, Step]) -> list[Record]:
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
            "map_of": [name for name, node in job.maps.items() if steps.get(node) is step],  # type: ignore[arg-type]
            "parts": step.parts,
        }
        for step in in_order(steps)
        if step.stored
    ]
