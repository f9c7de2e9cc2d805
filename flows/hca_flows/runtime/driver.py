"""Submit batches to workers, and retry or split those that fail."""

import itertools
import os
import queue
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from tqdm import tqdm

from hca_flows.errors import (
    BatchError,
    SetupError,
    StageError,
    StrandedError,
    WorkerDiedError,
    classified,
)
from hca_flows.options import Options
from hca_flows.plan.batch import Batch, Context, Failure, Outcome
from hca_flows.plan.batching import cut_into_batches
from hca_flows.plan.planner import Plan
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.state import RunState
from hca_flows.runtime.worker import run_batch
from hca_storage.errors import DamagedPackError
from hca_storage.store.packs import PackWriter

ATTEMPTS = 3  # for a batch that raises, and for a lone image whose worker dies
MOST_DEATHS_IN_A_ROW = 30  # past this the machine is at fault, not an image
CRASHES_WORKERS = "its worker died on it three times: a crash, or too little memory"


class Executor(Protocol):
    def slots(self) -> int:
        """How many batches can run at once. Raises if there has been no worker for too long."""

    def has_accelerators(self) -> bool:
        """Whether networks should run apart from the other stages."""

    def check(self, batch: Batch) -> None:
        """Raise ``SetupError`` unless the workers are fit for such a batch."""

    def submit(self, batch: Batch, on_done: Callable[[Callable[[], Outcome]], None]) -> None:
        """Start the batch. ``on_done`` gets a function that returns its outcome, or raises."""

    def show_progress(self, share: float) -> None: ...


@dataclass(frozen=True)
class Attempt:
    batch: Batch
    errors: int = 0
    deaths: int = 0
    may_write: bool = False
    """Whether the output folder admitted workers when it was submitted."""


class Driver:
    def __init__(
        self,
        state: RunState,
        context: Context,
        options: Options,
        executor: Executor,
        writer: OutputWriter | None,
    ) -> None:
        self.state, self.context, self.options = state, context, options
        self.executor, self.writer = executor, writer
        self._again: deque[Attempt] = deque()
        self._crashing: list[Batch] = []
        self._deaths_in_a_row = 0
        self._suspicion: StageError | None = None
        self._damage: DamagedPackError | None = None

    def run(self, plan: Plan) -> None:
        """``StageError`` and ``DamagedPackError`` are raised only once no batch is running."""
        size, slots = self.options.batch_size, self.executor.slots()
        batches = cut_into_batches(self.state.keyed, plan, self.context, size, slots)
        first = next(batches)
        self.executor.check(first)
        with (
            open(os.devnull, "w") as nowhere,  # noqa: PTH123
            tqdm(
                total=int(plan.busy.sum()),
                unit=" images",
                file=nowhere if self.options.quiet else sys.stderr,
                smoothing=0,  # batches end in bursts, so only the mean rate tells the time left
                mininterval=0.1 if sys.stderr.isatty() else 5,
            ) as self._progress,
        ):
            self._submit_all(map(Attempt, itertools.chain([first], batches)))
        for batch in self._crashing:
            self._store_crashing_input(batch)
        if error := self._suspicion or self._damage:
            raise error

    def _submit_all(self, fresh: Iterator[Attempt]) -> None:
        answers: queue.SimpleQueue[tuple[Attempt, Batch, Callable[[], Outcome]]] = (
            queue.SimpleQueue()
        )
        in_flight = 0
        while True:
            slots = self.executor.slots()
            while in_flight < slots and not self._suspicion and (attempt := self._next(fresh)):
                self._submit(attempt, answers)
                in_flight += 1
            if not in_flight:
                return
            try:
                attempt, part, outcome = answers.get(timeout=2)
            except queue.Empty:
                continue
            in_flight -= 1
            self._settle(attempt, part, outcome)

    def _next(self, fresh: Iterator[Attempt]) -> Attempt | None:
        return self._again.popleft() if self._again else next(fresh, None)

    def _submit(self, attempt: Attempt, answers: queue.SimpleQueue[Any]) -> None:
        attempt = replace(attempt, may_write=bool(self.writer and self.writer.admits_workers))
        part = attempt.batch
        if part.is_accelerated and self.executor.has_accelerators():
            part = part.first_part()
        self.executor.submit(part, lambda outcome: answers.put((attempt, part, outcome)))

    def _settle(self, attempt: Attempt, part: Batch, result: Callable[[], Outcome]) -> None:
        try:
            self._accept(attempt, part, result())
        except WorkerDiedError:
            self._after_death(attempt)
        except StrandedError:
            self._replan(attempt)
        except StageError as error:
            self._suspicion = error
        except DamagedPackError as error:
            self._damage = error
        except (BatchError, OSError) as error:
            if attempt.errors + 1 == ATTEMPTS:
                raise classified(error) from None
            time.sleep(2**attempt.errors)
            self._replan(replace(attempt, errors=attempt.errors + 1))

    def _accept(self, attempt: Attempt, part: Batch, outcome: Outcome) -> None:
        self._deaths_in_a_row = 0
        self.state.note(part, outcome)
        rest = attempt.batch.after(part, outcome)
        if part is not attempt.batch:
            self._again.append(Attempt(rest))
            return
        if self.writer and not outcome.is_written and any(rest.outputs.values()):
            if not self.writer.admits_workers:
                self.writer.admit_workers(self.context)
            if not attempt.may_write:
                self._again.append(Attempt(rest))
                return
            self.state.note(rest, run_batch(rest))  # the worker cannot see the folder
        self._advance(len(part.items))

    def _after_death(self, attempt: Attempt) -> None:
        """Halve the batch until the image at fault, if there is one, is alone."""
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row > MOST_DEATHS_IN_A_ROW:
            raise SetupError("workers keep dying, whatever the image; is memory short?")
        items = attempt.batch.items
        if len(items) > 1:
            self._replan(attempt, parts=2)
        elif attempt.deaths + 1 < ATTEMPTS:
            self._replan(replace(attempt, deaths=attempt.deaths + 1))
        else:
            self.state.fail(items[0].number, Failure("", CRASHES_WORKERS))
            self._crashing.append(attempt.batch)
            self._advance(1)

    def _replan(self, attempt: Attempt, parts: int = 1) -> None:
        """Queue what is left of a batch; the stages that it committed are not done again."""
        self.state.indexes.refresh()
        numbers = np.array([item.number for item in attempt.batch.items])
        queued = 0
        for part in np.array_split(numbers, parts):
            for batch in cut_into_batches(
                self.state.keyed, self.state.plan(part), self.context, len(part)
            ):
                self._again.append(replace(attempt, batch=batch))
                queued += len(batch.items)
        self._advance(len(numbers) - queued)

    def _store_crashing_input(self, batch: Batch) -> None:
        # The stages before it were committed, so the first one left is the one that kills.
        for step, (item,) in itertools.islice(batch.todo.items(), 1):
            writer = PackWriter(self.state.indexes.store, step.stage_key)
            Failure("", CRASHES_WORKERS).add_to(writer, step, item.key(step)[1])
            writer.commit()

    def _advance(self, items: int) -> None:
        self._progress.update(items)
        self.executor.show_progress(self._progress.n / self._progress.total)
