"""Submit batches to workers, and retry or split those that fail.

Each partition's steps are a generator that yields the work it waits for. The driver opens the next
partition as soon as a worker would be idle, so there is no pause between them.
"""

import itertools
import logging
import math
import queue
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from hca_flows.errors import (
    BatchError,
    SetupError,
    StageError,
    StrandedError,
    WorkerDiedError,
    classified,
)
from hca_flows.plan.batch import Batch, Context, Failure, OnDone, OnProgress, Outcome, ShardOutput
from hca_flows.plan.batching import as_one_batch, cut_into_batches
from hca_flows.plan.planner import Plan
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.state import RunState
from hca_flows.runtime.progress import Progress
from hca_flows.runtime.worker import run_batch
from hca_storage.errors import DamagedPackError
from hca_storage.store.packs import PackWriter

ATTEMPTS = 3  # for a batch that raises, and for a lone image whose worker dies
MOST_DEATHS_IN_A_ROW = 30  # past this the machine is at fault, not an image
CRASHES_WORKERS = "its worker died on it three times: a crash, or too little memory"

log = logging.getLogger(__name__)


class Executor(Protocol):
    def slots(self) -> int:
        """How many batches can run at once. Raises if there has been no worker for too long."""

    def has_accelerators(self) -> bool:
        """Whether networks should run apart from the other stages."""

    def check(self, batch: Batch) -> None:
        """Raise ``SetupError`` unless the workers are fit for such a batch."""

    def submit(self, batch: Batch, on_done: OnDone, on_progress: OnProgress) -> None:
        """Start the batch."""

    def show_progress(self, share: float) -> None: ...


class Work(NamedTuple):
    state: RunState
    plan: Plan
    context: Context
    shard: ShardOutput | None = None
    """If given, one worker writes all of the plan's outputs into it."""


# ``StageError`` and ``DamagedPackError`` are thrown into it, once none of its batches is running.
Steps = Generator[Work, None, None]


@dataclass(frozen=True, eq=False)
class Attempt:
    batch: Batch
    errors: int = 0
    deaths: int = 0
    may_write: bool = False
    """Whether the output folder admitted workers when it was submitted."""


@dataclass(eq=False)
class Lane:
    """One partition's work in hand."""

    steps: Steps
    state: RunState
    fresh: Iterator[Batch]
    again: deque[Attempt] = field(default_factory=deque)
    running: int = 0
    crashing: list[Batch] = field(default_factory=list)
    error: StageError | DamagedPackError | None = None

    def next(self) -> Attempt | None:
        if isinstance(self.error, StageError):
            return None
        return self.again.popleft() if self.again else next(map(Attempt, self.fresh), None)


