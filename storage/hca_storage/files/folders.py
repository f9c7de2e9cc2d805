"""Files and folders, local or at any fsspec URL."""

import contextlib
import errno
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import filelock
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from hca_core.basics.file_versions import file_version
from hca_storage.errors import InputError
from hca_storage.files.names import safe_name
from hca_storage.files.permissions import make_folders, share
from hca_storage.files.redaction import describe_error, redact

Location = str | os.PathLike[str]

# A file written twice within the file system's clock tick can keep its times, so younger files
# get no version and are hashed again. Some file systems tick only every two seconds.
SETTLING_NS, COARSE_SETTLING_NS = 100_000_000, 2_000_000_000
PARTIAL = ".partial"
UNASKED = "?"  # as a version: it takes a request, which has not been made


class Place(NamedTuple):
    """Where a file's bytes are, if its name does not say."""

    container: str
    """The kind of file at ``url`` that holds it. Empty if that is the file itself."""
    url: str
    start: int = 0
    """The member's offset, number or row."""
    size: int = 0
    column: str = ""


class File(NamedTuple):
    folder: str
    """Or the container that it is in."""
    name: str
    """The path below ``folder``, with forward slashes."""
    version: str
    """Changes when the content does; empty if that cannot be relied on."""
    place: Place | None = None
    digest: str = ""
    """Of a container's member, since listing them reads them."""
    fault: str = ""
    """Why it cannot be read, if that is known."""
    content: bytes = b""
    """Of a small one that exists only in memory."""

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def address(self) -> str:
        """What to open: the file, or its container."""
        return self.place.url if self.place else self.url

    @property
    def is_packed(self) -> bool:
        return bool(self.place and self.place.container)


def is_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def is_remote(url: str) -> bool:
    return "://" in url


def to_url(location: Location) -> str:
    """A form that means the same to every process: an absolute path, or the URL."""
    text = os.fspath(location).removeprefix("file://")
    if is_web(text):
        return text
    return text.rstrip("/") if is_remote(text) else os.path.abspath(Path(text).expanduser())  # noqa: PTH100


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_outage(url: str, error: BaseException) -> bool:
    """Whether a failure to read ``url`` lies with the machine or server, and not with that file."""
    if is_web(url):  # in a list of addresses, dead servers are ordinary
        return False
    if is_remote(url):
        is_its_own = isinstance(error, FileNotFoundError | PermissionError | MemoryError)
        return not is_its_own and getattr(error, "errno", None) != errno.EINVAL
    return getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE, errno.ENOTCONN)


@contextlib.contextmanager
def connected(url: str) -> Iterator[tuple[AbstractFileSystem, str]]:
    """The file system and the path in it. Whatever goes wrong there is an ``OSError``."""
    # s3fs would ask for each file's size first, in order to fetch a huge one in parts.
    options = {"max_concurrency": 1} if url.startswith("s3://") else {}
    try:
        found = url_to_fs(url, use_listings_cache=False, **options)  # others write as we read
    except (ImportError, ValueError) as error:
        raise InputError(redact(f"{url}: {error}")) from None
    try:
        yield found
    except (OSError, MemoryError):
        raise
    except Exception as error:  # such as botocore's, for missing credentials or a lost server
        raise ConnectionError(describe_error(error)) from error


def read_bytes(url: str, end: int | None = None, start: int = 0) -> bytes:
    if is_web(url):
        return _web().download(url, start, end)
    if is_remote(url):
        with connected(url) as (filesystem, path):
            return filesystem.cat_file(path, start=start or None, end=end)
    with Path(url).open("rb") as file:
        if start:
            file.seek(start)
        return file.read(end and end - start)


def size_of(url: str) -> int:
    if is_web(url):
        return _web().size_of(url)
    with connected(url) as (filesystem, path):
        return filesystem.size(path)


def version_of(url: str) -> str:
    """Empty if the file has none, or cannot be found."""
    if is_web(url):
        return _web().version_of(url)
    try:
        return file.version if (file := single_file(url)) else ""
    except (OSError, ValueError):
        return ""


def _web() -> Any:
    from hca_storage.files import web  # few runs need it, and it is slow to import

    return web


def single_file(url: str) -> File | None:
    """The file at ``url``, or None if that is a folder. Raises FileNotFoundError."""
    if is_web(url):
        parts = urlsplit(url)
        folder, _, name = f"{parts.scheme}://{parts.netloc}{parts.path or '/'}".rpartition("/")
        return File(folder, safe_name(unquote(name)), UNASKED, Place("", url))
    folder, _, name = url.rpartition("/")
    if not is_remote(url):
        status = Path(url).stat()
        return File(folder, name, _local_version(status)) if Path(url).is_file() else None
    with connected(url) as (filesystem, path):
        details = filesystem.info(path)
    return File(folder, name, _remote_version(details)) if details["type"] == "file" else None


def locked(path: Path, if_busy: Exception) -> contextlib.AbstractContextManager[object]:
    """Take a lock that ends with its process."""
    try:
        make_folders(path.parent)
        lock = filelock.FileLock(path).acquire(timeout=0)
        share(path)
        return lock
    except filelock.Timeout:
        raise if_busy from None
    except OSError as error:
        raise InputError(f"cannot write to {path.parent.parent}: {error.strerror}") from None


