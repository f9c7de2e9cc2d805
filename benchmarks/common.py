"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

HERE = Path(__file__).absolute().parent
HCA = [sys.executable, "-m", "hca_flows"]

sys.path.insert(0, str(HERE.parent / "tests"))  # for its synthetic photos
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@contextmanager
def scratch() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


@contextmanager
def distant_s3(*folders: str) -> Iterator[str]:
    """The URL of a bucket with copies of these folders, on a server that is slow to answer."""
    import s3fs

    from support import free_port, is_listening, wait_until

    port = free_port()
    with subprocess.Popen([sys.executable, HERE / "distant_s3.py", str(port)]) as server:
        try:
            wait_until(lambda: is_listening(port))
            os.environ.update(
                AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
                AWS_ACCESS_KEY_ID="benchmark",
                AWS_SECRET_ACCESS_KEY="benchmark-secret",
                AWS_EC2_METADATA_DISABLED="true",
            )
            files = s3fs.S3FileSystem()
            files.mkdir("bucket")
            for folder in folders:
                files.put(folder, f"bucket/{folder}", recursive=True)
            yield "s3://bucket"
        finally:
            server.kill()


def timed(*command: object, **environment: str) -> tuple[float, str]:
    """A whole process's seconds by the clock, and its standard output."""
    start = time.perf_counter()
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env={**os.environ, **environment}
    )
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr[-3000:]}")
    return time.perf_counter() - start, process.stdout


def best_of(repeats: int, *command: object) -> float:
    return min(timed(*command)[0] for _ in range(repeats))


def hca(*arguments: object, **environment: str) -> tuple[float, dict]:
    seconds, output = timed(*HCA, *arguments, "--json", **environment)
    return seconds, json.loads(output)


def peak_megabytes(*command: object) -> tuple[float, dict[str, list[float]]]:
    """Seconds, and the resident memory over time of each kind of process that the command has."""
    import psutil

    start, samples = time.perf_counter(), {}
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    kinds = {
        "forkserver": "worker",
        "children": "worker",
        "serve_dask": "scheduler",
        "serve_prefect": "server",
    }
    while process.poll() is None:
        now: dict[str, float] = {}
        try:
            for each in [process, *process.children(recursive=True)]:
                line = " ".join(each.cmdline())
                kind = (
                    "client"
                    if each is process
                    else next((v for k, v in kinds.items() if k in line), "other")
                )
                now[kind] = max(now.get(kind, 0), each.memory_info().rss / 1e6)
        except psutil.NoSuchProcess:
            continue
        for kind, size in now.items():
            samples.setdefault(kind, []).append(size)
        time.sleep(0.05 if time.perf_counter() - start < 30 else 1)
    assert process.returncode == 0
    return time.perf_counter() - start, samples


def row(work: str, ours: float, baseline: float, unit: str, ratio: str) -> None:
    print(f"| {work} | {ours:.3g} {unit} | {baseline:.3g} {unit} | {ratio} |", flush=True)


def choose(benchmarks: list, names: list[str]) -> list:
    return [each for each in benchmarks if not names or each.__name__ in names]
