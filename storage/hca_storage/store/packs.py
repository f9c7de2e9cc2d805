"""Packs: the results of one stage for one batch, concatenated in a zarr array.

The manifest is written last and is the commit, so writers need no locks. zarr reads a lost chunk
as zeros, so every read is checked against the manifest. docs/store.md gives the format.
"""

import math
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hca_core.basics.results import Result
from hca_storage.errors import DamagedPackError
from hca_storage.files.access import connected, is_disk_full
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.locations import is_remote
from hca_storage.files.records import parse_record, write_record

PACK_BYTES = 64 << 20  # a fuller pack is committed early, which bounds a worker's memory
CHUNK_BYTES = 512 << 10
SMALL_PACK_BYTES = 8 << 20  # a distant one is fetched whole, which takes fewer requests
ZARR_FILES = "c.0", "zarr.json"


class Commit(NamedTuple):
    """A pack, with the input hashes that are in it."""

    stage_key: str
    pack: str
    results: list[str]
    failures: list[str]


@dataclass
class PackWriter:
    """Collects results under one stage key."""

    store: Folder
    stage_key: str
    committed: list[Commit] = field(default_factory=list)
    _parts: list[bytes] = field(default_factory=list)
    _size: int = 0
    _entries: dict[str, Any] = field(default_factory=dict)
    _failed: dict[str, tuple[int, str]] = field(default_factory=dict)

    def add(self, input_hash: str, result: Result) -> None:
        arrays = result if isinstance(result, dict) else {"": result}
        raw = b"".join(array.tobytes() for array in arrays.values())
        self._entries[input_hash] = {
            "offset": self._size,
            "size": len(raw),
            "crc32": zlib.crc32(raw),
            "arrays": [[name, array.dtype.str, array.shape] for name, array in arrays.items()],
        }
        self._parts.append(raw)
        self._size += len(raw)
        if self._size >= PACK_BYTES:
            self.commit()

    def add_failure(self, input_hash: str, position: int, reason: str) -> None:
        """``position`` says which of the input's files is at fault."""
        self._failed[input_hash] = position, reason

    def commit(self) -> None:
        if not self._entries and not self._failed:
            return
        pack = uuid.uuid4().hex
        try:
            for name, content in _as_zarr(b"".join(self._parts)).items() if self._size else ():
                self.store.write(f"packs/{self.stage_key}/{pack}/{name}", content)
            manifest = {"entries": self._entries, "failed": self._failed}
            write_record(self.store, manifest_name(self.stage_key, pack), manifest)
        except OSError as error:
            if is_disk_full(error):  # gc would spare the half-written pack for an hour
                with suppress(OSError):
                    delete_pack(self.store, self.stage_key, pack)
            raise
        self.committed.append(Commit(self.stage_key, pack, list(self._entries), list(self._failed)))
        self._parts, self._size, self._entries, self._failed = [], 0, {}, {}


def _as_zarr(content: bytes) -> dict[str, bytes]:
    # Built in memory, because zarr's own stores neither sync nor write atomically.
    import zarr.codecs

    files: dict[str, Any] = {}
    chunk = min(CHUNK_BYTES, len(content))
    zarr.create_array(
        zarr.storage.MemoryStore(files),
        data=np.frombuffer(content, dtype=np.uint8),
        chunks=(chunk,),
        shards=(math.ceil(len(content) / chunk) * chunk,),
        compressors=zarr.codecs.ZstdCodec(level=1),
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},
    )
    return {name: buffer.to_bytes() for name, buffer in files.items()}


def manifest_name(stage_key: str, pack: str) -> str:
    return f"manifests/{stage_key}/{pack}.json"


def packs_of(store: Folder, stage_key: str) -> list[str]:
    return [name.removesuffix(".json") for name in store.names(f"manifests/{stage_key}")]


def invalidate(store: Folder, stage_key: str, pack: str) -> None:
    """Make a pack cease to exist. ``gc`` frees its space."""
    store.delete(manifest_name(stage_key, pack))


def delete_pack(store: Folder, stage_key: str, pack: str) -> None:
    invalidate(store, stage_key, pack)
    if is_remote(store.url):  # by name, since a listing costs several more requests
        for name in ZARR_FILES:
            store.delete(f"packs/{stage_key}/{pack}/{name}")
    else:
        store.delete(f"packs/{stage_key}/{pack}", recursive=True)


