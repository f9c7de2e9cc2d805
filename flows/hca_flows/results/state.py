"""How far a partition has come: the one thing about it that changes."""

import json
from collections import Counter

import numpy as np

from hca_flows.plan.batch import Batch, Failure, Outcome, Output
from hca_flows.plan.job import Counts
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Step
from hca_flows.plan.planner import Plan, make_plan
from hca_storage.files.hashing import digest
from hca_storage.store.index import Indexes


class RunState:
    def __init__(self, keyed: KeyedJob, indexes: Indexes, retry_failed: bool = False) -> None:
        self.keyed, self.indexes, self.retry_failed = keyed, indexes, retry_failed
        self.failures: dict[int, Failure] = {}
        self.unwritten: dict[Output, np.ndarray] = {}
        self.due: dict[Output, np.ndarray] = {}
        """All that has ever been unwritten."""
        self.computed = {s.name: np.zeros(len(keyed), dtype=bool) for s in keyed.steps if s.stored}
        """By stage, the items that any plan has had to compute. Copies of a file count once."""
        self.usable_files = {role: column != b"" for role, column in keyed.digests.items()}
        self.seconds: Counter[str] = Counter()
        self.traceback = ""

    def plan(self, items: np.ndarray | None = None) -> Plan:
        """What is left to do for these items, or for all, by the indexes as last refreshed."""
        items = np.arange(len(self.keyed)) if items is None else items
        plan = make_plan(
            self.keyed, self.indexes, items, self.usable_files, self.unwritten, self.retry_failed
        )
        for item, failure in plan.failures:
            self.fail(item, failure)
        for step, todo in plan.todo.items():
            _, firsts = np.unique(self.keyed.input_hashes(step)[items[todo]], return_index=True)
            self.computed[step.name][items[todo][firsts]] = True
        return plan

    def want(self, outputs: dict[Output, np.ndarray]) -> None:
        """Have plans write these files."""
        self.due |= outputs
        self.unwritten |= {output: items.copy() for output, items in outputs.items()}

    def fail(self, item: int, failure: Failure) -> None:
        """Give up on all that depends on one of an item's files. The rest goes on."""
        self.failures.setdefault(item, failure)
        for role in [failure.role] if failure.role in self.usable_files else self.usable_files:
            self.usable_files[role][item] = False

    def note(self, batch: Batch, outcome: Outcome) -> None:
        for stage_key, *pack in outcome.commits:
            if stage_key in self.indexes:
                self.indexes[stage_key].add(*pack)  # type: ignore[arg-type]
        self.seconds.update(outcome.seconds)
        self.traceback = self.traceback or outcome.traceback
        for item, failure in outcome.failures.items():
            self.fail(item, failure)
        for output, items in batch.outputs.items() if outcome.is_written else ():
            self.unwritten[output][[item.number for item in items]] = False

    def usable(self, step: Step) -> np.ndarray:
        return np.logical_and.reduce([self.usable_files[role] for role in step.roles])

    def done(self) -> np.ndarray:
        done = np.ones(len(self.keyed), dtype=bool)
        done[list(self.failures)] = False
        return done

    def confident(self) -> np.ndarray:
        """The items that may be exported. One that has no rating yet may."""
        job, confident = self.keyed.job, np.ones(len(self.keyed), dtype=bool)
        if job.rating and job.min_confidence:
            step = self.keyed.step_of[job.rating]
            for item, rating in self.indexes[step.stage_key].read(self.keyed.input_hashes(step)):
                confident[item] = rating >= job.min_confidence  # type: ignore[operator]
        return confident

    def counts(self, scored: int = 0) -> Counts:
        dataset, unlisted = self.keyed.job.dataset, len(self.keyed.job.dataset.unlisted)
        failed = len(self.failures) + unlisted
        return Counts(len(dataset) + unlisted, failed, scored, "mask" in dataset.files)

    def identity(self) -> str:
        """Equal where documents about it would be."""
        failures = sorted((item, each.reason) for item, each in self.failures.items())
        return digest(json.dumps([self.keyed.identity, failures]))
