"""Which pack holds each result of a stage key: a compacted table, plus the manifests it lacks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hca_core.basics.results import Result
from hca_storage.errors import DamagedPackError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import DIGEST, positions
from hca_storage.files.records import read_records, read_table, write_table
from hca_storage.store.packs import Pack, manifest_name

COMPACT_AT = 8  # manifests that the table may lack before it is written again
ABSENT = -1
PACKS_AT_ONCE = 8

Positions = dict[str, list[int]]  # where each input hash is among those asked for


class Index:
    """Only a ``writable`` index changes the store: it saves itself, and invalidates packs."""

    def __init__(self, store: Folder, stage_key: str, writable: bool = False) -> None:
        self.store, self.stage_key, self.writable = store, stage_key, writable
        self._damaged: set[str] = set()
        table = read_table(store, f"indexes/{stage_key}.npz") or {}
        self.packs: list[str] = table["packs"].astype(str).tolist() if table else []
        self.input_hashes = table.get("subjects", np.empty(0, dtype=DIGEST))
        self.pack_numbers = table.get("pack_numbers", np.empty(0, dtype=np.int32))
        self.failed = table.get("failed", np.empty(0, dtype=bool))
        if self.refresh() >= COMPACT_AT and writable:
            write_table(
                store,
                f"indexes/{stage_key}.npz",
                packs=np.array(self.packs, dtype=DIGEST),
                subjects=self.input_hashes,
                pack_numbers=self.pack_numbers,
                failed=self.failed,
            )

    def refresh(self) -> int:
        """Follow the manifests that have come and gone, and return how many did."""
        listed = {
            name.removesuffix(".json") for name in self.store.names(f"manifests/{self.stage_key}")
        } - self._damaged
        changes = len(listed.symmetric_difference(self.packs))
        if not changes:
            return 0
        stays = np.array([pack in listed for pack in self.packs], dtype=bool)
        rows = stays[self.pack_numbers]
        renumbered = (np.cumsum(stays) - 1)[self.pack_numbers[rows]]
        parts = [(self.input_hashes[rows], renumbered, self.failed[rows])]
        self.packs = [pack for pack in self.packs if pack in listed]
        new = sorted(listed.difference(self.packs))
        manifests = read_records(self.store, (manifest_name(self.stage_key, pack) for pack in new))
        for pack, manifest in zip(new, manifests, strict=True):
            if manifest:
                input_hashes = np.array([*manifest["entries"], *manifest["failed"]], dtype=DIGEST)
                failed = np.arange(len(input_hashes)) >= len(manifest["entries"])
                parts.append((input_hashes, np.full(len(input_hashes), len(self.packs)), failed))
                self.packs.append(pack)
        input_hashes, numbers, failed = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((failed, input_hashes))  # a result outranks an earlier failure
        self.input_hashes, self.failed = input_hashes[order], failed[order]
        self.pack_numbers = numbers[order].astype(np.int32)
        return changes

    def find(self, input_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each, its pack's number or ABSENT, and whether that holds only a failure."""
        places = positions(self.input_hashes, input_hashes)
        numbers = np.full(len(input_hashes), ABSENT, dtype=np.int32)
        failed = np.zeros(len(input_hashes), dtype=bool)
        numbers[places >= 0] = self.pack_numbers[places[places >= 0]]
        failed[places >= 0] = self.failed[places[places >= 0]]
        return numbers, failed

    def read(self, input_hashes: np.ndarray) -> Iterator[tuple[int, Result]]:
        """(position, result) for each of ``input_hashes`` that is stored, pack by pack."""

        def fetch(request: tuple[str, Positions]) -> list[tuple[int, Result]]:
            pack, asking = request
            with self._opened(pack) as opened:
                results = list(opened.read(asking))
            return [
                (place, result) for input_hash, result in results for place in asking[input_hash]
            ]

        requests = self._by_pack(input_hashes, failed=False)
        for found in each_at(self.store.url, fetch, requests, PACKS_AT_ONCE):
            yield from found

    def failures(self, input_hashes: np.ndarray) -> Iterator[tuple[int, tuple[int, str]]]:
        for pack, asking in self._by_pack(input_hashes, failed=True):
            with self._opened(pack) as opened:
                failed = opened.failed
            for input_hash, places in asking.items():
                yield from ((position, failed[input_hash]) for position in places)

    @contextmanager
    def _opened(self, pack: str) -> Iterator[Pack]:
        try:
            yield Pack(self.store, self.stage_key, pack, repair=self.writable)
        except DamagedPackError:
            self._damaged.add(pack)
            raise

    def _by_pack(self, input_hashes: np.ndarray, failed: bool) -> Iterator[tuple[str, Positions]]:
        numbers, is_failure = self.find(input_hashes)
        order = np.flatnonzero((numbers != ABSENT) & (is_failure == failed))
        order = order[np.argsort(numbers[order], kind="stable")]
        for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            asking: Positions = {}
            for position in group.tolist():
                asking.setdefault(input_hashes[position].decode(), []).append(position)
            if asking:
                yield self.packs[numbers[group[0]]], asking


class Indexes(dict[str, Index]):
    """By stage key. Each is read on first use."""

    def __init__(self, store: Folder, writable: bool) -> None:
        self.store, self.writable = store, writable

    def __missing__(self, stage_key: str) -> Index:
        return self.setdefault(stage_key, Index(self.store, stage_key, self.writable))

    def refresh(self) -> None:
        """Take note of what has been committed or invalidated since."""
        list(each_at(self.store.url, Index.refresh, self.values()))