class Pack:
    """A committed pack. With ``repair``, one that proves damaged is invalidated.

    Proof is a missing file, or bytes that arrived whole and fail their checksum. A store that
    cannot be read raises ``OSError``, and nothing is changed.
    """

    def __init__(self, store: Folder, stage_key: str, name: str, *, repair: bool = False) -> None:
        self.store, self.stage_key, self.name, self.repair = store, stage_key, name, repair
        try:
            manifest = parse_record(store.read(manifest_name(stage_key, name)))
        except FileNotFoundError:
            raise DamagedPackError(f"pack {stage_key}/{name}: its manifest is missing") from None
        if manifest is None:
            raise self._damaged("its manifest fails its checksum")
        self.entries: dict[str, Any] = manifest["entries"]
        self.failed: dict[str, tuple[int, str]] = manifest["failed"]
        self._array: Any = None

    def read(self, input_hashes: Iterable[str]) -> Iterator[tuple[str, Result]]:
        """Results in the pack's order. Neighbours are fetched together."""
        runs: list[list[str]] = []
        end = -CHUNK_BYTES
        for input_hash in sorted(set(input_hashes), key=lambda each: self.entries[each]["offset"]):
            if self.entries[input_hash]["offset"] - end >= CHUNK_BYTES:
                runs.append([])
            runs[-1].append(input_hash)
            end = self.entries[input_hash]["offset"] + self.entries[input_hash]["size"]
        is_small = sum(entry["size"] for entry in self.entries.values()) <= SMALL_PACK_BYTES
        for run in runs:
            if self._array is None and end > 0 and is_small and is_remote(self.store.url):
                yield from self._decode_from_memory(run).items()
                continue
            try:
                results = self._decode(run)
            except Exception:  # zarr raises the same kinds of error for damage and for an outage
                results = self._decode_from_memory(run)
            yield from results.items()

    def _decode(self, run: list[str]) -> dict[str, Result]:
        start, last = self.entries[run[0]]["offset"], self.entries[run[-1]]
        content, results = self._fetch(start, last["offset"] + last["size"]), {}
        for input_hash in run:
            entry = self.entries[input_hash]
            raw = content[entry["offset"] - start :][: entry["size"]]
            if zlib.crc32(raw.data) != entry["crc32"] or len(raw) != entry["size"]:
                raise ValueError("a result fails its checksum")
            results[input_hash] = _unpack(raw, entry["arrays"])
        return results

    def _fetch(self, start: int, end: int) -> np.ndarray:
        import zarr

        if start == end:
            return np.empty(0, dtype=np.uint8)
        if self._array is None:
            url = f"{self.store.url}/packs/{self.stage_key}/{self.name}"
            with connected(url) as (filesystem, path):
                place = filesystem.get_mapper(path) if is_remote(url) else url
            self._array = zarr.open_array(place, mode="r", zarr_format=3)
        return np.ascontiguousarray(self._array[start:end], dtype=np.uint8)

    def _decode_from_memory(self, run: list[str]) -> dict[str, Result]:
        """Download first and decode second, so that an error shows which of the two failed."""
        import zarr
        from zarr.core.buffer.cpu import Buffer

        names = (f"packs/{self.stage_key}/{self.name}/{name}" for name in ZARR_FILES)
        try:
            contents = map(Buffer.from_bytes, each_at(self.store.url, self.store.read, names))
            files: Any = dict(zip(ZARR_FILES, contents, strict=True))
        except FileNotFoundError:
            raise self._damaged("a file of it is missing") from None
        try:
            self._array = zarr.open_array(zarr.storage.MemoryStore(files), mode="r", zarr_format=3)
            return self._decode(run)
        except MemoryError:
            raise
        except Exception as error:
            raise self._damaged("it fails its checksum, or cannot be decoded") from error

    def _damaged(self, cause: str) -> DamagedPackError:
        if self.repair:
            invalidate(self.store, self.stage_key, self.name)
        return DamagedPackError(f"pack {self.stage_key}/{self.name}: {cause}")


def _unpack(raw: np.ndarray, layout: list[tuple[str, str, list[int]]]) -> Result:
    arrays, offset = {}, 0
    for name, dtype, shape in layout:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        arrays[name] = raw[offset : offset + size].copy().view(dtype).reshape(shape)
        offset += size
    return arrays.get("", arrays)
