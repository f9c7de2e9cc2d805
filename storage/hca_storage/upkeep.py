"""What a store holds, and whether it is sound."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hca_storage.concurrency import each_at
from hca_storage.digests import positions
from hca_storage.errors import DamagedPackError
from hca_storage.folders import Folder
from hca_storage.index import ABSENT, PACKS_AT_ONCE, Index
from hca_storage.packs import Pack
from hca_storage.records import read_record, read_table
from hca_storage.runs import Record, keys_of, leased_runs, read_runs

MANIFEST = re.compile(r"[^/]+/\w+\.json")


@dataclass
class Shelf:
    """A recipe's packs, with the bytes that each of its index's rows accounts for."""

    index: Index
    row_bytes: np.ndarray

    def rows(self, subjects: np.ndarray) -> np.ndarray:
        """The rows that a reader of ``subjects`` would use: never a duplicate."""
        places = positions(self.index.subjects, subjects)
        return np.unique(places[places != ABSENT])


class Inventory:
    def __init__(self, store: Folder) -> None:
        self.store = store
        self.pack_bytes: dict[tuple[str, str], int] = Counter()
        self.pack_written: dict[tuple[str, str], float] = {}
        for part in "packs", "manifests":
            for name, (size, written) in store.sizes_and_times(part).items():
                if "/" in name:
                    recipe, pack = name.removesuffix(".json").split("/")[:2]
                    self.pack_bytes[recipe, pack] += size
                    self.pack_written[recipe, pack] = written
        self.shelves: dict[str, Shelf] = {}
        recipes = {recipe for recipe, _ in self.pack_bytes}
        for index in each_at(store.url, partial(Index, store), recipes):
            recipe = index.recipe
            sizes = np.array([self.pack_bytes[recipe, pack] for pack in index.packs], dtype=float)
            rows = np.bincount(index.pack_numbers, minlength=len(sizes))
            self.shelves[recipe] = Shelf(index, (sizes / rows)[index.pack_numbers])
        # Read after the packs: a run's record precedes its first pack, so none is overlooked.
        self.runs = list(read_runs(store))
        self._rows: dict[str, dict[str, np.ndarray]] = {}

    def rows_of(self, run: Record) -> dict[str, np.ndarray]:
        identity = run["inputs"] + "".join(step["recipe"] for step in run["steps"])
        if identity not in self._rows:
            rows: dict[str, list[np.ndarray]] = defaultdict(list)
            for recipe, subjects in keys_of(self.store, run):
                if recipe in self.shelves:
                    rows[recipe].append(self.shelves[recipe].rows(subjects))
            self._rows[identity] = {r: np.unique(np.concatenate(each)) for r, each in rows.items()}
        return self._rows[identity]


def status(store: Folder) -> dict[str, Any]:
    """Bytes by stage and by run. Runs share results, so theirs add up to more than the total."""
    inventory = Inventory(store)
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    for (recipe, _), size in inventory.pack_bytes.items():
        stages[recipe.rpartition("-")[0]]["bytes"] += size
    for recipe, shelf in inventory.shelves.items():
        stages[recipe.rpartition("-")[0]]["results"] += int((~shelf.index.failed).sum())
    leased, runs = leased_runs(store), []
    for run in inventory.runs:
        rows = inventory.rows_of(run)
        size = sum(inventory.shelves[recipe].row_bytes[rows[recipe]].sum() for recipe in rows)
        state = "killed" if run["state"] == "running" and run["id"] not in leased else run["state"]
        shown = {name: run[name] for name in ("id", "command", "images")}
        runs.append({**shown, "state": state, "bytes": int(size)})
    return {"bytes": sum(inventory.pack_bytes.values()), "stages": dict(stages), "runs": runs}


def verify(store: Folder) -> dict[str, Any]:
    """Read every file. What is damaged is withdrawn, so that the next run makes it again."""
    damaged = []

    def count_sound(manifest: str) -> int:
        try:
            pack = Pack(store, *manifest.removesuffix(".json").split("/"))
            return sum(1 for _ in pack.read(pack.entries))
        except DamagedPackError as error:
            damaged.append(str(error))
            return 0

    manifests = [name for name in store.sizes_and_times("manifests") if MANIFEST.fullmatch(name)]
    results = sum(each_at(store.url, count_sound, manifests, PACKS_AT_ONCE))
    for part in "indexes", "digests", "inputs", "runs", "choices", "nightly":
        for name in store.sizes_and_times(part):
            read = read_table if name.endswith(".npz") else read_record
            if name.endswith((".npz", ".json")) and read(store, f"{part}/{name}") is None:
                damaged.append(f"{part}/{name} fails its checksum")
                if part != "nightly":  # history cannot be made again, so its owner decides
                    store.delete(f"{part}/{name}")
    return {"results": results, "damaged": damaged}
