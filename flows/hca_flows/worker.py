"""Computing a batch. The same code runs in a child process and in a Prefect task on Dask."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cachetools import LRUCache

from hca_core.stage import Source
from hca_core.weights import WeightsError
from hca_flows.batch import Batch, Failure, Item, Key, Outcome
from hca_flows.checks import check_worker
from hca_flows.steps import DECODERS, Step
from hca_storage.digests import digest
from hca_storage.encoding import encode_picture
from hca_storage.errors import BadFileError
from hca_storage.folders import Folder, read_bytes
from hca_storage.packs import Pack, PackWriter, Result
from hca_storage.receipts import Receipt, deliver
from hca_storage.redaction import describe_error, unreadable

MEMORY_BYTES = 400 << 20
LARGE_BYTES = 2 << 20  # larger values, such as a whole photo, are made again rather than kept
CHUNK_BYTES = 32 << 20  # of inputs read ahead, and of pictures waiting to be written
ATTEMPTS = 3

StageRunner = Callable[[str, Callable[[], None]], None]


class ItemError(Exception):
    """One item cannot be done. If it ``recurs``, the store remembers that."""

    def __init__(self, failure: Failure, recurs: bool = False) -> None:
        self.failure, self.recurs = failure, recurs


def run_batch(batch: Batch, run_stage: StageRunner = lambda name, work: work()) -> Outcome:
    """Compute and commit each stage in turn, then write the pictures."""
    check_worker(batch.context, [*batch.todo, *(output.step for output in batch.outputs)])
    work = BatchWork(batch)
    for name, steps in itertools.groupby(batch.todo, key=lambda step: step.name):
        run_stage(name, partial(work.compute, list(steps)))
    if batch.outputs:
        run_stage("write pictures", work.write_pictures)
    return work.outcome


def _size(value: Result) -> int:
    return sum(map(_size, value.values())) if isinstance(value, dict) else value.nbytes


class BatchWork:
    def __init__(self, batch: Batch) -> None:
        self.batch, self.store = batch, Folder(batch.context.store)
        self.outcome = Outcome()
        self.memory: LRUCache[Key, Result] = LRUCache(MEMORY_BYTES, getsizeof=_size)
        self.errors: dict[Key, ItemError] = {}
        self.packs: dict[str, Pack] = {}

    def compute(self, steps: list[Step]) -> None:
        for step in steps:
            writer, seen = PackWriter(self.store, step.recipe), set()
            for item in self.batch.todo[step]:
                key = item.key(step)
                try:
                    if key not in seen and key not in self.outcome.stored:
                        result = self._computed(step, item)
                        seen.add(key)
                        with self._timed("store"):
                            writer.add(key[1], result)
                except ItemError as error:
                    self.outcome.failures.setdefault(item.number, error.failure)
                    if error.recurs:
                        writer.add_failure(key[1], error.failure.for_store(step))
            with self._timed("store"):
                writer.commit()
            self.outcome.stored |= {(step.recipe, s): pack for s, pack in writer.committed.items()}

    def write_pictures(self) -> None:
        context = self.batch.context
        out = Folder(str(context.out))
        if not out.exists(context.token):
            self.outcome.delivered = False
            return
        files: dict[str, tuple[Receipt, bytes]] = {}
        for output, items in self.batch.outputs.items():
            for item in items:
                try:
                    array: Any = self.value(output.step, item)
                except ItemError as error:
                    self.outcome.failures.setdefault(item.number, error.failure)
                    continue
                name = output.file(item.name)
                receipt = Receipt(
                    output.kind, context.variant, output.key(item.key(output.step)[1])
                )
                with self._timed("pictures"):
                    files[name] = receipt, encode_picture(array, name)
                    if sum(len(content) for _, content in files.values()) > CHUNK_BYTES:
                        deliver(out, files)
                        files = {}
        with self._timed("pictures"):
            deliver(out, files)

    def value(self, given: Step | Source, item: Item) -> Result:
        key = item.key(given) if isinstance(given, Step) else (given.kind, item.digests[given.role])
        if key in self.memory:
            return self.memory[key]
        if isinstance(given, Source):
            return self._remembered(key, self._decoded(given, item))
        if pack := self._pack_of(key):
            return self._read(given, item, pack)
        return self._computed(given, item)

    def _pack_of(self, key: Key) -> str | None:
        return self.outcome.stored.get(key) or self.batch.stored.get(key)

    def _computed(self, step: Step, item: Item) -> Result:
        key = item.key(step)
        if key in self.errors:
            raise self.errors[key]
        values = [self.value(parent, item) for parent in step.parents]
        for attempt in range(ATTEMPTS):
            try:
                with self._timed(step.name):
                    return self._remembered(
                        key, step.node.compute(values, self.batch.context.device)
                    )
            except (WeightsError, ImportError):
                raise
            except Exception as error:  # it may pass, as when another program holds the memory
                reason = f"{step.name} failed: {describe_error(error)}"
                time.sleep(0.1 * attempt)
        raise self.errors.setdefault(key, ItemError(Failure(step.roles[-1], reason)))

    def _decoded(self, source: Source, item: Item) -> Result:
        key = source.role, item.urls[source.role]
        if key in self.errors:
            raise self.errors[key]
        recurs = False
        try:
            with self._timed("decode"):
                content = read_bytes(item.urls[source.role])
                if digest(content) == item.digests[source.role]:
                    return DECODERS[source.kind](content)
            reason = "the file changed during the run"
        except (FileNotFoundError, PermissionError, MemoryError) as error:
            reason = unreadable(error)
        except BadFileError as error:
            reason, recurs = str(error), True
        raise self.errors.setdefault(key, ItemError(Failure(source.role, reason), recurs))

    def _read(self, step: Step, item: Item, name: str) -> Result:
        """Read ahead for the following items, since a pack is cheaper to read in one go."""
        with self._timed("store"):
            if name not in self.packs:
                self.packs[name] = Pack(self.store, step.recipe, name)
            pack, wanted = self.packs[name], item.key(step)[1]
            following = (
                other.key(step) for other in self.batch.items if other.number > item.number
            )
            ahead = [
                subject for recipe, subject in following if self._pack_of((recipe, subject)) == name
            ]
            small = [subject for subject in ahead if pack.entries[subject]["size"] <= LARGE_BYTES]
            sizes = itertools.accumulate(pack.entries[subject]["size"] for subject in small)
            chosen = [
                subject for subject, size in zip(small, sizes, strict=True) if size < CHUNK_BYTES
            ]
            results = dict(pack.read([wanted, *chosen]))
        for subject, result in results.items():
            self._remembered((step.recipe, subject), result)
        return results[wanted]

    def _remembered(self, key: Key, value: Result) -> Result:
        if _size(value) <= LARGE_BYTES:
            self.memory[key] = value
        return value

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.outcome.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]
