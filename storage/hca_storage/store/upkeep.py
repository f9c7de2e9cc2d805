"""What a store holds, and whether it is whole."""

import re
from collections import Counter, defaultdict
from typing import Any

from hca_storage.errors import DamagedPackError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.records import parse_record, parse_table, unsealed
from hca_storage.store.index import PACKS_AT_ONCE
from hca_storage.store.inventory import Inventory
from hca_storage.store.packs import Pack
from hca_storage.store.runs import leased_runs

MANIFEST = re.compile(r"[^/]+/\w+\.json")
PARSERS = {"npz": parse_table, "sqlite": unsealed, "json": parse_record}
# Files that cannot be made again are left for their owner to decide on. The others are deleted.
REMEDIES = {
    **dict.fromkeys(["indexes", "digests", "inputs", "choices", "notes"], ""),
    "runs": "; gc keeps all results until you forget that run with --run",
    "nightly": "; restore or delete it",
}


def status(store: Folder) -> dict[str, Any]:
    """Bytes by stage and by run. Runs share results, so theirs add up to more than the total."""
    inventory = Inventory(store)
    stages: dict[str, Counter[str]] = defaultdict(Counter)
    for (stage_key, _), size in inventory.pack_bytes.items():
        stages[stage_key.rpartition("-")[0]]["bytes"] += size
    for stage_key, stage in inventory.stages.items():
        stages[stage_key.rpartition("-")[0]]["results"] += int((~stage.failed).sum())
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
    parse = PARSERS.get(name.rpartition(".")[2])
    try:
        return parse is not None and parse(store.read(name)) is None
    except FileNotFoundError:  # another process has removed it
        return False
