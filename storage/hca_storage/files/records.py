"""Small files that prove themselves whole: JSON under a checksum, and arrays in a zip."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder

HEAD = b'{"crc32": "%08x", "content": '


def write_record(folder: Folder, name: str, content: Any) -> None:
    text = json.dumps(content).encode()
    folder.write(name, HEAD % zlib.crc32(text) + text + b"}")


def read_record(folder: Folder, name: str) -> Any | None:
    """None if the file is missing or damaged."""
    try:
        return parse_record(folder.read(name))
    except FileNotFoundError:
        return None


def parse_record(raw: bytes) -> Any | None:
    """None if it is damaged."""
    text = raw[len(HEAD % 0) : -1]
    return json.loads(text) if raw == HEAD % zlib.crc32(text) + text + b"}" else None


def read_records(folder: Folder, names: Iterable[str]) -> Iterator[Any | None]:
    return each_at(folder.url, partial(read_record, folder), names)


def write_table(folder: Folder, name: str, **columns: Any) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **columns)
    folder.write(name, buffer.getvalue() + b"%08x" % zlib.crc32(buffer.getvalue()))


def read_table(folder: Folder, name: str) -> dict[str, np.ndarray] | None:
    """None if the file is missing or damaged."""
    try:
        return parse_table(folder.read(name))
    except FileNotFoundError:
        return None


def parse_table(raw: bytes) -> dict[str, np.ndarray] | None:
    """None if it is damaged."""
    # The zip's own checksums do not cover its directory, so ours follows it.
    if raw[-8:] != b"%08x" % zlib.crc32(raw[:-8]) or not raw[:-8]:
        return None
    return dict(np.load(io.BytesIO(raw[:-8]), allow_pickle=False))
