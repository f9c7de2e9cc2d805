"""What every container's reader offers."""

import errno
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from fsspec.spec import AbstractBufferedFile

from hca_storage.errors import MAX_FILE_BYTES, TOO_LARGE
from hca_storage.files.access import read_bytes, size_of
from hca_storage.files.hashing import digest
from hca_storage.files.locations import File, Place, is_remote
from hca_storage.files.names import safe_name
from hca_storage.files.redaction import describe_error

BLOCK_BYTES = 4 << 20  # of each request to a remote file

Details = dict[str, bool | int | float | str | None]


class Member(NamedTuple):
    """One file of an archive, or one cell of a table."""

    path: str
    """As the container has it, which may not be safe to write to."""
    picture: File | None
    details: Details
    """What it says of its sample, such as a caption."""
    role: str = ""
    """``image`` or ``mask`` where the container itself tells. A mask follows its image."""


class Container:
    """A reader may keep its position, so members are quickest to read in their own order."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.damage: list[str] = []
        """What ``members`` found wrong that is no one member's fault."""
        self._stream: Any = None

    def members(self) -> Iterator[Member]:
        """In one pass, which hashes each picture."""
        raise NotImplementedError

    def read(self, places: Sequence[Place]) -> Iterator[bytes | OSError]:
        """The content at each place, or why there is none. The places come in order."""
        raise NotImplementedError

    @property
    def stream(self) -> IO[bytes]:
        if self._stream is None:
            url = self.file.address
            self._stream = _RemoteFile(url) if is_remote(url) else open(url, "rb")  # noqa: PTH123, SIM115
        return self._stream

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def blame(self, error: Exception) -> str:
        """A library's error as damage. If the file could not be fetched, that is raised instead."""
        if fault := getattr(self._stream, "fault", None):
            self._stream.fault = None
            raise fault
        if isinstance(error, MemoryError) or self._stream is None:
            raise error
        return f"damaged ({describe_error(error)[:200]})"

    def attempt(self, read: Callable[[Place], bytes], place: Place) -> bytes | OSError:
        try:
            return read(place)
        except Exception as error:  # each library has errors of its own
            return OSError(errno.EINVAL, self.blame(error))

    def picture(self, path: str, place: Place, content: bytes | str) -> File:
        """``content`` is the member's bytes, or why it has none."""
        file = File(self.file.url, safe_name(path), self.file.version, place)
        if isinstance(content, str):
            return file._replace(fault=content)
        if len(content) > MAX_FILE_BYTES:
            return file._replace(fault=TOO_LARGE)
        return file._replace(digest=digest(content))


class _RemoteFile(AbstractBufferedFile):
    """Keeps the error of a failed request, which a parser may turn into one of its own."""

    def __init__(self, url: str) -> None:
        self.fault: OSError | None = None
        super().__init__(None, url, block_size=BLOCK_BYTES, size=size_of(url))

    def _fetch_range(self, start: int, end: int) -> bytes:
        try:
            return read_bytes(self.path, min(end, self.size), start)
        except OSError as error:
            self.fault = error
            raise
