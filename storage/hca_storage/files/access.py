"""Reaching one file, local or at any fsspec URL: its bytes, its size and its version."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from hca_core.basics.file_versions import file_version
from hca_core.basics.phrases import needs_extra
from hca_storage.errors import InputError
from hca_storage.files.locations import UNASKED, File, Place, is_remote, is_web
from hca_storage.files.names import safe_name
from hca_storage.files.redaction import describe_error, redact

# A file written twice within the file system's clock tick can keep its times, so younger files
# get no version and are hashed again. Some file systems tick only every two seconds.
SETTLING_NS, COARSE_SETTLING_NS = 100_000_000, 2_000_000_000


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
        lacks_s3 = isinstance(error, ImportError) and url.startswith("s3://")
        cause = needs_extra("S3", "s3") if lacks_s3 else error
        raise InputError(redact(f"{url}: {cause}")) from None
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
        return File(folder, name, local_version(status)) if Path(url).is_file() else None
    with connected(url) as (filesystem, path):
        details = filesystem.info(path)
    return File(folder, name, remote_version(details)) if details["type"] == "file" else None


def local_version(status: os.stat_result) -> str:
    settling = SETTLING_NS if status.st_ctime_ns % 10**7 else COARSE_SETTLING_NS
    return "" if time.time_ns() - status.st_ctime_ns < settling else file_version(status)


def remote_version(details: dict[str, Any]) -> str:
    return str(details.get("ETag") or details.get("etag") or "")
