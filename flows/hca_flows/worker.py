"""Computing a batch. The same code runs in a child process and in a Prefect task on Dask."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from hca_core.stacks import images_a_call
from hca_flows.batch import Batch, Failure, Item, Key, Outcome, Output
from hca_flows.checks import check_worker
from hca_flows.steps import Step
from hca_flows.values import ItemError, Values
from hca_storage.encoding import encode_picture
from hca_storage.errors import BadFileError
from hca_storage.folders import Folder
from hca_storage.packs import PackWriter, Result
from hca_storage.receipts import Receipt, deliver

WAITING_BYTES = 32 << 20  # of pictures yet to be written

StageRunner = Callable[[str, Callable[[], None]], None]


def run_batch(batch: Batch, run_stage: StageRunner = lambda name, work: work()) -> Outcome:
    """Compute and commit each stage in turn, then write the pictures."""
    check_worker(batch.context, [*batch.todo, *(output.step for output in batch.outputs)])
    work = BatchWork(batch)
    try:
        for name, steps in itertools.groupby(batch.todo, key=lambda step: step.name):
            run_stage(name, partial(work.commit, list(steps)))
        if batch.outputs:
            run_stage("write pictures", work.write_pictures)
    finally:
        work.values.forget()
    return work.outcome


class BatchWork:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.outcome = batch, Outcome()
        self.values = Values(batch, self.outcome)

    def commit(self, steps: list[Step]) -> None:
        for step in steps:
            writer = PackWriter(Folder(self.batch.context.store), step.recipe)
            for (_, subject), result in self._results(step):
                with self.outcome.timing("store"):
                    if not isinstance(result, ItemError):
                        writer.add(subject, result)
                    elif result.recurs:
                        writer.add_failure(subject, result.failure.for_store(step))
            with self.outcome.timing("store"):
                writer.commit()
            self.outcome.stored |= {(step.recipe, s): pack for s, pack in writer.committed.items()}

    def _results(self, step: Step) -> Iterator[tuple[Key, Result | ItemError]]:
        """Once for identical files, unless the first of them fails."""
        items = [
            item for item in self.batch.todo[step] if item.key(step) not in self.outcome.stored
        ]
        done: set[Key] = set()
        size = images_a_call(self.batch.context.device) if step.node.stage.batched else 1
        for start in range(0, len(items), size):
            group = [item for item in items[start : start + size] if item.key(step) not in done]
            ready = self.values.compute_together(step, group) if len(group) > 1 else {}
            for item in group:
                if (key := item.key(step)) in done:
                    continue
                try:
                    result = ready[key] if key in ready else self.values.compute(step, item)
                except ItemError as error:
                    self.outcome.failures.setdefault(item.number, error.failure)
                    yield key, error
                else:
                    done.add(key)
                    yield key, result

    def write_pictures(self) -> None:
        out = Folder(str(self.batch.context.out))
        if not out.exists(self.batch.context.token):
            self.outcome.delivered = False
            return
        wanted: dict[int, list[Output]] = defaultdict(list)
        for output, items in self.batch.outputs.items():
            for item in items:
                wanted[item.number].append(output)
        files: dict[str, tuple[Receipt, bytes]] = {}
        owners: dict[str, int] = {}
        refused: dict[str, OSError] = {}
        for item in self.batch.items:
            with self.values.holding_large():  # all of an item's pictures from one decoding
                for name, file in self._pictures(item, wanted[item.number]):
                    files[name], owners[name] = file, item.number
            waiting = sum(len(content) for _, content in files.values())
            if waiting > WAITING_BYTES or item is self.batch.items[-1]:
                with self.outcome.timing("pictures"):
                    deliver(out, files, refused)
                files = {}
        for name, error in refused.items():
            failure = Failure("", f"cannot write {name}: {error.strerror}")
            self.outcome.failures.setdefault(owners[name], failure)

    def _pictures(
        self, item: Item, outputs: list[Output]
    ) -> Iterator[tuple[str, tuple[Receipt, bytes]]]:
        credits = cache(partial(self.values.credits, item))
        for output in outputs:
            name, key = output.file(item.name), output.key(item.key(output.step)[1])
            try:
                array: Any = self.values.get(output.step, item)
                with self.outcome.timing("pictures"):
                    kept = credits() if output.shows_photo else None
                    content = encode_picture(array, name.rpartition(".")[2], credits=kept)
            except ItemError as error:
                self.outcome.failures.setdefault(item.number, error.failure)
            except BadFileError as error:
                self.outcome.failures.setdefault(item.number, Failure("", str(error)))
            else:
                yield name, (Receipt(output.kind, self.batch.context.variant, key), content)
