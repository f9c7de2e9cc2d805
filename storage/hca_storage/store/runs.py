"""Run records, and the leases that keep ``gc`` away from a running job."""

import json
import re
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import digest
from hca_storage.files.records import (
    parse_record,
    read_record,
    read_table,
    write_record,
    write_table,
)

LEASE_SECONDS = 600
DAMAGED = "damaged"
RECORD_NAME = re.compile(r"\d{8}-\d{6}-[\w-]+\.json")

Record = dict[str, Any]


def new_run_id() -> str:
    """Sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"


def start_of(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)


def write_run(store: Folder, record: Record) -> None:
    write_record(store, f"runs/{record['id']}.json", record)


def add_result(store: Folder, run_id: str, stage_key: str, input_hash: str) -> None:
    """Have ``gc`` keep a result of the whole dataset, such as a fitted prior, with the run."""
    if (record := read_run(store, run_id)) and record["state"] != DAMAGED:
        write_run(
            store, {**record, "results": {**record.get("results", {}), stage_key: input_hash}}
        )


def read_runs(store: Folder) -> Iterator[Record]:
    """The runs whose records are whole, newest first."""
    return (record for record in read_all_runs(store) if record["state"] != DAMAGED)


def read_all_runs(store: Folder) -> Iterator[Record]:
    """Newest first."""
    return filter(None, each_at(store.url, partial(read_run, store), run_ids(store)))


def run_ids(store: Folder) -> list[str]:
    """Newest first."""
    return [name[:-5] for name in reversed(store.names("runs")) if RECORD_NAME.fullmatch(name)]


def read_run(store: Folder, run_id: str) -> Record | None:
    """Of a damaged record, only what its name says is known."""
    try:
        record = parse_record(store.read(f"runs/{run_id}.json"))
    except FileNotFoundError:  # forgotten since the listing
        return None
    unknown = {"command": "?", "images": 0, "inputs": "", "steps": []}
    return record or {
        "id": run_id,
        "state": DAMAGED,
        "started": start_of(run_id).timestamp(),
        **unknown,
    }


def write_inputs(store: Folder, names: list[str], digests: dict[str, np.ndarray]) -> str:
    """Keep the items' names and digests, once for all runs that share them."""
    text = json.dumps({"names": names, "roles": list(digests)}).encode()
    table = np.stack(list(digests.values()))
    name = digest(digest(text) + digest(table.tobytes()))
    if read_table(store, f"inputs/{name}.npz") is None:
        labels = np.frombuffer(zlib.compress(text, 1), dtype=np.uint8)
        write_table(store, f"inputs/{name}.npz", labels=labels, digests=table)
    return name


def tables_of(record: Record) -> list[str]:
    """The names of a run's inputs: one for each partition. An empty one stands for any."""
    return record["inputs"] if isinstance(record["inputs"], list) else [record["inputs"]]


def notes_of(record: Record) -> list[str]:
    return [*record.get("notes", ()), *record.get("tables", ())]


def read_inputs(store: Folder, name: str) -> tuple[list[str], dict[str, np.ndarray]]:
    """A partition's item names, and their digests by role. Both are empty if the table is lost."""
    table = read_table(store, f"inputs/{name}.npz")
    if table is None:
        return [], {}
    labels = json.loads(zlib.decompress(table["labels"].tobytes()))
    return labels["names"], dict(zip(labels["roles"], table["digests"], strict=True))


@contextmanager
def lease(store: Folder, run_id: str) -> Iterator[None]:
    """Renewed while the run lives. After a kill it expires by itself."""
    name, ended = f"leases/{run_id}.json", threading.Event()

    def renew() -> None:
        write_record(store, name, {"expires": time.time() + LEASE_SECONDS})

    def keep_renewing() -> None:
        while not ended.wait(LEASE_SECONDS / 4):
            with suppress(Exception):  # the next renewal is soon enough
                renew()

    renew()
    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        with suppress(Exception):
            store.delete(name)


def leased_runs(store: Folder) -> set[str]:
    def expiry(name: str) -> float:
        if held := read_record(store, f"leases/{name}"):
            return float(held["expires"])
        _, written = store.sizes_and_times("leases").get(name, (0, 0))  # damaged, or just ended
        return written + LEASE_SECONDS

    names = store.names("leases")
    return {name.removesuffix(".json") for name in names if expiry(name) > time.time()}
