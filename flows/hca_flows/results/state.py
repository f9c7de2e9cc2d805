"""How far a run has come: the one thing about it that changes."""

from collections import Counter

import numpy as np

from hca_flows.plan.batch import Batch, Failure, Outcome, Output
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Step
from hca_flows.plan.planner import Plan, make_plan
from hca_storage.store.index import Indexes


class RunState:
    def __init__(self, keyed: KeyedJob, indexes: Indexes, retry_failed: bool = False) -> None:
        self.keyed, self.indexes, self.retry_failed = keyed, indexes, retry_failed
        self.failures: dict[int, Failure] = {}
        self.unwritten: dict[Output, np.ndarray] = {}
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

    def fail(self, item: int, failure: Failure) -> None:
        """Give up on all that depends on one of an item's files. The rest goes on."""
        self.failures.setdefault(item, failure)
        for role in [failure.role] if failure.role in self.usable_files else self.usable_files:
            self.usable_files[role][item] = False

    def note(self, batch: Batch, outcome: Outcome) -> None:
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
