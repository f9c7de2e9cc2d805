"""What a store holds, and whether it is sound."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hca_storage.concurrency import each_at
from hca_storage.digests import positions, subjects
from hca_storage.errors import DamagedPackError
from hca_storage.folders import Folder
from hca_storage.index import ABSENT, PACKS_AT_ONCE, Index
from hca_storage.packs import Pack
from hca_storage.records import parse_record, parse_table
from hca_storage.runs import DAMAGED, Record, leased_runs, read_all_runs, read_inputs

MANIFEST = re.compile(r"[^/]+/\w+\.json")
# Files that cannot be made again are left for their owner to decide on. The others are deleted.
REMEDIES = {
    **dict.fromkeys(["indexes", "digests", "inputs", "choices"], ""),
    "runs": "; gc keeps all results until you forget that run with --run",
    "nightly": "; restore or delete it",
}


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
        self.runs = list(read_all_runs(store))
        self._rows: dict[str, dict[str, np.ndarray]] = {}

    def rows_of(self, run: Record) -> dict[str, np.ndarray]:
        """The rows that a run uses or, where damage hides that, all that it may use."""
        identity = run["inputs"] + "".join(step["recipe"] for step in run["steps"])
        if identity not in self._rows:
            rows: dict[str, list[np.ndarray]] = defaultdict(list)
            for recipe, wanted in self._keys_of(run):
                rows[recipe].append(self.shelves[recipe].rows(wanted))
            self._rows[identity] = {r: np.unique(np.concatenate(each)) for r, each in rows.items()}
        return self._rows[identity]

    def _keys_of(self, run: Record) -> Iterator[tuple[str, np.ndarray]]:
        if run["state"] == DAMAGED:
            yield from ((recipe, shelf.index.subjects) for recipe, shelf in self.shelves.items())
            return
        _, digests = read_inputs(self.store, run)
        for step in run["steps"]:
            if shelf := self.shelves.get(step["recipe"]):
                columns = [digests[role] for role in step["roles"] if digests]
                yield step["recipe"], subjects(columns) if columns else shelf.index.subjects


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
