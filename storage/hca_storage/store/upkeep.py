"""What a store holds, and whether it is whole."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hca_storage.errors import DamagedPackError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import input_hashes, positions
from hca_storage.files.records import parse_record, parse_table
from hca_storage.store.index import ABSENT, PACKS_AT_ONCE, Index
from hca_storage.store.packs import Pack
from hca_storage.store.runs import DAMAGED, Record, leased_runs, read_all_runs, read_inputs

MANIFEST = re.compile(r"[^/]+/\w+\.json")
# Files that cannot be made again are left for their owner to decide on. The others are deleted.
REMEDIES = {
    **dict.fromkeys(["indexes", "digests", "inputs", "choices"], ""),
    "runs": "; gc keeps all results until you forget that run with --run",
    "nightly": "; restore or delete it",
}


@dataclass
class StagePacks:
    """A stage key's packs, with the bytes that each of its index's rows accounts for."""

    index: Index
    row_bytes: np.ndarray

    def rows(self, input_hashes: np.ndarray) -> np.ndarray:
        """The rows that a reader of ``input_hashes`` would use: never a duplicate."""
        places = positions(self.index.input_hashes, input_hashes)
        return np.unique(places[places != ABSENT])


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
        self.stages: dict[str, StagePacks] = {}
        stage_keys = {stage_key for stage_key, _ in self.pack_bytes}
        for index in each_at(store.url, partial(Index, store), stage_keys):
            stage_key = index.stage_key
            sizes = np.array(
                [self.pack_bytes[stage_key, pack] for pack in index.packs], dtype=float
            )
            rows = np.bincount(index.pack_numbers, minlength=len(sizes))
            self.stages[stage_key] = StagePacks(index, (sizes / rows)[index.pack_numbers])
        # Read after the packs: a run's record precedes its first pack, so none is overlooked.
        self.runs = list(read_all_runs(store))
        self._rows: dict[str, dict[str, np.ndarray]] = {}

    def rows_of(self, run: Record) -> dict[str, np.ndarray]:
        """The rows that a run uses or, where damage hides that, all that it may use."""
        identity = run["inputs"] + "".join(step["recipe"] for step in run["steps"])
        if identity not in self._rows:
            rows: dict[str, list[np.ndarray]] = defaultdict(list)
            for stage_key, wanted in self._keys_of(run):
                rows[stage_key].append(self.stages[stage_key].rows(wanted))
            self._rows[identity] = {r: np.unique(np.concatenate(each)) for r, each in rows.items()}
        return self._rows[identity]

    def _keys_of(self, run: Record) -> Iterator[tuple[str, np.ndarray]]:
        if run["state"] == DAMAGED:
            yield from (
                (stage_key, shelf.index.input_hashes) for stage_key, shelf in self.stages.items()
            )
            return
        _, digests = read_inputs(self.store, run)
        for step in run["steps"]:
            if shelf := self.stages.get(step["recipe"]):
                columns = [digests[role] for role in step["roles"] if digests]
                yield step["recipe"], input_hashes(columns) if columns else shelf.index.input_hashes


def status(store: Folder) -> dict[str, Any]:
    """Bytes by stage and by run. Runs share results, so theirs add up to more than the total."""
    inventory = Inventory(store)
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    for (stage_key, _), size in inventory.pack_bytes.items():
        stages[stage_key.rpartition("-")[0]]["bytes"] += size
    for stage_key, shelf in inventory.stages.items():
        stages[stage_key.rpartition("-")[0]]["results"] += int((~shelf.index.failed).sum())
    leased, runs = leased_runs(store), []
    for run in inventory.runs:
        rows = inventory.rows_of(run)
        size = sum(
            inventory.stages[stage_key].row_bytes[rows[stage_key]].sum() for stage_key in rows
        )
        state = "killed" if run["state"] == "running" and run["id"] not in leased else run["state"]
        shown = {name: run[name] for name in ("id", "command", "images")}
        runs.append({**shown, "state": state, "bytes": int(size)})
    return {"bytes": sum(inventory.pack_bytes.values()), "stages": dict(stages), "runs": runs}


def verify(store: Folder) -> dict[str, Any]:
    """Read every file. What is damaged is invalidated, so that the next run makes it again."""
    damaged = []

    def count_valid(manifest: str) -> int:
        try:
            pack = Pack(store, *manifest.removesuffix(".json").split("/"), repair=True)
            return sum(1 for _ in pack.read(pack.entries))
        except DamagedPackError as error:
            damaged.append(str(error))
            return 0

    manifests = [name for name in store.sizes_and_times("manifests") if MANIFEST.fullmatch(name)]
    results = sum(each_at(store.url, count_valid, manifests, PACKS_AT_ONCE))
    for part, remedy in REMEDIES.items():
        for name in store.sizes_and_times(part):
            if _is_damaged(store, f"{part}/{name}"):
                damaged.append(f"{part}/{name} fails its checksum{remedy}")
                if not remedy:
                    store.delete(f"{part}/{name}")
    return {"results": results, "damaged": damaged}


def _is_damaged(store: Folder, name: str) -> bool:
    parse = {"npz": parse_table, "json": parse_record}.get(name.rpartition(".")[2])
    try:
        return parse is not None and parse(store.read(name)) is None
    except FileNotFoundError:  # another process has removed it
        return False
