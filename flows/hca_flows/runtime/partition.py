"""A partition: a shard, or all the loose files. It is planned, computed and written on its own."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hca_flows.errors import StageError
from hca_flows.plan.batch import Context, Output
from hca_flows.plan.planner import Plan
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.state import RunState
from hca_flows.runtime.driver import Steps, Work
from hca_flows.runtime.ledger import Position
from hca_storage.errors import DamagedPackError

TRIAL_IMAGES = 12  # from across the partition, on which a suspect stage is tried


class Partition:
    """Making one plans it, and changes nothing."""

    def __init__(
        self, state: RunState, position: Position | None = None, writer: OutputWriter | None = None
    ) -> None:
        """The report's sample is a partition too, with no ``position`` and no outputs."""
        self.state, self.position, self.writer = state, position, writer
        self.shard = shard = position.shard if position else None
        self._content = position.content if position else ""
        self.outputs = [
            Output(each.pattern, state.keyed.step_of[each.node], each.kind, each.field, each.only)
            for each in state.keyed.job.pictures
            if writer and (each.field if shard else each.pattern)
        ]
        self._gates_exports = bool(state.keyed.job.min_confidence)
        if writer and not shard:
            ungated = [o for o in self.outputs if o.kind != "export" or not self._gates_exports]
            writer.reserve_pictures(state, self.outputs)
            state.want({output: writer.due_pictures(state, output) for output in ungated})
        self.first_plan = state.plan()
        self._next_plan: Plan | None = self.first_plan

    def plan(self, items: np.ndarray | None = None) -> Plan:
        """What the store and the output folder still lack."""
        plan, self._next_plan = self._next_plan, None
        if plan is None:
            self.state.indexes.refresh()
        return plan or self.state.plan(items)

    def begin(self, context: Callable[[Plan], Context], count: int) -> Steps:
        """Only the first items. Whatever goes wrong with them is left for ``compute`` to find."""
        whole = self.plan()
        first = self.state.plan(whole.items[whole.busy][:count])
        with suppress(DamagedPackError):
            yield Work(self.state, first, replace(context(first), patient=True))

    def compute(self, context: Callable[[Plan], Context]) -> Steps:
        """Have workers run the stages, commit their results and write any loose pictures."""
        try:
            yield from self._work(self.plan(), context)
        except StageError as suspicion:
            yield from self._try_across(suspicion, context)
            yield from self._work(self.plan(), context, patient=True)

    def write(self, context: Callable[[Plan], Context]) -> Steps:
        """What must wait for all the results: a shard, or exports that depend on confidence."""
        if not self.claim_rest():
            return
        plan = self.state.plan()
        if self.writer and self.shard:
            output = self.writer.shard_output(self.state, self.shard, self._content)
            yield Work(self.state, plan, replace(context(plan), patient=True), output)
        else:
            yield from self._work(plan, context, patient=True)

    def claim_rest(self) -> bool:
        """Enter those files among the state's unwritten ones, and say whether there are any."""
        state, writer = self.state, self.writer
        if not writer or not (self.shard or self._gates_exports):
            return False
        if self.shard and not writer.is_shard_due(state, self.shard, self._content):
            return False
        everything, confident = np.ones(len(state.keyed), dtype=bool), state.confident()
        if self.shard:
            state.want({o: everything if o.kind == "map" else confident for o in self.outputs})
        else:
            exports = [output for output in self.outputs if output.kind == "export"]
            state.want({each: writer.due_pictures(state, each, confident) for each in exports})
        return True

    def output_key(self) -> str:
        """What the output folder's manifest says of its shard, once that is written."""
        if not (self.writer and self.shard):
            return ""
        return self.writer.shard_output(self.state, self.shard, self._content).key()

    def _work(self, plan: Plan, context: Callable[[Plan], Context], patient: bool = False) -> Steps:
        if plan.busy.any():
            yield Work(self.state, plan, replace(context(plan), patient=patient))

    def _try_across(self, suspicion: StageError, context: Callable[[Plan], Context]) -> Steps:
        """End the run if a stage fails everywhere, and not only on some neighbouring images."""
        usable = np.flatnonzero(np.logical_and.reduce(list(self.state.usable_files.values())))
        trial = usable[:: max(1, math.ceil(len(usable) / TRIAL_IMAGES))].tolist()
        yield from self._work(self.plan(np.array(trial, dtype=int)), context, patient=True)
        if trial and self.state.failures.keys() >= set(trial):
            reason = self.state.failures[trial[0]].reason
            raise StageError(
                f"stopped early, as a stage fails on every image tried: {reason}\n{suspicion}"
            )
