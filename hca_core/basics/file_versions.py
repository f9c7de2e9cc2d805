"""Noticing that a local file has changed, and hashing it."""

import hashlib
import os
from pathlib import Path

HASH_DIGITS = 32  # 128 bits of SHA-256


def file_version(status: os.stat_result) -> str:
    """Changes when the content does, even if its size and mtime are put back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:HASH_DIGITS]
