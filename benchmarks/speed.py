"""Each speed target beside its baseline, as the rows of the table in docs/speed.md.

python benchmarks/speed.py DATA [--avx2] [default start_up large_photos paper sam evaluation gpu]

With --avx2, every library is held to AVX2 and networks run in int8, as on an older CPU.
Version 0.2.0 is taken from this repository's history.
"""

import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import HCA, HERE, best_of, choose, hca, row, scratch, timed
from hca_core.basics.hardware import gpu_count
from wide import make_files

PLAIN = sys.executable, HERE / "plain.py"
RELEASED = "fa0972b"  # 0.2.0
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}
IS_AVX2 = "--avx2" in sys.argv
INT8 = ("--set", "features.precision=int8") * IS_AVX2
OLD: dict[str, str] = {}  # the environment in which hca is 0.2.0


def unpack_released(folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASED])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    OLD["PYTHONPATH"] = os.pathsep.join(str(folder / each) for each in ("", "storage", "flows"))


def fresh_run(photos: object, *more: object, **environment: str) -> tuple[float, dict, list[float]]:
    """From an empty store: its seconds, its summary, and the seconds at which each map appeared."""
    for folder in "out", "store":
        shutil.rmtree(folder, ignore_errors=True)
    start = time.time()
    seconds, summary = hca(
        "run", photos, "--out", "out", "--store", "store", *INT8, *more, **environment
    )
    return (
        seconds,
        summary,
        sorted(path.stat().st_mtime - start for path in Path("out").glob("*.png")),
    )


def in_turns(*runs: Callable[[], tuple], rounds: int = 2) -> list[tuple]:
    """The quickest of each. They take turns, since a machine's speed drifts."""
    results = [[run() for run in runs] for _ in range(rounds)]
    return [min(each, key=lambda result: result[0]) for each in zip(*results, strict=True)]


def faster(work: str, ours: float, baseline: float, unit: str = "s") -> None:
    row(work, ours, baseline, unit, f"{baseline / ours:.2f}×")


