"""Freeing space, safely beside running jobs."""

import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from hca_storage.errors import DamagedPackError, InputError
from hca_storage.files.access import is_disk_full
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.store.history import baseline_runs
from hca_storage.store.inventory import Inventory, StagePacks
from hca_storage.store.packs import Pack, PackWriter, delete_pack
from hca_storage.store.runs import DAMAGED, leased_runs, notes_of, read_all_runs, tables_of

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
        stage_key: np.zeros(len(s.row_bytes), dtype=bool)
        for stage_key, s in inventory.stages.items()
    }
    kept_bytes, is_full, forgotten = 0.0, False, []
    for run in sorted(inventory.runs, key=lambda run: run["id"] not in spared):
        added = {r: rows[~live[r][rows]] for r, rows in inventory.rows_of(run).items()}
        size = sum(
            inventory.stages[stage_key].row_bytes[rows].sum() for stage_key, rows in added.items()
        )
        is_old = older_than is not None and time.time() - run["started"] > older_than
        if run["id"] not in spared and not (is_old or run["id"] in runs):
            is_full |= max_bytes is not None and kept_bytes + size > max_bytes
        if run["id"] not in spared and (is_old or is_full or run["id"] in runs):
            forgotten.append(run["id"])
            continue
        kept_bytes += size
        for stage_key, rows in added.items():
            live[stage_key][rows] = True

    # A running job holds references into its stage keys' packs, so those are not even rewritten.
    busy = {
        step["recipe"] for run in inventory.runs if run["id"] in running for step in run["steps"]
    }
    if not dry_run:
        _forget(store, forgotten)
    freed = _sweep_uncommitted(inventory, dry_run)
    tolerated = 0 if is_full else MOSTLY_DEAD
    survivors = []
    for stage_key in inventory.stages.keys() - busy:
        stage = inventory.stages[stage_key]
        numbers = stage.pack_numbers
        is_doomed = np.bincount(numbers, ~live[stage_key]) > tolerated * np.bincount(numbers)
        freed += stage.row_bytes[~live[stage_key] & is_doomed[numbers]].sum()
        if is_doomed.any() and not dry_run:
            survivors += _delete_dead_packs(store, stage_key, stage, live[stage_key], is_doomed)
    # Rewriting needs room, so it comes after all that only deletes.
    for stage_key, pack, input_hashes in survivors:
        with suppress(DamagedPackError):
            _rewrite(Pack(store, stage_key, pack, repair=True), input_hashes)
    damaged = {run["id"] for run in inventory.runs if run["state"] == DAMAGED}
    return {
        "forgotten_runs": forgotten,
        "damaged_runs": sorted(damaged.difference(forgotten)),
        "freed_bytes": int(freed),
        "dry_run": dry_run,
    }


def _sweep_uncommitted(inventory: Inventory, dry_run: bool) -> float:
    committed = {(r, pack) for r, stage in inventory.stages.items() for pack in stage.packs}
    freed = 0
    for (stage_key, pack), written in inventory.pack_written.items():
        if (stage_key, pack) not in committed and time.time() - written > UNCOMMITTED_SECONDS:
            freed += inventory.pack_bytes[stage_key, pack]
            if not dry_run:
                delete_pack(inventory.store, stage_key, pack)
    return freed


def _delete_dead_packs(
    store: Folder, stage_key: str, stage: StagePacks, live: np.ndarray, is_doomed: np.ndarray
) -> list[tuple[str, str, np.ndarray]]:
    """Delete the doomed packs with nothing live in them, and list what is live in the others."""
    for extension in "sqlite", "npz":  # the index; 0.2.0's was a table
        store.delete(f"indexes/{stage_key}.{extension}")
    survivors = []
    living = np.flatnonzero(live & is_doomed[stage.pack_numbers])
    living = living[np.argsort(stage.pack_numbers[living])]
    numbers, starts = np.unique(stage.pack_numbers[living], return_index=True)
    for number, rows in zip(numbers, np.split(living, starts[1:]), strict=False):
        survivors.append((stage_key, stage.packs[number], stage.input_hashes[rows]))
    dead = [stage.packs[number] for number in np.setdiff1d(np.flatnonzero(is_doomed), numbers)]
    list(each_at(store.url, partial(delete_pack, store, stage_key), dead))
    return survivors


def _rewrite(pack: Pack, kept: np.ndarray) -> None:
    """Replace a pack by one that has only these results."""
    input_hashes = kept.astype(str).tolist()
    results = list(pack.read(pack.entries.keys() & input_hashes))

    def write() -> None:
        writer = PackWriter(pack.store, pack.stage_key)
        for input_hash, result in results:
            writer.add(input_hash, result)
        for input_hash in pack.failed.keys() & input_hashes:
            writer.add_failure(input_hash, *pack.failed[input_hash])
        writer.commit()

    try:
        write()
    except OSError as error:
        if not is_disk_full(error):
            raise
        # The old pack's own space is all that there is, so the results wait in memory.
        delete_pack(pack.store, pack.stage_key, pack.name)
        write()
    else:
        delete_pack(pack.store, pack.stage_key, pack.name)


def _forget(store: Folder, run_ids: list[str]) -> None:
    files = {f"{part}/{name}" for part in ("inputs", "notes") for name in store.names(part)}
    for run_id in run_ids:
        store.delete(f"runs/{run_id}.json")
        store.delete(f"leases/{run_id}.json")
    if leased_runs(store):  # a starting run may have found its table and not yet its record
        return
    runs = list(read_all_runs(store))
    if all(run["state"] != DAMAGED for run in runs):
        files -= {f"inputs/{table}.npz" for run in runs for table in tables_of(run)}
        files -= {f"notes/{note}.npz" for run in runs for note in notes_of(run)}
        # A run of shards names its notes only at its end, and needs them to resume.
        is_unfinished = any("" in tables_of(run) for run in runs)
        list(each_at(store.url, store.delete, () if is_unfinished else files))
