"""All that a store holds, read from the manifests themselves, and which runs use it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from hca_storage.files.folders import Folder
from hca_storage.files.hashing import DIGEST, as_digests, input_hashes, positions
from hca_storage.files.records import read_records
from hca_storage.store.packs import manifest_name
from hca_storage.store.runs import DAMAGED, Record, read_all_runs, read_inputs, tables_of


class StagePacks:
    """A stage key's results and failures, a row each, in the order of their input hashes."""

    def __init__(self, manifests: Iterator[tuple[str, Record | None, int]]) -> None:
        """Takes each pack's name, manifest and bytes."""
        self.packs: list[str] = []
        parts = [(np.empty(0, DIGEST), np.empty(0, bool), np.empty(0, np.int32), np.empty(0))]
        for pack, manifest, size in manifests:
            if manifest:
                hashes = np.array([*manifest["entries"], *manifest["failed"]], dtype=DIGEST)
                count = len(hashes)
                failed = np.arange(count) >= len(manifest["entries"])
                numbers = np.full(count, len(self.packs), np.int32)
                parts.append((hashes, failed, numbers, np.full(count, size / count)))
                self.packs.append(pack)
        columns = list(map(np.concatenate, zip(*parts, strict=True)))
        order = np.lexsort((columns[1], columns[0]))  # a result outranks an earlier failure
        self.input_hashes, self.failed, self.pack_numbers, self.row_bytes = (
            column[order] for column in columns
        )

    def rows(self, input_hashes: np.ndarray) -> np.ndarray:
        """One row for each of ``input_hashes`` that is there: never a duplicate."""
        places = positions(self.input_hashes, input_hashes)
        return np.unique(places[places >= 0])


class Inventory:
    def __init__(self, store: Folder) -> None:
        self.store = store
        self.pack_bytes: dict[tuple[str, str], int] = Counter()
        self.pack_written: dict[tuple[str, str], float] = {}
        for part in "packs", "manifests":
            for name, (size, written) in store.sizes_and_times(part).items():
                if "/" in name:
                    stage_key, pack = name.removesuffix(".json").split("/")[:2]
                    self.pack_bytes[stage_key, pack] += size
                    self.pack_written[stage_key, pack] = written
        packs = sorted(self.pack_bytes)
        manifests = read_records(store, (manifest_name(*pack) for pack in packs))
        by_stage = itertools.groupby(zip(packs, manifests, strict=True), lambda each: each[0][0])
        self.stages = {
            stage_key: StagePacks((key[1], found, self.pack_bytes[key]) for key, found in its_packs)
            for stage_key, its_packs in by_stage
        }
        # Read after the packs: a run's record precedes its first pack, so none is overlooked.
        self.runs = list(read_all_runs(store))
        self._rows: dict[str, dict[str, np.ndarray]] = {}

    def rows_of(self, run: Record) -> dict[str, np.ndarray]:
        """The rows that a run uses or, where that is not known, all that it may use."""
        stage_keys = [*(step["recipe"] for step in run["steps"]), *run.get("results", ())]
        identity = " ".join([*tables_of(run), *stage_keys])
        if identity not in self._rows:
            rows: dict[str, list[np.ndarray]] = defaultdict(list)
            for stage_key, wanted in self._keys_of(run):
                rows[stage_key].append(self.stages[stage_key].rows(wanted))
            self._rows[identity] = {r: np.unique(np.concatenate(each)) for r, each in rows.items()}
        return self._rows[identity]

    def _keys_of(self, run: Record) -> Iterator[tuple[str, np.ndarray]]:
        if run["state"] == DAMAGED:
            yield from ((key, packs.input_hashes) for key, packs in self.stages.items())
            return
        for stage_key, input_hash in run.get("results", {}).items():
            if stage_key in self.stages:
                yield stage_key, as_digests([input_hash])
        steps = [step for step in run["steps"] if step["recipe"] in self.stages]
        for table in tables_of(run):
            _, digests = read_inputs(self.store, table)
            if not digests:
                yield from ((s["recipe"], self.stages[s["recipe"]].input_hashes) for s in steps)
                return
            for step in steps:
                if digests.keys() >= set(step["roles"]):
                    yield step["recipe"], input_hashes([digests[role] for role in step["roles"]])
