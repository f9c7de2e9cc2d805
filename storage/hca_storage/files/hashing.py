"""Content digests, and the memory of them that spares a rerun from reading every file."""

import errno
import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hca_core.basics.file_versions import HASH_DIGITS, hash_file
from hca_storage.files.access import is_outage, read_bytes, version_of
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.locations import UNASKED, File, is_remote
from hca_storage.files.records import read_table, write_table

DIGEST = f"S{HASH_DIGITS}"  # hexadecimal; empty where there is no file

OfFiles = Callable[[list[str]], list[Any]]
Spread = Callable[[OfFiles, list[str], str], Iterable[Any]]
"""Calls a function on files, and is told what to say that it is doing."""


def digest(content: bytes | str) -> str:
    raw = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(raw).hexdigest()[:HASH_DIGITS]


def digest_file(url: str) -> str:
    return digest(read_bytes(url)) if is_remote(url) else hash_file(Path(url))


def input_hash(digests: Sequence[str]) -> str:
    """What a result is about: the digest of its one file, or of its files' digests in order."""
    if not all(digests):
        return ""
    return digests[0] if len(digests) == 1 else digest("".join(digests))


def input_hashes(columns: Sequence[np.ndarray]) -> np.ndarray:
    """``input_hash`` for each row of digests."""
    if len(columns) == 1:
        return columns[0]
    rows = zip(*columns, strict=True)
    return as_digests(input_hash([each.decode() for each in row]) for row in rows)


def as_digests(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(texts, dtype=DIGEST)


def positions(sorted_digests: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first place of each wanted digest, or -1."""
    if not len(sorted_digests):
        return np.full(len(wanted), -1)
    places = np.searchsorted(sorted_digests, wanted).clip(max=len(sorted_digests) - 1)
    return np.where(sorted_digests[places] == wanted, places, -1)


def digest_files(urls: list[str]) -> list[str | OSError]:
    """Each file's digest, or why it cannot be read."""

    def read(url: str) -> str | OSError:
        try:
            return digest_file(url)
        except OSError as error:
            if is_outage(url, error):
                raise
            return OSError(error.errno, error.strerror or type(error).__name__)

    return list(each_at(max(urls, key=is_remote), read, urls))


def versions_of(urls: list[str]) -> list[str]:
    return list(each_at(max(urls, key=is_remote), version_of, urls))


def in_this_process(function: OfFiles, urls: list[str], doing: str) -> Iterable[Any]:
    return function(urls) if urls else ()


class DigestMemory:
    """Remembers digests by each file's place and version, in the store's ``digests`` folder."""

    def __init__(self, store: Folder, writable: bool) -> None:
        self.store, self.writable = store, writable
        self.files_read = 0

    def digests(
        self, files: Sequence[File | None], spread: Spread = in_this_process, scope: str = ""
    ) -> tuple[np.ndarray, dict[int, OSError]]:
        """A digest for each file, and the errors of those that cannot be read.

        ``spread`` has the files read, perhaps by other processes. ``scope`` keeps apart the
        memories of different selections from the same folders.
        """
        found = as_digests(file.digest if file else "" for file in files)
        errors = {n: OSError(errno.EINVAL, f.fault) for n, f in enumerate(files) if f and f.fault}
        loose = {n: f for n, f in enumerate(files) if f and not f.digest and not f.fault}
        if not loose:
            return found, errors
        name = f"digests/{digest(scope + ' '.join(sorted({f.folder for f in loose.values()})))}.npz"
        rows, stamps = np.array(list(loose)), _stamps(list(loose.values()), spread)
        if table := read_table(self.store, name):
            places = positions(table["stamps"], stamps)
            found[rows[places >= 0]] = table["digests"][places[places >= 0]]
        is_unknown = found[rows] == b""
        unknown = rows[is_unknown].tolist()
        self.files_read += len(unknown)
        try:
            urls = [loose[row].address for row in unknown]
            answers = spread(digest_files, urls, "Checking the content of")
            for row, answer in zip(unknown, answers, strict=True):
                if isinstance(answer, OSError):
                    errors[row] = answer
                else:
                    found[row] = answer
        finally:  # an interrupted run need not read them again
            keep = (stamps != b"") & (found[rows] != b"")
            if self.writable and keep[is_unknown].any():
                order = np.argsort(stamps[keep])
                known = {"stamps": stamps[keep][order], "digests": found[rows][keep][order]}
                write_table(self.store, name, **known)
        return found, errors


def _stamps(files: list[File], spread: Spread) -> np.ndarray:
    """Of each file's place and version; empty where it has no version."""
    unasked = [file.address for file in files if file.version == UNASKED]
    asked = iter(spread(versions_of, unasked, "Looking for changes in"))

    def stamp(file: File) -> str:
        version = next(asked) if file.version == UNASKED else file.version
        place = file.address if file.place else f"{file.folder} {file.name}"
        return version and digest(f"{place} {version}")

    return as_digests(map(stamp, files))
