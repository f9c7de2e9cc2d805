"""A method's stages on a GPU and all cores, from JPEG bytes to maps, with no store or scheduler.

python benchmarks/gpu.py PHOTOS METHOD [KEY=VALUE ...]

Each core has a process, which takes 64 photos at a time through the graph.
"""

import os
import sys
import time
from multiprocessing import get_context
from pathlib import Path

from hca_core.basics.hardware import fit_precisions, resolve_device
from hca_core.methods import configure
from hca_core.stage import IMAGE, stepwise
from hca_flows.cli.assignments import parse_assignment
from hca_flows.runtime.services.supervised import ONE_THREAD
from hca_storage.images.photos import decode_photo

BATCH = 64
folder, method, *assignments = sys.argv[1:]
graph = configure(method, dict(map(parse_assignment, assignments))).graph()


def count_maps(contents: list[bytes]) -> int:
    photos = [{IMAGE: decode_photo(content)} for content in contents]
    return len(dict(stepwise([graph], photos, "auto"))[graph])


def warm_up(contents: list[bytes], everyone) -> None:
    count_maps(contents)
    everyone.wait()


if __name__ == "__main__":
    os.environ.update(ONE_THREAD)
    context, cores = get_context("spawn"), len(os.sched_getaffinity(0))
    files = [path.read_bytes() for path in sorted(Path(folder).glob("*.jpg"))]
    batches = [
        [files[(n * BATCH + i) % len(files)] for i in range(BATCH)] for n in range(4 * cores)
    ]
    everyone = context.Barrier(cores + 1)
    with context.Pool(cores, warm_up, (batches[0], everyone)) as pool:
        everyone.wait(timeout=300)
        start = time.perf_counter()
        rate = sum(pool.map(count_maps, batches, chunksize=1)) / (time.perf_counter() - start)
    place = f"{resolve_device('auto')} in {fit_precisions()[0]}, with {cores} cores"
    print(f"{method} on {place}: {rate:.1f} images/s")
