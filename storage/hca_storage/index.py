"""Which pack holds each subject of a recipe: a compacted table, plus the manifests it lacks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from hca_storage.concurrency import each_at
from hca_storage.digests import DIGEST, positions
from hca_storage.errors import DamagedPackError
from hca_storage.folders import Folder
from hca_storage.packs import Pack, Result, StoredFailure, manifest_name
from hca_storage.records import read_records, read_table, write_table

COMPACT_AT = 8  # manifests that the table may lack before it is written again
ABSENT = -1
PACKS_AT_ONCE = 8

Positions = dict[str, list[int]]  # where each subject is among those asked for


class Index:
    """Only a ``writable`` index changes the store: it saves itself, and invalidates packs."""

    def __init__(self, store: Folder, recipe: str, writable: bool = False) -> None:
        self.store, self.recipe, self.writable = store, recipe, writable
        self._damaged: set[str] = set()
        table = read_table(store, f"indexes/{recipe}.npz") or {}
        self.packs: list[str] = table["packs"].astype(str).tolist() if table else []
        self.subjects = table.get("subjects", np.empty(0, dtype=DIGEST))
        self.pack_numbers = table.get("pack_numbers", np.empty(0, dtype=np.int32))
        self.failed = table.get("failed", np.empty(0, dtype=bool))
        if self.refresh() >= COMPACT_AT and writable:
            write_table(
                store,
                f"indexes/{recipe}.npz",
                packs=np.array(self.packs, dtype=DIGEST),
                subjects=self.subjects,
                pack_numbers=self.pack_numbers,
                failed=self.failed,
            )

    def refresh(self) -> int:
        """Follow the manifests that have come and gone, and return how many did."""
        listed = {
            name.removesuffix(".json") for name in self.store.names(f"manifests/{self.recipe}")
        } - self._damaged
        changes = len(listed.symmetric_difference(self.packs))
        if not changes:
            return 0
        stays = np.array([pack in listed for pack in self.packs], dtype=bool)
        rows = stays[self.pack_numbers]
        renumbered = (np.cumsum(stays) - 1)[self.pack_numbers[rows]]
        parts = [(self.subjects[rows], renumbered, self.failed[rows])]
        self.packs = [pack for pack in self.packs if pack in listed]
        new = sorted(listed.difference(self.packs))
        manifests = read_records(self.store, (manifest_name(self.recipe, pack) for pack in new))
        for pack, manifest in zip(new, manifests, strict=True):
            if manifest:
                subjects = np.array([*manifest["entries"], *manifest["failed"]], dtype=DIGEST)
                failed = np.arange(len(subjects)) >= len(manifest["entries"])
                parts.append((subjects, np.full(len(subjects), len(self.packs)), failed))
                self.packs.append(pack)
        subjects, numbers, failed = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((failed, subjects))  # a result outranks an earlier failure
        self.subjects, self.failed = subjects[order], failed[order]
        self.pack_numbers = numbers[order].astype(np.int32)
        return changes

    def find(self, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each subject, its pack's number or ABSENT, and whether that holds only a failure."""
        places = positions(self.subjects, subjects)
        numbers = np.full(len(subjects), ABSENT, dtype=np.int32)
        failed = np.zeros(len(subjects), dtype=bool)
        numbers[places >= 0] = self.pack_numbers[places[places >= 0]]
        failed[places >= 0] = self.failed[places[places >= 0]]
        return numbers, failed

    def read(self, subjects: np.ndarray) -> Iterator[tuple[int, Result]]:
        """(position, result) for each of ``subjects`` that is stored, pack by pack."""

        def fetch(request: tuple[str, Positions]) -> list[tuple[int, Result]]:
            pack, asking = request
            with self._opened(pack) as opened:
                results = list(opened.read(asking))
            return [(place, result) for subject, result in results for place in asking[subject]]

        requests = self._by_pack(subjects, failed=False)
        for found in each_at(self.store.url, fetch, requests, PACKS_AT_ONCE):
            yield from found

    def failures(self, subjects: np.ndarray) -> Iterator[tuple[int, StoredFailure]]:
        for pack, asking in self._by_pack(subjects, failed=True):
            with self._opened(pack) as opened:
                failed = opened.failed
            for subject, places in asking.items():
                yield from ((position, failed[subject]) for position in places)

    @contextmanager
    def _opened(self, pack: str) -> Iterator[Pack]:
        try:
            yield Pack(self.store, self.recipe, pack, repair=self.writable)
        except DamagedPackError:
            self._damaged.add(pack)
            raise

    def _by_pack(self, subjects: np.ndarray, failed: bool) -> Iterator[tuple[str, Positions]]:
        numbers, is_failure = self.find(subjects)
        order = np.flatnonzero((numbers != ABSENT) & (is_failure == failed))
        order = order[np.argsort(numbers[order], kind="stable")]
        for group in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            asking: Positions = {}
            for position in group.tolist():
                asking.setdefault(subjects[position].decode(), []).append(position)
            if asking:
                yield self.packs[numbers[group[0]]], asking
