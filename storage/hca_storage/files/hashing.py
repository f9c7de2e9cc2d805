"""Content digests, and the memory of them that spares a rerun from reading every file."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hca_core.basics.file_versions import HASH_DIGITS, hash_file
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import File, Folder, is_outage, is_remote, read_bytes
from hca_storage.files.records import read_table, write_table

DIGEST = f"S{HASH_DIGITS}"  # hexadecimal; empty where there is no file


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


class DigestMemory:
    """Remembers digests by each file's place and version, in the store's ``digests`` folder."""

    def __init__(self, store: Folder, writable: bool) -> None:
        self.store, self.writable = store, writable

    def digests(self, files: Sequence[File | None]) -> tuple[np.ndarray, dict[int, OSError]]:
        """A digest for each file, and the errors of those that cannot be read."""
        found = np.zeros(len(files), dtype=DIGEST)
        folders = sorted({file.folder for file in files if file})
        name = f"digests/{digest(' '.join(folders))}.npz"
        stamps = as_digests(digest(" ".join(f)) if f and f.version else "" for f in files)
        if table := read_table(self.store, name):
            places = positions(table["stamps"], stamps)
            found[places >= 0] = table["digests"][places[places >= 0]]
        unknown = [index for index in np.flatnonzero(found == b"").tolist() if files[index]]
        errors: dict[int, OSError] = {}

        def read(index: int) -> None:
            url = files[index].url  # type: ignore[union-attr]
            try:
                found[index] = digest_file(url)
            except OSError as error:
                if is_outage(url, error):
                    raise
                errors[index] = error

        list(each_at(max(folders, key=is_remote, default=""), read, unknown))
        keep = (stamps != b"") & (found != b"")
        if self.writable and keep[unknown].any():
            order = np.argsort(stamps[keep])
            write_table(self.store, name, stamps=stamps[keep][order], digests=found[keep][order])
        return found, errors
