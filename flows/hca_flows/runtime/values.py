"""What a batch's stages take as inputs: decoded files, stored results, or results made afresh."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from cachetools import LRUCache

from hca_core.basics.blame import place_of
from hca_core.basics.importing import module_of
from hca_core.basics.results import Result
from hca_core.settings import SettingsError
from hca_core.stage import IMAGE, Source, UnfitInputError
from hca_core.weights import WeightsError
from hca_flows.errors import StageError, traceback_of
from hca_flows.plan.batch import Batch, Failure, Item, Key, Outcome
from hca_flows.plan.decoders import DECODERS
from hca_flows.plan.keys import Step
from hca_flows.runtime.commits import Commits
from hca_flows.runtime.contents import AHEAD_BYTES, Contents
from hca_storage.errors import BadFileError
from hca_storage.files.access import is_outage
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import digest
from hca_storage.files.redaction import describe_error, unreadable
from hca_storage.images.credits import Credits, read_credits
from hca_storage.store.packs import Pack

MEMORY_BYTES = 400 << 20
LARGE_BYTES = 2 << 20  # larger values, such as a whole photo, must not crowd out the features
LARGE_MEMORY_BYTES = 210 << 20  # the photos and maps of a batch, unless the user made it larger
ATTEMPTS = 3
FAILURES_IN_A_ROW = 8  # from the start of a batch: the stage may be at fault, and not the images


def _size(value: Result) -> int:
    return sum(map(_size, value.values())) if isinstance(value, dict) else value.nbytes


def _module_of(step: Step) -> str:
    """That of a model's builder, or else the stage's own."""
    return (
        module_of(getattr(step.node.settings, "builder", "")) or step.node.stage.function.__module__
    )


def _check_results(results: list[Result]) -> None:
    for result in results:
        for array in result.values() if isinstance(result, dict) else [result]:
            if not isinstance(array, np.ndarray | np.generic) or array.dtype.kind not in "biuf":
                kind = getattr(array, "dtype", type(array).__name__)
                raise TypeError(f"a stage must return numpy arrays of numbers, not {kind}")


class Values:
    def __init__(self, batch: Batch, outcome: Outcome, commits: Commits) -> None:
        self.batch, self.outcome, self._commits = batch, outcome, commits
        self._memory: LRUCache[Key, Result] = LRUCache(MEMORY_BYTES, getsizeof=_size)
        self._large: LRUCache[Key, Result] = LRUCache(LARGE_MEMORY_BYTES, getsizeof=_size)
        self._contents = Contents(batch)
        self._held: dict[Key, Result] | None = None
        self._errors: dict[Key, Failure] = {}
        self._packs: dict[str, Pack] = {}
        self._failures: Counter[Step] = Counter()
        self._working: set[Step] = set()

    def get(self, given: Step | Source, item: Item) -> Result:
        key = item.key(given) if isinstance(given, Step) else (given.kind, item.digests[given.role])
        for known in self._memory, self._large, self._held or {}:
            if key in known:
                return known[key]
        if isinstance(given, Source):
            value = self._remembered(key, self._decoded(given, item))
        elif pack := self._pack_of(key):
            value = self._read(given, item, pack)
        else:
            return self.compute(given, item)
        if self._held is not None:
            self._held[key] = value
        return value

    def compute(self, step: Step, item: Item) -> Result:
        key = item.key(step)
        if key in self._errors:
            raise self._errors[key]
        inputs = self._inputs(step, item)
        # A stage that has never worked and has failed before is not worth waiting for.
        for attempt in range(ATTEMPTS if step in self._working or not self._failures[step] else 1):
            try:
                return self._call(step, {key: inputs})[key]
            except (WeightsError, SettingsError, ImportError):
                raise
            except UnfitInputError as error:
                given = step.node.inputs.get(error.argument)
                role = given.role if isinstance(given, Source) else step.suspect
                unfit = Failure(role, str(error), is_lasting=True)
                raise self._errors.setdefault(key, unfit) from None
            except Exception as error:  # it may pass, as when another program holds the memory
                place = place_of(error, _module_of(step))
                reason = f"{step.name} failed: {describe_error(error)}{place}"
                traceback = traceback_of(error)
                time.sleep(0.1 * attempt)
        self.outcome.traceback = self.outcome.traceback or traceback
        self._failures[step] += 1
        is_suspect = step not in self._working and self._failures[step] >= FAILURES_IN_A_ROW
        if is_suspect and not self.batch.context.patient:
            raise StageError(traceback)
        raise self._errors.setdefault(key, Failure(step.suspect, reason))

    def compute_together(self, step: Step, items: list[Item]) -> dict[Key, Result]:
        """What one call gives. The items that it lacks are to be tried alone, to find the cause."""
        inputs, room = {}, 2 * MEMORY_BYTES
        for item in items:
            with suppress(Failure):
                inputs[item.key(step)] = given = self._inputs(step, item)
                if (room := room - sum(map(_size, given))) < 0:
                    break
        try:
            return self._call(step, inputs) if inputs else {}
        except Exception:
            return {}

    @contextmanager
    def holding_large(self) -> Iterator[None]:
        """Keep all that is read in the block, however large."""
        self._held = {}
        try:
            yield
        finally:
            self._held = None

    def credits(self, item: Item) -> Credits:
        return read_credits(self._contents.of(item, IMAGE.role))

    def forget(self) -> None:
        """Prefect's records of a task refer to us until the garbage collector comes."""
        self._memory.clear()
        self._large.clear()
        self._contents.forget()

    def _inputs(self, step: Step, item: Item) -> list[Result]:
        return [self.get(parent, item) for parent in step.parents]

    def _call(self, step: Step, inputs: dict[Key, list[Result]]) -> dict[Key, Result]:
        with self.outcome.timing(step.name):
            results = step.node.compute(list(inputs.values()), self.batch.context.device)
        _check_results(results)
        self._working.add(step)
        pairs = zip(inputs, results, strict=True)
        return {key: self._remembered(key, result) for key, result in pairs}

    def _decoded(self, source: Source, item: Item) -> Result:
        key = source.role, item.files[source.role].url + item.digests[source.role]
        if key in self._errors:
            raise self._errors[key]
        is_lasting = False
        try:
            with self.outcome.timing("decode"):
                content = self._contents.of(item, source.role)
                if digest(content) == item.digests[source.role]:
                    return DECODERS[source.kind](content)
            reason = "the file changed during the run"
        except (OSError, MemoryError) as error:
            if is_outage(item.files[source.role].address, error):
                raise
            reason = unreadable(error)
        except BadFileError as error:
            reason, is_lasting = str(error), True
        raise self._errors.setdefault(key, Failure(source.role, reason, is_lasting))

    def _read(self, step: Step, item: Item, name: str) -> Result:
        """Read ahead for the following items, since a pack is cheaper to read in one go."""
        with self.outcome.timing("store"):
            if name not in self._packs:
                store = Folder(self.batch.context.store)
                self._packs[name] = Pack(store, step.stage_key, name, repair=True)
            pack, wanted = self._packs[name], item.key(step)[1]
            keys = (other.key(step) for other in self.batch.following(item))
            sizes = {
                key[1]: pack.entries[key[1]]["size"] for key in keys if self._pack_of(key) == name
            }
            small = [input_hash for input_hash, size in sizes.items() if size <= LARGE_BYTES]
            totals = itertools.accumulate(sizes[input_hash] for input_hash in small)
            ahead = small[: sum(total < AHEAD_BYTES for total in totals)]
            results = dict(pack.read([wanted, *ahead]))
        for input_hash, result in results.items():
            self._remembered((step.stage_key, input_hash), result)
        return results[wanted]

    def _pack_of(self, key: Key) -> str | None:
        self._commits.wait_for(key[0])
        return self.outcome.stored.get(key) or self.batch.stored.get(key)

    def _remembered(self, key: Key, value: Result) -> Result:
        if _size(value) <= LARGE_BYTES:
            self._memory[key] = value
        elif self._held is None and _size(value) <= LARGE_MEMORY_BYTES:
            self._large[key] = value
        return value
