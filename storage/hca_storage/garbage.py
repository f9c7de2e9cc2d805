"""Freeing space, safely beside running jobs."""

import itertools
import time
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from hca_storage.concurrency import each_at
from hca_storage.errors import DamagedPackError, InputError
from hca_storage.folders import Folder
from hca_storage.history import baseline_runs
from hca_storage.packs import Pack, PackWriter, delete_pack
from hca_storage.runs import leased_runs, read_runs
from hca_storage.upkeep import Inventory, Shelf

UNCOMMITTED_SECONDS = 3600  # a younger pack without a manifest may be a worker's, half written
MOSTLY_DEAD = 0.5


def collect_garbage(
    store: Folder,
    *,
    older_than: float | None = None,
    max_bytes: float | None = None,
    runs: Collection[str] = (),
    dry_run: bool = False,
) -> dict[str, Any]:
    """Forget runs, and free every result that no remaining run uses.

    A run is forgotten if it is one of ``runs``, started more than ``older_than`` seconds ago, or
    is too old to fit in ``max_bytes``. Running jobs and nightly baselines are always spared.
    """
    inventory = Inventory(store)
    if unknown := set(runs) - {run["id"] for run in inventory.runs}:
        raise InputError(f"{store} has no run {min(unknown)}; `hca store status` lists them")
    running = leased_runs(store)
    spared = running | baseline_runs(store)
    live = {
        recipe: np.zeros(len(s.row_bytes), dtype=bool) for recipe, s in inventory.shelves.items()
    }
    kept_bytes, is_full, forgotten = 0.0, False, []
    for run in sorted(inventory.runs, key=lambda run: run["id"] not in spared):
        added = {r: rows[~live[r][rows]] for r, rows in inventory.rows_of(run).items()}
        size = sum(
            inventory.shelves[recipe].row_bytes[rows].sum() for recipe, rows in added.items()
        )
        is_old = older_than is not None and time.time() - run["started"] > older_than
        if run["id"] not in spared and not (is_old or run["id"] in runs):
            is_full |= max_bytes is not None and kept_bytes + size > max_bytes
        if run["id"] not in spared and (is_old or is_full or run["id"] in runs):
            forgotten.append(run["id"])
            continue
        kept_bytes += size
        for recipe, rows in added.items():
            live[recipe][rows] = True

    # A running job holds references into its recipes' packs, so those are not even rewritten.
    busy = {
        step["recipe"] for run in inventory.runs if run["id"] in running for step in run["steps"]
    }
    freed = _sweep_uncommitted(inventory, dry_run)
    tolerated = 0 if is_full else MOSTLY_DEAD
    for recipe in inventory.shelves.keys() - busy:
        freed += _sweep(inventory.shelves[recipe], live[recipe], tolerated, dry_run)
    if not dry_run:
        _forget(store, forgotten)
    return {"forgotten_runs": forgotten, "freed_bytes": int(freed), "dry_run": dry_run}


def _sweep_uncommitted(inventory: Inventory, dry_run: bool) -> float:
    committed = {(r, pack) for r, shelf in inventory.shelves.items() for pack in shelf.index.packs}
    freed = 0
    for (recipe, pack), written in inventory.pack_written.items():
        if (recipe, pack) not in committed and time.time() - written > UNCOMMITTED_SECONDS:
            freed += inventory.pack_bytes[recipe, pack]
            if not dry_run:
                delete_pack(inventory.store, recipe, pack)
    return freed


def _sweep(shelf: Shelf, live: np.ndarray, tolerated: float, dry_run: bool) -> float:
    """Delete or rewrite each pack in which more than a ``tolerated`` share is dead."""
    index = shelf.index
    dead_share = np.bincount(index.pack_numbers, ~live) / np.bincount(index.pack_numbers)
    doomed = dead_share > tolerated
    moving = live & doomed[index.pack_numbers]
    if doomed.any() and not dry_run:
        writer = PackWriter(index.store, index.recipe)
        for number in np.unique(index.pack_numbers[moving]):
            subjects = index.subjects[moving & (index.pack_numbers == number)].astype(str).tolist()
            try:
                pack = Pack(index.store, index.recipe, index.packs[number])
                for subject, result in pack.read(pack.entries.keys() & subjects):
                    writer.add(subject, result)
                for subject in pack.failed.keys() & subjects:
                    writer.add_failure(subject, pack.failed[subject])
            except DamagedPackError:
                continue
        writer.commit()
        packs = itertools.compress(index.packs, doomed)
        list(each_at(index.store.url, partial(delete_pack, index.store, index.recipe), packs))
        index.store.delete(f"indexes/{index.recipe}.npz")
    return float(shelf.row_bytes[~live & doomed[index.pack_numbers]].sum())


def _forget(store: Folder, run_ids: list[str]) -> None:
    tables = store.names("inputs")
    for run_id in run_ids:
        store.delete(f"runs/{run_id}.json")
        store.delete(f"leases/{run_id}.json")
    if not leased_runs(store):  # a starting run may have found its table and not yet its record
        for name in set(tables) - {f"{run['inputs']}.npz" for run in read_runs(store)}:
            store.delete(f"inputs/{name}")
