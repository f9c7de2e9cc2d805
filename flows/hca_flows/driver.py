"""Feeding batches to workers until all is done, whatever befalls them."""

import itertools
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from hca_flows.batch import Batch, Context, Failure, Outcome
from hca_flows.batching import cut_into_batches
from hca_flows.errors import (
    BatchError,
    BrokenOffError,
    SetupError,
    StageError,
    StrandedError,
    WorkerDiedError,
    classified,
)
from hca_flows.planner import Plan, Planner
from hca_flows.worker import run_batch
from hca_storage.errors import DamagedPackError
from hca_storage.packs import PackWriter

ATTEMPTS = 3  # for a batch that raises, and for a lone image whose worker dies
MOST_REPAIRS = 200  # of damaged packs under one batch
MOST_DEATHS_IN_A_ROW = 30  # past this the machine is at fault, not an image
KILLER = "its worker died on it three times: a crash, or too little memory"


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
    repairs: int = 0
    was_turned_away: bool = False


class Driver:
    def __init__(
        self,
        planner: Planner,
        context: Context,
        batch_size: int,
        executor: Executor,
        progress: Any,
        admit_workers: Callable[[], None],
    ) -> None:
        self.planner, self.context, self.batch_size = planner, context, batch_size
        self.executor, self.progress = executor, progress
        self.seconds: Counter[str] = Counter()
        self.traceback = ""
        self._admit_workers: Callable[[], None] | None = admit_workers
        self._suspicion: StageError | None = None
        self._again: deque[Attempt] = deque()
        self._killers: list[Batch] = []
        self._deaths_in_a_row = 0

    def run(self, plan: Plan) -> None:
        """Raises ``StageError``, once no batch is running, if a stage fails image after image."""
        batches = cut_into_batches(
            self.planner, plan, self.context, self.batch_size, self.executor.slots()
        )
        if first := next(batches, None):
            self.executor.check(first)
            self._feed(map(Attempt, itertools.chain([first], batches)))
        for batch in self._killers:
            self._store_as_killer(batch)
        if self._suspicion:
            raise self._suspicion

    def _feed(self, fresh: Iterator[Attempt]) -> None:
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
            if attempt.repairs == MOST_REPAIRS:
                raise BrokenOffError(f"the store keeps losing data: {error}") from None
            self._replan(replace(attempt, repairs=attempt.repairs + 1))
        except (BatchError, OSError) as error:
            if attempt.errors + 1 == ATTEMPTS:
                raise classified(error) from None
            time.sleep(2**attempt.errors)
            self._replan(replace(attempt, errors=attempt.errors + 1))

    def _accept(self, attempt: Attempt, part: Batch, outcome: Outcome) -> None:
        self._deaths_in_a_row = 0
        self._note(outcome)
        rest = attempt.batch.after(part, outcome)
        if part is not attempt.batch:
            self._again.append(Attempt(rest))
            return
        if not outcome.delivered and any(rest.outputs.values()):
            if self._admit_workers:
                self._admit_workers()
                self._admit_workers = None
            if not attempt.was_turned_away:  # it may only have come before the folder was ready
                self._again.append(Attempt(rest, was_turned_away=True))
                return
            self._note(run_batch(rest))
        self._advance(len(part.items))

    def _note(self, outcome: Outcome) -> None:
        self.seconds.update(outcome.seconds)
        self.traceback = self.traceback or outcome.traceback
        for item, failure in outcome.failures.items():
            self.planner.fail(item, failure)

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
            self.planner.fail(items[0].number, Failure("", KILLER))
            self._killers.append(attempt.batch)
            self._advance(1)

    def _replan(self, attempt: Attempt, parts: int = 1) -> None:
        """Queue what is left of a batch; the stages that it committed are not done again."""
        self.planner.refresh()
        numbers = np.array([item.number for item in attempt.batch.items])
        queued = 0
        for part in np.array_split(numbers, parts):
            for batch in cut_into_batches(
                self.planner, self.planner.plan(part), self.context, len(part)
            ):
                self._again.append(replace(attempt, batch=batch))
                queued += len(batch.items)
        self._advance(len(numbers) - queued)

    def _store_as_killer(self, batch: Batch) -> None:
        # The stages before it were committed, so the first one left is the one that kills.
        for step, (item,) in itertools.islice(batch.todo.items(), 1):
            writer = PackWriter(self.planner.store, step.recipe)
            writer.add_failure(item.key(step)[1], Failure(step.roles[0], KILLER).for_store(step))
            writer.commit()

    def _advance(self, items: int) -> None:
        self.progress.update(items)
        self.executor.show_progress(self.progress.n / self.progress.total)
