"""The cores and memory that this process may use, in a container or a queue's job too.

Dask's own figures miss a limit that is set on a parent cgroup, as SLURM and systemd set theirs.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

WORKER_BYTES = 1200 << 20  # the default method's peak, on 12-megapixel photos
CLIENT_BYTES = 800 << 20  # with the Prefect server and the Dask scheduler
WAITING_SHARE = 0.2
SMALL_JOB = 256  # images, or one batch of a size that the user gave: not worth starting servers for
WORKER_MS = 2000  # nor is less work than this worth another process


def affordable_workers(root: Path = Path("/"), waiting: bool = False) -> int:
    """One for each core, or fewer if the memory would not hold them.

    If they are often ``waiting`` for a distant store, a few more keep the cores busy.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    memory = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups(root):
        for files in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            if limit := _numbers(group, files):
                cores.append(math.ceil(limit[0] / limit[1]))
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            memory += _numbers(group, [name])
    useful = math.ceil(min(cores) * (1 + WAITING_SHARE * waiting))
    return max(1, min(useful, (min(memory) - CLIENT_BYTES) // WORKER_BYTES))


def _cgroups(root: Path) -> Iterator[Path]:
    """The folder of each cgroup that we are in, and of all above it, in versions 1 and 2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _numbers(group: Path, files: list[str]) -> list[int]:
    """None if there is no such limit, which the files spell as ``max`` or -1."""
    try:
        numbers = [int(word) for name in files for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if min(numbers, default=0) > 0 else []
