"""A folder, local or at any fsspec URL: listing it, and writing each file whole."""

import contextlib
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock
from fsspec import AbstractFileSystem

from hca_storage.errors import InputError
from hca_storage.files.access import connected, is_outage, local_version, read_bytes, remote_version
from hca_storage.files.locations import File, Location, is_remote, to_url
from hca_storage.files.permissions import make_folders, share
from hca_storage.files.redaction import redact

PARTIAL = ".partial"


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
                    yield File(self.url, name, remote_version(details))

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
                yield File(self.url, below + entry.name, local_version(status))
            elif stat.S_ISDIR(status.st_mode):
                real = os.path.realpath(entry)
                if not any(f"{path}/".startswith(f"{real}/") for path in above):
                    inner = f"{below}{entry.name}/"
                    yield from self._walk_local(inner, skip, unlisted, above | {real})


def _written(details: dict[str, Any]) -> float:
    moment = details.get("mtime") or details.get("LastModified") or details.get("last_modified")
    if isinstance(moment, datetime):
        return moment.timestamp()
    return float(moment or time.time())
