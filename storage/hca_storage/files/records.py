"""Files that prove themselves whole: JSON under a checksum, and other bytes before one."""

import io
import json
import shutil
import zlib
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from hca_storage.files.access import connected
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
    content = unsealed(raw)  # the zip's own checksums do not cover its directory
    return dict(np.load(io.BytesIO(content), allow_pickle=False)) if content else None


def unsealed(raw: bytes) -> bytes | None:
    """What comes before the checksum, or None if that does not fit it."""
    return raw[:-8] if raw[:-8] and raw[-8:] == b"%08x" % zlib.crc32(raw[:-8]) else None


def seal_large(folder: Folder, name: str, source: Path) -> None:
    """Store a local file of any size, followed by its checksum."""
    with folder.draft(name) as draft:
        shutil.copyfile(source, draft)
        checksum = _checksum(draft)
        with draft.open("ab") as file:
            file.write(checksum)
        folder.commit(draft, name, sync=False)


def fetch_large(folder: Folder, name: str, target: Path) -> bool:
    """Undo ``seal_large``. False if the file is missing or damaged."""
    try:
        with connected(f"{folder.url}/{name}") as (filesystem, path):
            filesystem.get_file(path, str(target))
    except FileNotFoundError:
        return False
    with target.open("r+b") as file:
        end = file.seek(max(target.stat().st_size - 8, 0))
        checksum = file.read()
        file.truncate(end)
    return end > 0 and checksum == _checksum(target)


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 1 << 20), b"")
        return b"%08x" % reduce(lambda crc, block: zlib.crc32(block, crc), blocks, 0)
