"""Reading files, whether they are loose or in a container."""

import errno
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cachetools import LRUCache

from hca_storage.datasets.containers.base import Container
from hca_storage.datasets.containers.parquet import PARQUET, Parquet
from hca_storage.datasets.containers.tar import COMPRESSED, PLAIN, Tar
from hca_storage.datasets.containers.zip import ZIP, Zip
from hca_storage.datasets.listing import container_kind
from hca_storage.files.access import read_bytes
from hca_storage.files.concurrency import each_at
from hca_storage.files.locations import File, Place, is_remote

READERS: dict[str, type[Container]] = {PLAIN: Tar, COMPRESSED: Tar, ZIP: Zip, PARQUET: Parquet}

# The next batch usually goes on where the last one stopped, so each thread keeps its readers.
_open = threading.local()
KEPT_OPEN = 2


def open_container(file: File) -> Container:
    return READERS[container_kind(file.name)](file)


def read_files(files: Sequence[File], limit: int | None = None) -> Iterator[bytes | OSError]:
    """Each file's bytes up to ``limit``, or why there are none. A container is passed over once."""
    inside: dict[tuple[str, str, str], set[Place]] = defaultdict(set)
    for file in files:
        if file.place and file.place.container and not file.fault:
            inside[file.place.container, file.place.url, file.version].add(file.place)

    def read_members(container: tuple[str, str, str]) -> dict[Place, bytes | OSError]:
        places = sorted(inside[container])
        try:
            return dict(zip(places, _reader(*container).read(places), strict=True))
        except OSError as error:
            return dict.fromkeys(places, error)

    # A batch's one or two containers are read in this thread, which may still have them open.
    scattered = max((url for _, url, _ in inside), key=is_remote) if len(inside) > KEPT_OPEN else ""
    members: dict[Any, bytes | OSError] = {}
    for found in each_at(scattered, read_members, inside):
        members |= found

    def read(file: File) -> bytes | OSError:
        if file.content:
            return file.content
        if file.fault:
            return OSError(errno.EINVAL, file.fault)
        if (content := members.get(file.place)) is not None:
            return content[:limit] if isinstance(content, bytes) else content
        try:
            return read_bytes(file.address, limit)
        except OSError as error:
            return error

    loose = (file.address for file in files if file.place not in members and not file.content)
    return each_at(max(loose, key=is_remote, default=""), read, files)


def _reader(kind: str, url: str, version: str) -> Container:
    readers = vars(_open).setdefault("readers", LRUCache(KEPT_OPEN))
    if not version or (url, version) not in readers:
        readers[url, version] = READERS[kind](File("", "", version, Place("", url)))
    return readers[url, version]