class Driver:
    def __init__(
        self,
        executor: Executor,
        batch_size: int | None,
        writer: OutputWriter | None,
        progress: Progress,
    ) -> None:
        self.executor, self.batch_size = executor, batch_size
        self.writer, self.progress = writer, progress
        self._lanes: list[Lane] = []
        self._answers = queue.SimpleQueue[tuple[Lane, Attempt, Batch, Callable[[], Outcome]]]()
        self._deaths_in_a_row = 0
        self._is_checked = False

    def run(self, partitions: Iterable[Steps], meanwhile: Callable[[], None]) -> None:
        """``meanwhile`` is called whenever the workers are busy, and we are not."""
        waiting = iter(partitions)
        while True:
            while self._running() < self.executor.slots() and self._go_on(waiting):
                pass
            if not self._running():
                if not self._lanes and not self._go_on(waiting):
                    return
                continue
            meanwhile()
            try:
                lane, attempt, part, outcome = self._answers.get(timeout=2)
            except queue.Empty:
                continue
            lane.running -= 1
            self.progress.end(attempt)
            self._settle(lane, attempt, part, outcome)

    def _running(self) -> int:
        return sum(lane.running for lane in self._lanes)

    def _go_on(self, waiting: Iterator[Steps]) -> bool:
        """Submit a batch or take a partition further, the earliest first. False if none can."""
        for lane in self._lanes:
            if attempt := lane.next():
                self._submit(lane, attempt)
                return True
            if not lane.running:
                for batch in lane.crashing:
                    self._store_crashing_input(lane.state, batch)
                self._resume(lane.steps, lane)
                return True
        if steps := next(waiting, None):
            self._resume(steps)
        return steps is not None

    def _resume(self, steps: Steps, ended: Lane | None = None) -> None:
        place = self._lanes.index(ended) if ended else len(self._lanes)
        del self._lanes[place : place + 1]
        try:
            work = steps.throw(ended.error) if ended and ended.error else next(steps)
        except StopIteration:
            return
        self._lanes.insert(place, Lane(steps, work.state, self._batches(work)))

    def _batches(self, work: Work) -> Iterator[Batch]:
        if work.shard:
            batches = iter([as_one_batch(work.state.keyed, work.plan, work.context, work.shard)])
        else:
            # Where other partitions can fill the workers, batches need not be made smaller.
            slots = math.ceil(self.executor.slots() / self.progress.sharing)
            batches = cut_into_batches(
                work.state.keyed, work.plan, work.context, self.batch_size, slots
            )
        first = next(batches)
        if not self._is_checked:
            self.executor.check(first)
            self._is_checked = True
        if not work.shard:
            self.progress.expect(int(work.plan.busy.sum()))
            log.debug("To compute: %s.", work.plan.describe())
        return itertools.chain([first], batches)

    def _submit(self, lane: Lane, attempt: Attempt) -> None:
        attempt = replace(attempt, may_write=bool(self.writer and self.writer.admits_workers))
        part = attempt.batch
        if part.is_accelerated and self.executor.has_accelerators():
            part = part.first_part()
        self.progress.begin(attempt)
        self.executor.submit(
            part,
            on_done=lambda result: self._answers.put((lane, attempt, part, result)),
            on_progress=lambda images: self.progress.reach(attempt, 0 if part.shard else images),
        )
        lane.running += 1

    def _settle(
        self, lane: Lane, attempt: Attempt, part: Batch, result: Callable[[], Outcome]
    ) -> None:
        try:
            self._accept(lane, attempt, part, result())
        except WorkerDiedError:
            log.debug("A worker died on %s.", part.describe())
            self._after_death(lane, attempt)
        except StrandedError:
            self._replan(lane, attempt)
        except (StageError, DamagedPackError) as error:
            lane.error = lane.error if isinstance(lane.error, StageError) else error
        except (BatchError, OSError) as error:
            if attempt.errors + 1 == ATTEMPTS:
                raise classified(error) from None
            log.debug("Trying %s again, after: %s", part.describe(), classified(error))
            time.sleep(2**attempt.errors)
            self._replan(lane, replace(attempt, errors=attempt.errors + 1))

    def _accept(self, lane: Lane, attempt: Attempt, part: Batch, outcome: Outcome) -> None:
        self._deaths_in_a_row = 0
        times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in outcome.seconds.items())
        log.debug("Done: %s (%s).", part.describe(), times)
        lane.state.note(part, outcome)
        rest = attempt.batch.after(part, outcome)
        if part is not attempt.batch:
            lane.again.append(Attempt(rest))
            return
        if self.writer and not outcome.is_written and any(rest.outputs.values()):
            if not self.writer.admits_workers:
                self.writer.admit_workers(part.context)
            if not attempt.may_write:
                lane.again.append(Attempt(rest))
                return
            lane.state.note(rest, run_batch(rest))  # the worker cannot see the folder
        self._advance(0 if part.shard else len(part.items))

    def _after_death(self, lane: Lane, attempt: Attempt) -> None:
        """Halve the batch until the image at fault, if there is one, is alone."""
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row > MOST_DEATHS_IN_A_ROW:
            raise SetupError("workers keep dying, whatever the image; is memory short?")
        items, shard = attempt.batch.items, attempt.batch.shard
        if len(items) > 1 and not shard:
            self._replan(lane, attempt, parts=2)
        elif attempt.deaths + 1 < ATTEMPTS:
            self._replan(lane, replace(attempt, deaths=attempt.deaths + 1))
        elif shard:
            raise SetupError(f"workers keep dying as they write {shard.name}; is memory short?")
        else:
            lane.state.fail(items[0].number, Failure("", CRASHES_WORKERS, is_lasting=True))
            lane.crashing.append(attempt.batch)
            self._advance(1)

    def _replan(self, lane: Lane, attempt: Attempt, parts: int = 1) -> None:
        """Queue what is left of a batch; the stages that it committed are not done again."""
        if attempt.batch.shard:
            lane.again.append(attempt)
            return
        lane.state.indexes.refresh()
        numbers = np.array([item.number for item in attempt.batch.items])
        queued, context = 0, attempt.batch.context
        for part in np.array_split(numbers, parts):
            plan = lane.state.plan(part)
            for batch in cut_into_batches(lane.state.keyed, plan, context, len(part)):
                lane.again.append(replace(attempt, batch=batch))
                queued += len(batch.items)
        self._advance(len(numbers) - queued)

    def _store_crashing_input(self, state: RunState, batch: Batch) -> None:
        # The stages before it were committed, so the first one left is the one that kills.
        for step, (item,) in itertools.islice(batch.todo.items(), 1):
            writer = PackWriter(state.indexes.store, step.stage_key)
            Failure("", CRASHES_WORKERS).add_to(writer, step, item.key(step)[1])
            writer.commit()

    def _advance(self, items: int) -> None:
        self.progress.advance(items)
        self.executor.show_progress(self.progress.share)
