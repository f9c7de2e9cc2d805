"""Folders that a group shares stay shared, whatever each member's umask.

Whoever may write to a folder can already replace what is in it, so passing that right on to its
sub-folders gives nobody more. A sticky folder such as /tmp gives no such right.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

SHARED_WRITING = stat.S_IWGRP | stat.S_IWOTH


def make_folders(path: Path) -> None:
    """Like ``mkdir -p``, with each new folder shared as its parent is."""
    if path.is_dir():
        return
    make_folders(path.parent)
    try:
        path.mkdir()
    except FileExistsError:
        if not path.is_dir():
            raise
    else:
        share(path)


def share(path: Path) -> None:
    """Let all who may write to the parent write to ``path``, if the umask lets them read it."""
    parent, mode = path.parent.stat(), path.stat().st_mode
    readers = (mode & (stat.S_IRGRP | stat.S_IROTH)) >> 1
    writers = 0 if parent.st_mode & stat.S_ISVTX else parent.st_mode & SHARED_WRITING & readers
    if writers & ~mode:
        with suppress(OSError):  # not a member of that group, or a disk without permissions
            if not writers & stat.S_IWOTH:
                os.chown(path, -1, parent.st_gid)
            path.chmod(mode | writers)
