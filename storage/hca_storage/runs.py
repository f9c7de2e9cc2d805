"""Run records, and the leases that keep ``gc`` away from a running job."""

import json
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hca_storage.digests import digest, subjects
from hca_storage.folders import Folder
from hca_storage.records import read_record, read_records, read_table, write_record, write_table

LEASE_SECONDS = 600

Record = dict[str, Any]


def new_run_id() -> str:
    """Sorts by time."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"


def write_run(store: Folder, record: Record) -> None:
    write_record(store, f"runs/{record['id']}.json", record)


def read_runs(store: Folder) -> Iterator[Record]:
    """Newest first."""
    names = [f"runs/{name}" for name in reversed(store.names("runs"))]
    return filter(None, read_records(store, names))


def write_inputs(store: Folder, names: list[str], digests: dict[str, np.ndarray]) -> str:
    """Keep the items' names and digests, once for all runs that share them."""
    text = json.dumps({"names": names, "roles": list(digests)}).encode()
    table = np.stack(list(digests.values()))
    name = digest(digest(text) + digest(table.tobytes()))
    if read_table(store, f"inputs/{name}.npz") is None:
        labels = np.frombuffer(zlib.compress(text, 1), dtype=np.uint8)
        write_table(store, f"inputs/{name}.npz", labels=labels, digests=table)
    return name


def read_inputs(store: Folder, record: Record) -> tuple[list[str], dict[str, np.ndarray]]:
    """A run's item names, and their digests by role. Both are empty if the table is lost."""
    table = read_table(store, f"inputs/{record['inputs']}.npz")
    if table is None:
        return [], {}
    labels = json.loads(zlib.decompress(table["labels"].tobytes()))
    return labels["names"], dict(zip(labels["roles"], table["digests"], strict=True))


def keys_of(store: Folder, record: Record) -> Iterator[tuple[str, np.ndarray]]:
    """Each recipe of a run, with the subjects that the run has under it."""
    _, digests = read_inputs(store, record)
    for step in record["steps"] if digests else ():
        yield step["recipe"], subjects([digests[role] for role in step["roles"]])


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
    leases = {name: read_record(store, f"leases/{name}") for name in store.names("leases")}
    now = time.time()
    return {
        name.removesuffix(".json")
        for name, held in leases.items()
        if held and held["expires"] > now
    }
