"""Computing a batch. The same code runs in a child process and in a Prefect task on Dask."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Self

from hca_core.basics.results import Result
from hca_core.stacks import images_per_call
from hca_flows.plan.batch import Batch, Failure, Key, OnProgress, Outcome
from hca_flows.plan.keys import Step
from hca_flows.runtime.checks import check_code, check_worker
from hca_flows.runtime.commits import Commits
from hca_flows.runtime.loaded_code import LOADED
from hca_flows.runtime.values import Values
from hca_flows.runtime.writing import Writing
from hca_storage.files.folders import Folder
from hca_storage.store.packs import PackWriter

PICTURE_MS = 5


def at_most_every(seconds: float, on_progress: OnProgress) -> OnProgress:
    last = 0.0

    def throttled(images: float) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            on_progress(images)

    return throttled


def run_batch(batch: Batch, on_progress: OnProgress = lambda images: None) -> Outcome:
    with BatchWork(batch, on_progress) as work:
        for position in range(len(work.stage_names)):
            work.run_stage(position)
    return work.outcome


class BatchWork:
    """Each stage in turn is computed and committed, and the pictures are written last."""

    def __init__(self, batch: Batch, on_progress: OnProgress) -> None:
        check_worker(batch.context, [*batch.todo, *(output.step for output in batch.outputs)])
        self.batch, self.outcome = batch, Outcome()
        self._on_progress, self._done_ms = on_progress, 0.0
        self._total_ms = sum(
            step.node.stage.cost_ms * len(items) for step, items in batch.todo.items()
        )
        self._total_ms += PICTURE_MS * sum(map(len, batch.outputs.values()))
        self.commits = Commits(batch, self.outcome)
        self.values = Values(batch, self.outcome, self.commits)
        by_stage = itertools.groupby(batch.todo, key=lambda step: step.name)
        self._stages = [list(steps) for _, steps in by_stage]
        self.stage_names = [steps[0].name for steps in self._stages]
        self.stage_names += ["write pictures"] if batch.outputs else []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.values.forget()
        self.commits.close()

    def run_stage(self, position: int) -> None:
        if position == len(self._stages):
            Writing(self.values, partial(self._count, PICTURE_MS)).write()
        else:
            for step in self._stages[position]:
                self._commit(step)
            if position == len(self._stages) - 1:
                self.commits.wait_for_all()

    def _count(self, cost_ms: float) -> None:
        self._done_ms += cost_ms
        self._on_progress(len(self.batch.items) * min(self._done_ms / (self._total_ms or 1), 0.999))

    def _commit(self, step: Step) -> None:
        writer = PackWriter(Folder(self.batch.context.store), step.stage_key)
        for (_, input_hash), result in self._results(step):
            with self.outcome.timing("store"):
                if not isinstance(result, Failure):
                    writer.add(input_hash, result)
                elif result.is_lasting:
                    result.add_to(writer, step, input_hash)
            self._count(step.node.stage.cost_ms)
        # The stage may have imported a module after an edit, or loaded a checkpoint that is newer.
        if LOADED.look() or step.weights:
            check_code([step])
        self.commits.start(writer)

    def _results(self, step: Step) -> Iterator[tuple[Key, Result | Failure]]:
        """Once for identical files, unless the first of them fails."""
        self.commits.wait_for(step.stage_key)  # another step may have the key, for other files
        items = [
            item for item in self.batch.todo[step] if item.key(step) not in self.outcome.stored
        ]
        done: set[Key] = set()
        size = images_per_call(self.batch.context.device) if step.node.stage.batched else 1
        for start in range(0, len(items), size):
            group = [item for item in items[start : start + size] if item.key(step) not in done]
            ready = self.values.compute_together(step, group) if len(group) > 1 else {}
            for item in group:
                if (key := item.key(step)) in done:
                    continue
                try:
                    result = ready[key] if key in ready else self.values.compute(step, item)
                except Failure as error:
                    self.outcome.failures.setdefault(item.number, error)
                    yield key, error
                else:
                    done.add(key)
                    yield key, result
