"""Which pack holds each result of a stage key.

The manifests are the truth. An index is a private SQLite database of them, which spills to a
temporary file, so that its memory does not grow with the store. A snapshot of it in the store
spares the next run from reading them all.
"""

import json
import sqlite3
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from hca_core.basics.results import Result
from hca_storage.errors import DamagedPackError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.locations import is_remote
from hca_storage.files.records import fetch_large, read_records, seal_large
from hca_storage.store.packs import Pack, manifest_name, packs_of

SAVED_AFTER = 8  # manifests that the snapshot may lack, plus a share of all, before it is redone
PACKS_AT_ONCE = 8
ASKED_AT_ONCE = 20_000
TABLES = """
    CREATE TABLE packs (number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE);
    CREATE TABLE results (hash TEXT, failed INT, pack INT, PRIMARY KEY (hash, failed, pack))
        WITHOUT ROWID;
"""
# CROSS JOIN fixes the order of the loops. A result comes last, so it outranks an earlier failure.
LOOK_UP = """
    SELECT asked.key, name, failed FROM json_each(?) AS asked
    CROSS JOIN results ON hash = asked.value CROSS JOIN packs ON number = pack ORDER BY failed DESC
"""

Positions = dict[str, list[int]]  # where each input hash is among those asked for


class Index:
    """Only a ``writable`` index changes the store: it saves itself, and invalidates packs."""

    def __init__(self, store: Folder, stage_key: str, writable: bool = False) -> None:
        self.store, self.stage_key, self.writable = store, stage_key, writable
        self._snapshot, self._unsaved = f"indexes/{stage_key}.sqlite", 0
        self._damaged: set[str] = set()
        self._database = sqlite3.connect("", check_same_thread=False)
        self._lock = threading.RLock()
        with self._using() as database, tempfile.NamedTemporaryFile() as copy:
            if fetch_large(store, self._snapshot, Path(copy.name)):
                with closing(sqlite3.connect(copy.name)) as saved:
                    saved.backup(database)
            else:
                database.executescript(TABLES)
        self.refresh()
        self.save()

    def refresh(self) -> None:
        """Follow the manifests that have come and gone."""
        listed = set(packs_of(self.store, self.stage_key)) - self._damaged
        with self._using() as database:
            gone = []
            for (name,) in database.execute("SELECT name FROM packs"):
                listed.remove(name) if name in listed else gone.append([name])
            database.executemany("DELETE FROM packs WHERE name = ?", gone)
        self._unsaved += len(gone)
        new = sorted(listed)
        manifests = read_records(self.store, (manifest_name(self.stage_key, pack) for pack in new))
        for pack, manifest in zip(new, manifests, strict=True):
            if manifest:
                self.add(pack, manifest["entries"], manifest["failed"])

    def add(self, pack: str, results: Iterable[str], failures: Iterable[str]) -> None:
        """Take note of a committed pack, by its input hashes."""
        with self._using() as database:
            added = database.execute("INSERT OR IGNORE INTO packs (name) VALUES (?)", [pack])
            if added.rowcount:
                rows = [(each, 0, added.lastrowid) for each in results]
                rows += [(each, 1, added.lastrowid) for each in failures]
                database.executemany("INSERT INTO results VALUES (?, ?, ?)", rows)
                self._unsaved += 1

    def save(self) -> None:
        """Only if that is worth its while, and can be done: it is a mere speed-up."""
        with suppress(OSError), self._using() as database:
            (packs,) = database.execute("SELECT count(*) FROM packs").fetchone()
            if self.writable and self._unsaved >= SAVED_AFTER + packs // 50:
                self._unsaved = 0
                with tempfile.NamedTemporaryFile() as copy:
                    with closing(sqlite3.connect(copy.name)) as saved:
                        database.backup(saved)
                    seal_large(self.store, self._snapshot, Path(copy.name))

    def has_packs(self, names: Collection[str]) -> bool:
        count = "SELECT count(*) FROM json_each(?) AS asked CROSS JOIN packs ON name = asked.value"
        with self._using() as database:
            return database.execute(count, [json.dumps(list(names))]).fetchone() == (len(names),)

    def find(self, input_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each, its pack's name or an empty one, and whether that holds only a failure."""
        packs = np.full(len(input_hashes), "", dtype=object)
        failed, names = np.zeros(len(input_hashes), dtype=bool), dict[str, str]()
        order = np.argsort(input_hashes)  # so that the database is read from front to back
        for start in range(0, len(order), ASKED_AT_ONCE):
            some = order[start : start + ASKED_AT_ONCE]
            asked = json.dumps(input_hashes[some].astype(str).tolist())
            with self._using() as database:
                rows = database.execute(LOOK_UP, [asked]).fetchall()
            places = some[[row[0] for row in rows]]
            packs[places] = [names.setdefault(row[1], row[1]) for row in rows]
            failed[places] = [row[2] for row in rows]
        return packs, failed

    def read(self, input_hashes: np.ndarray) -> Iterator[tuple[int, Result]]:
        """(position, result) for each of ``input_hashes`` that is stored, pack by pack."""

        def fetch(request: tuple[str, Positions]) -> list[tuple[int, Result]]:
            pack, asking = request
            with self._opened(pack) as opened:
                results = list(opened.read(asking))
            return [
                (place, result) for input_hash, result in results for place in asking[input_hash]
            ]

        requests = self._by_pack(input_hashes, failed=False).items()
        for found in each_at(self.store.url, fetch, requests, PACKS_AT_ONCE):
            yield from found

    def failures(self, input_hashes: np.ndarray) -> Iterator[tuple[int, tuple[int, str]]]:
        for pack, asking in self._by_pack(input_hashes, failed=True).items():
            with self._opened(pack) as opened:
                failed = opened.failed
            for input_hash, places in asking.items():
                yield from ((position, failed[input_hash]) for position in places)

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot keep an index in the temporary folder: {error}") from None

    @contextmanager
    def _opened(self, pack: str) -> Iterator[Pack]:
        try:
            yield Pack(self.store, self.stage_key, pack, repair=self.writable)
        except DamagedPackError:
            self._damaged.add(pack)
            raise

    def _by_pack(self, input_hashes: np.ndarray, failed: bool) -> dict[str, Positions]:
        packs, is_failure = self.find(input_hashes)
        asking: dict[str, Positions] = {}
        for position in np.flatnonzero((packs != "") & (is_failure == failed)).tolist():
            of_pack = asking.setdefault(packs[position], {})
            of_pack.setdefault(input_hashes[position].decode(), []).append(position)
        return asking


class Indexes(dict[str, Index]):
    """By stage key. Each is read on first use."""

    def __init__(self, store: Folder, writable: bool) -> None:
        self.store, self.writable = store, writable

    def __missing__(self, stage_key: str) -> Index:
        return self.setdefault(stage_key, Index(self.store, stage_key, self.writable))

    def open(self, stage_keys: Iterable[str]) -> None:
        """Those that will probably be needed. From a distant store, they come faster together."""
        if is_remote(self.store.url):
            list(each_at(self.store.url, self.__getitem__, set(stage_keys) - self.keys()))

    def refresh(self) -> None:
        """Take note of what others have committed or invalidated."""
        list(each_at(self.store.url, Index.refresh, self.values()))

    def save(self) -> None:
        list(each_at(self.store.url, Index.save, self.values()))
