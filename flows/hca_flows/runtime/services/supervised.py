"""Processes that cannot outlive us, however we end.

Run as a script, this file is the guard between us and such a process. Our end, even by kill -9,
closes the guard's standard input; it then kills the process's group and removes its scratch folder.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

# One thread a worker: the workers already fill the cores, and results must not vary with them.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
# glibc would otherwise give each freed tensor or photo back, and fault its pages in again.
KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_MAX_": "0",
}
LONGEST_TMPDIR = 48  # a socket's path may have 107 bytes, and multiprocessing puts one in TMPDIR


def _short_temporary_folder() -> str:
    folders = tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"
    short = (each for each in folders if len(os.fsencode(each)) <= LONGEST_TMPDIR)
    return next((each for each in short if os.access(each, os.W_OK)), folders[0])


class SupervisedProcess:
    """``python -m module ...`` with our import path, and a scratch folder as its ``TMPDIR``."""

    def __init__(
        self,
        module: str,
        *arguments: str,
        environment: Callable[[Path], Mapping[str, str]] = lambda scratch: {},
        **popen: Any,
    ) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="hca-", dir=_short_temporary_folder()))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-P", "-m", module, *arguments]
        variables = {
            **os.environ,
            **ONE_THREAD,
            **KEEP_FREED_MEMORY,
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "TMPDIR": str(self.scratch),
            **environment(self.scratch),
        }
        self.guard = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(self.scratch), *command],
            env=variables,
            stdin=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for us alone
            **{"stdout": self._log, "stderr": self._log, **popen},
        )

    def last_words(self) -> str:
        """The last line that the process wrote."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().rpartition("\n")[2]

    @property
    def is_running(self) -> bool:
        return self.guard.poll() is None

    def dismiss(self) -> None:
        """Have it end, without waiting for that."""
        if self.guard.stdin:
            self.guard.stdin.close()

    def stop(self) -> None:
        self.dismiss()
        if self.guard.wait() < 0:  # the guard itself was killed, so its work falls to us
            _kill_session(self.guard.pid)
            shutil.rmtree(self.scratch, ignore_errors=True)
        if self.guard.stdout:
            self.guard.stdout.close()
        self._log.close()

    def __enter__(self) -> "SupervisedProcess":
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()


def _kill_session(session: int) -> None:
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)


def _guard(scratch: str, command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0, close_fds=False)

    def kill_group(*details: object) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)

    signal.signal(signal.SIGTERM, kill_group)
    threading.Thread(target=lambda: kill_group(os.read(0, 1)), daemon=True).start()
    child.wait()
    kill_group()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _guard(sys.argv[1], sys.argv[2:])