def sample(ecssd: Path, count: int) -> str:
    """Evenly spread photos."""
    Path(folder := f"sample{count}").mkdir(exist_ok=True)
    for photo in sorted((ecssd / "images").iterdir())[1 :: 1000 // count][:count]:
        shutil.copy(photo, folder)
    return folder


def plain_for_1000(script: str, ecssd: Path, count: int) -> float:
    """Its start-up, plus 1,000 times its time an image on a sample."""
    one, many = (timed(*PLAIN, script, sample(ecssd, n), f"{script}{n}")[0] for n in (1, count))
    return one + 999 * (many - one) / (count - 1)


def default(ecssd: Path) -> None:
    photos = ecssd / "images"
    (old, old_summary, _), (fast, *_), (new, summary, maps) = in_turns(
        partial(fresh_run, photos, **OLD),
        partial(fresh_run, photos, "--quality", "fast"),
        partial(fresh_run, photos),
    )
    files = [path.stat().st_size for path in Path("store").rglob("*") if path.is_file()]
    print(f"{sum(files) / 1e9:.2f} MB an image in {len(files)} files; {summary['seconds']}")
    again = hca("run", photos, "--out", "out", "--store", "store", *INT8, "--set", "sca.steps=6")[0]
    faster("The default, against 0.2.0's", new, old)
    faster("`--quality fast`, against 0.2.0's default", fast, old)
    automata = (
        sum(each["seconds"][s] for s in ("superpixels", "sca", "cca"))
        for each in (summary, old_summary)
    )
    faster("Superpixels, SCA and CCA for one photo, against 0.2.0's", *automata, unit="ms")
    faster("A rerun after an SCA setting changes, against the first run", again, new)
    one = min(fresh_run(ecssd / "images/0002.jpg")[0] for _ in range(3))
    row(
        "The first map, against a whole run on one photo",
        maps[0],
        one,
        "s",
        f"{maps[0] / one:.2f}× its time",
    )


def start_up(ecssd: Path) -> None:
    runs = (partial(fresh_run, sample(ecssd, count)) for count in (50, 200, 250))
    few, seconds, many = (result[0] for result in in_turns(*runs, rounds=3))
    rate, steady = 200 / seconds, 200 / (many - few)  # start-up cancels out of the second
    row("200 photos, against the rate once under way", rate, steady, "/s", f"{rate / steady:.0%}")
    photo = ecssd / "images/0002.jpg"
    ours = min(fresh_run(photo)[0] for _ in range(3))
    faster(
        "One photo, against loading timm for one pass", ours, best_of(3, *PLAIN, "one_pass", photo)
    )
    helping = best_of(10, *HCA, "--help"), best_of(10, sys.executable, "-c", "import numpy")
    faster("`hca --help`, against importing numpy", *helping)


def large_photos(ecssd: Path) -> None:
    make_files(ecssd, 96, 4000)
    old, new = (fresh_run("data/images", "--export", "cutout", **each)[0] for each in (OLD, {}))
    faster("96 photos of 12 megapixels with cut-outs, against 0.2.0", new, old)


def paper(ecssd: Path) -> None:
    ours, summary, _ = fresh_run(ecssd, "--method", "hca")
    print(summary["metrics"])
    faster(
        "`hca`, against a plain script with the paper's input",
        ours,
        plain_for_1000("hca", ecssd, 10),
    )


def sam(ecssd: Path) -> None:
    """Each photo has one box. Both are timed on a sample, and scaled to 1,000 photos."""
    photos, int8 = sample(ecssd, 100), ("--set", "sam.precision=int8") * IS_AVX2
    rows = (f"{path.name},40,30,200,150\n" for path in Path(photos).iterdir())
    Path("boxes.csv").write_text("image,x,y,width,height\n" + "".join(rows))
    given = "--method", "hca-sam", "--prompts", "boxes.csv", *int8
    two, many = (fresh_run(photos, *given, "--limit", n)[0] for n in (2, 100))
    ours = two + 998 * (many - two) / 98
    faster("`hca-sam`, against transformers' `Sam2Model`", ours, plain_for_1000("sam", ecssd, 8))


def evaluation(ecssd: Path) -> None:
    hca("run", ecssd, "--out", "maps", "--method", "bsca", "--store", "other")
    masks = ecssd / "ground_truth_mask"
    scoring, numbers = ("eval", "--maps", "maps", "--masks", masks), itertools.count()
    (plain, output), (ours, summary) = in_turns(
        partial(timed, *PLAIN, "py_sod_metrics", "maps", masks),
        lambda: hca(*scoring, "--out", next(numbers), "--store", next(numbers)),
        rounds=3,
    )
    assert all(abs(summary["metrics"]["maps"][k] - v) < 1e-4 for k, v in json.loads(output).items())
    faster("`hca eval --out`, against PySODMetrics", ours, plain)


def gpu(ecssd: Path) -> None:
    command = sys.executable, HERE / "gpu.py", ecssd / "images", "hca-self"
    print(timed(*command)[1] if gpu_count() else "This machine has no GPU to measure.")


if __name__ == "__main__":
    root, *names = (each for each in sys.argv[1:] if each != "--avx2")
    data = Path(root).absolute() / "ECSSD"
    os.environ.update(ONLY_AVX2 if IS_AVX2 else {})
    with scratch():
        unpack_released(Path("released").absolute())
        # Download the weights and compile the kernels.
        warming = (
            data / "images/0001.jpg",
            "--masks",
            data / "ground_truth_mask",
            "--export",
            "cutout",
        )
        fresh_run(*warming, **OLD)
        for method in "hca-sam", "hca":
            fresh_run(*warming, "--method", method)
        for benchmark in choose(
            [default, start_up, large_photos, paper, sam, evaluation, gpu], names
        ):
            with scratch():
                benchmark(data)