class Folder:
    def __init__(self, location: Location) -> None:
        self.url = to_url(location)

    def __str__(self) -> str:
        return redact(self.url)

    def read(self, name: str) -> bytes:
        return read_bytes(f"{self.url}/{name}")

    def write(self, name: str, content: bytes, *, sync: bool = True, staging: str = "") -> None:
        """Readers see the whole file or none. ``staging`` is the sub-folder for the partial one."""
        if is_remote(self.url):
            with self._remote_target(name) as (filesystem, path):
                filesystem.pipe_file(path, content)
            return
        with self.draft(name, staging) as draft:
            draft.write_bytes(content)
            self.commit(draft, name, sync=sync)

    @contextlib.contextmanager
    def draft(self, name: str, staging: str = "") -> Iterator[Path]:
        """A local path at which to write a file of any size, for ``commit``."""
        place = Path(tempfile.gettempdir())
        if not is_remote(self.url):
            make_folders(parent := Path(self.url, name).parent)
            place = Path(self.url, staging or parent)
        partial = place / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            if is_remote(self.url):
                partial.touch(0o600)
            yield partial
        finally:
            partial.unlink(missing_ok=True)

    def commit(self, draft: Path, name: str, *, sync: bool = True) -> None:
        if is_remote(self.url):
            with self._remote_target(name) as (filesystem, path):
                filesystem.put_file(str(draft), path)
            return
        if sync:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(Path(self.url, name))

    @contextlib.contextmanager
    def _remote_target(self, name: str) -> Iterator[tuple[AbstractFileSystem, str]]:
        with connected(f"{self.url}/{name}") as (filesystem, path):
            if not filesystem.async_impl:  # object stores have no folders, only buckets
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield filesystem, path

    def exists(self, name: str) -> bool:
        with connected(f"{self.url}/{name}") as (filesystem, path):
            try:
                filesystem.info(path)  # exists() takes any error for a missing file
            except (FileNotFoundError, NotADirectoryError):
                return False
        return True

    def delete(self, name: str, *, recursive: bool = False) -> None:
        with (
            contextlib.suppress(FileNotFoundError),
            connected(f"{self.url}/{name}") as (filesystem, path),
        ):
            # rm would expand brackets and stars in a user's file name; rm_file does not.
            filesystem.rm(path, recursive=True) if recursive else filesystem.rm_file(path)

    def names(self, below: str = "") -> list[str]:
        """What is directly in a sub-folder, hidden files apart."""
        with connected(f"{self.url}/{below}".rstrip("/")) as (filesystem, path):
            try:
                found = filesystem.ls(path, detail=False)
            except FileNotFoundError:
                return []
        names = (entry.rpartition("/")[2] for entry in found)
        return sorted(name for name in names if name and not name.startswith("."))

    def sizes_and_times(self, below: str) -> dict[str, tuple[int, float]]:
        """Bytes and time of writing of every file under a sub-folder."""
        with connected(f"{self.url}/{below}") as (filesystem, path):
            return {
                name.removeprefix(f"{path}/"): (details["size"], _written(details))
                for name, details in filesystem.find(path, detail=True).items()
            }

    def walk(
        self,
        skip: Callable[[str], bool] = lambda name: False,
        unlisted: dict[str, OSError] | None = None,
    ) -> Iterator[File]:
        """Every file, through links, except files and folders whose own name is skipped.

        Sub-folders that cannot be listed go into ``unlisted`` by their URL or, without it, raise.
        """
        if not is_remote(self.url):
            yield from self._walk_local("", skip, unlisted, {os.path.realpath(self.url)})
            return
        with connected(self.url) as (filesystem, path):
            for found, details in filesystem.find(path, detail=True).items():
                name = found.removeprefix(f"{path.rstrip('/')}/")
                if not name.endswith("/") and not any(map(skip, name.split("/"))):
                    yield File(self.url, name, _remote_version(details))

    def _walk_local(
        self,
        below: str,
        skip: Callable[[str], bool],
        unlisted: dict[str, OSError] | None,
        above: set[str],
    ) -> Iterator[File]:
        try:
            with os.scandir(f"{self.url}/{below}") as listing:
                entries = [entry for entry in listing if not skip(entry.name)]
        except OSError as error:
            if not below or unlisted is None or is_outage(self.url, error):
                raise
            unlisted[f"{self.url}/{below}"] = error
            return
        for entry in entries:
            try:
                status = entry.stat()
            except OSError:  # such as a broken or looping link; reading it names the cause
                yield File(self.url, below + entry.name, "")
                continue
            if stat.S_ISREG(status.st_mode):
                yield File(self.url, below + entry.name, _local_version(status))
            elif stat.S_ISDIR(status.st_mode):
                real = os.path.realpath(entry)
                if not any(f"{path}/".startswith(f"{real}/") for path in above):
                    inner = f"{below}{entry.name}/"
                    yield from self._walk_local(inner, skip, unlisted, above | {real})


def _local_version(status: os.stat_result) -> str:
    settling = SETTLING_NS if status.st_ctime_ns % 10**7 else COARSE_SETTLING_NS
    return "" if time.time_ns() - status.st_ctime_ns < settling else file_version(status)


def _remote_version(details: dict[str, Any]) -> str:
    return str(details.get("ETag") or details.get("etag") or "")


def _written(details: dict[str, Any]) -> float:
    moment = details.get("mtime") or details.get("LastModified") or details.get("last_modified")
    if isinstance(moment, datetime):
        return moment.timestamp()
    return float(moment or time.time())
