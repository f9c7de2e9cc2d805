"""How the client's memory and time grow with a sharded dataset, and what S3 costs.

python benchmarks/shards.py [million planning]
python benchmarks/shards.py on_s3 ECSSD
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from common import HCA, HERE, best_of, choose, distant_s3, hca, row, scratch
from containers import encoded, write_tar
from hca_flows import run
from hca_storage import open_store
from hca_storage.files.hashing import digest
from hca_storage.store.packs import PackWriter
from support import scene

TRIVIAL = "--method", "plugins:Red"
os.environ["PYTHONPATH"] = str(HERE.parent / "tests")


def tiny_photos(first: int, count: int) -> Iterator[tuple[str, bytes]]:
    """Distinct files: a few pictures, each with its own bytes after the end."""
    pictures = [encoded(scene(seed, (8, 8))[0]) for seed in range(16)]
    return ((f"{n:08}.png", pictures[n % 16] + b"%d" % n) for n in range(first, first + count))


def watched(*arguments: object) -> tuple[float, float, float, dict]:
    """Seconds in all and until the first shard, the client's peak in MB, and the summary."""
    start, first, peak = time.perf_counter(), 0.0, 0
    with Path("summary.json").open("w") as output:
        command = [*HCA, *map(str, arguments), "--json", "--quiet"]
        process = subprocess.Popen(command, stdout=output)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(x.split()[1]) for x in status.split("\n") if "VmHWM" in x)])
            if not first and any(Path("out").glob("*.tar")):
                first = time.perf_counter() - start
            time.sleep(0.5 if first else 0.02)
    assert process.returncode == 0
    summary = json.loads(Path("summary.json").read_text())
    return time.perf_counter() - start, first, peak / 1000, summary


def million() -> None:
    for count in 1000, 100_000, 1_000_000:
        with scratch():
            for first in range(0, count, 1000):
                write_tar(f"shards/{first:08}.tar", tiny_photos(first, 1000))
            time.sleep(0.2)
            arguments = "run", "shards", "--out", "out", *TRIVIAL
            seconds, first_shard, peak, summary = watched(*arguments)
            assert summary["stages"]["red"]["computed"] == summary["written"] == count
            assert pq.read_metadata("out/report/images.parquet").num_rows == count
            again = [best_of(1, *HCA, *arguments) for _ in range(2)]
            print(
                f"{count:,} photos: {seconds:.0f} s, the first shard after {first_shard:.1f} s, "
                f"client {peak:.0f} MB; again in {again[0]:.1f} and {again[1]:.1f} s",
                flush=True,
            )


def planning(count: int = 5_000_000, each: int = 10_000) -> None:
    """A dry run over two stages' real packs. Their results are copies, to save making them."""
    with scratch():
        write_tar("one.tar", tiny_photos(count, 1))
        run("one.tar", method="plugins:Red", quiet=True)
        store = open_store()
        steps = store.runs()[0]["steps"]
        results = {step["recipe"]: store.get(f"{count:08}", step["stage"]) for step in steps}
        Path("shards").mkdir()
        for first in range(0, count, each):
            photos = [content for _, content in tiny_photos(first, each)]
            pq.write_table(pa.table({"image": photos}), f"shards/{first:08}.parquet")
            for part in np.split(np.array(list(map(digest, photos))), each // 500):
                for stage_key, result in results.items():
                    writer = PackWriter(store.folder, stage_key)
                    for input_hash in part.tolist():
                        writer.add(input_hash, result)
                    writer.commit()
        seconds, _, peak, summary = watched("run", "shards", "--out", "out", *TRIVIAL, "--dry-run")
        reused = sum(counts["reused"] for counts in summary["stages"].values())
        print(f"Planning {reused:,} stored results: {seconds:.0f} s, client {peak:.0f} MB")


def on_s3(ecssd: Path) -> None:
    """The default method on ten shards. Photos, store and outputs are all local, or all on S3."""
    photos = sorted((ecssd / "images").iterdir())
    with scratch():
        for first in range(0, len(photos), 100):
            members = {path.name: path.read_bytes() for path in photos[first : first + 100]}
            write_tar(f"shards/{first:04}.tar", members)
        with distant_s3("shards") as bucket:
            seconds: dict[str, list[float]] = {".": [], bucket: []}
            for repeat in range(2):
                for place, times in seconds.items():
                    given = "--out", f"{place}/out{repeat}", "--store", f"{place}/store{repeat}"
                    times.append(hca("run", f"{place}/shards", *given)[0])
    local, remote = (len(photos) / min(times) for times in seconds.values())
    row("Shards on S3, against local ones", remote, local, "/s", f"{remote / local:.0%}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["on_s3"]:
        on_s3(Path(sys.argv[2]).absolute())
    else:
        for benchmark in choose([million, planning], sys.argv[1:]):
            benchmark()
