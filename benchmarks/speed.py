"""Each speed target beside its baseline, as the rows of the table in docs/speed.md.

python benchmarks/speed.py DATA [pipeline avx2 two_cores paper start_up evaluation gpu]
"""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import HCA, HERE, best_of, choose, hca, row, scratch, timed
from hca_core.basics.hardware import fit_precisions, gpu_count
from hca_flows.runtime.services.supervised import ONE_THREAD

PLAIN = sys.executable, HERE / "plain.py"
DINO = "--method", "hca-dino"
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
BATCH = 63  # 1,000 images in 16 even batches
os.environ["HF_HUB_OFFLINE"] = "1"  # the baselines should not be charged for the network


def sample(ecssd: Path, count: int) -> str:
    """Evenly spread photos, for baselines that would take many minutes on all."""
    Path(folder := f"sample{count}").mkdir(exist_ok=True)
    for photo in sorted((ecssd / "images").iterdir())[1 :: 1000 // count][:count]:
        shutil.copy(photo, folder)
    return folder


def plain_for_1000(script: str, ecssd: Path, count: int) -> float:
    """Its start-up, plus 1,000 times its time an image on a sample."""
    one, many = (timed(*PLAIN, script, sample(ecssd, n), f"{script}{n}")[0] for n in (1, count))
    return one + 999 * (many - one) / (count - 1)


def steady_rate(out: str, skipped: int) -> float:
    """Images a second between the ends of the first wave of batches and the last."""
    times = sorted(path.stat().st_mtime for path in Path(out).glob("*.png"))
    return (len(times) - skipped) / (times[-1] - times[skipped - 1])


def network_seconds(ecssd: Path, precision: str = "float32", **environment: str) -> float:
    """timm's eager model, on both cores at once as the workers are."""
    command = *PLAIN, "network", ecssd / "images", precision, 50
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(timed, *command, **ONE_THREAD, **environment) for _ in range(2)]
    return sum(float(each.result()[1]) for each in runs) / 2


def pipeline(ecssd: Path) -> None:
    start = time.time()
    first, summary = hca("run", ecssd, "--out", "out", *DINO)
    rate = steady_rate("out", 2 * BATCH)
    first_map = min(path.stat().st_mtime for path in Path("out").glob("*.png")) - start
    plain = plain_for_1000("hca_dino", ecssd, 100)
    row("`hca-dino` on ECSSD, against a plain script", first, plain, "s", f"{plain / first:.1f}×")

    has_bf16 = fit_precisions()[0] == "bfloat16"  # timm has no int8 of its own
    bare, eager = (
        network_seconds(ecssd, "bfloat16" if has_bf16 else "float32"),
        network_seconds(ecssd),
    )
    row("Once under way, against the bare network", rate, 2 / bare, "/s", f"{rate * bare / 2:.0%}")
    times = summary["seconds"]
    rest = sum(seconds for stage, seconds in times.items() if stage not in ("features", "total"))
    row(
        "All but the network, against the float32 network",
        rest,
        eager * 1000,
        "ms",
        f"{rest / eager / 1000:.0%}",
    )
    shipped = times["features"]
    row(
        "The network as shipped, against eager float32",
        shipped,
        eager * 1000,
        "ms",
        f"{eager * 1000 / shipped:.1f}×",
    )

    start = time.time()
    server = (
        float(timed(*PLAIN, "prefect_server", PREFECT_HOME=str(Path("home").absolute()))[1]) - start
    )
    ours = first_map - 2 * BATCH / rate
    row(
        "Start-up, against a temporary Prefect server",
        ours,
        server,
        "s",
        f"{ours / server:.2f}× its time",
    )
    again = hca("run", ecssd, "--out", "out", *DINO, "--set", "sca.steps=10")[0]
    row("A rerun after an SCA setting changes", again, first, "s", f"{first / again:.1f}×")
    default = hca("run", ecssd, "--out", "self", "--store", "self-store")[0]
    row("`hca-self`, against `hca-dino`", default, first, "s", f"{default / first:.2f}× its time")
    files = [path.stat().st_size for path in Path("self-store").rglob("*") if path.is_file()]
    print(f"Its store: {sum(files) / 1e9:.2f} MB an image, in {len(files)} files")


def avx2(ecssd: Path) -> None:
    int8 = "--set", "features.precision=int8"
    summary = hca("run", sample(ecssd, 250), "--out", "out", *DINO, *int8, **ONLY_AVX2)[1]
    ours, eager = summary["seconds"]["features"] * 4, network_seconds(ecssd, **ONLY_AVX2) * 1000
    row(
        "The network with AVX2 only, against eager float32",
        ours,
        eager,
        "ms",
        f"{eager / ours:.2f}×",
    )


def two_cores(ecssd: Path) -> None:
    arguments = "run", sample(ecssd, 500), *DINO
    hca(*arguments, "--out", "two", "--store", "s2", "--workers", 2)
    timed("taskset", "-c", 0, *HCA, *arguments, "--out", "one", "--store", "s1", "--workers", 1)
    two, one = steady_rate("two", 2 * BATCH), steady_rate("one", BATCH)
    row("Two workers on two cores, against one core", two, one, "/s", f"{two / one:.2f}×")


def paper(ecssd: Path) -> None:
    ours = hca("run", ecssd, "--out", "out", "--method", "hca")[0]
    plain = plain_for_1000("hca", ecssd, 20)
    row("`hca` on ECSSD, against a plain script", ours, plain, "s", f"{plain / ours:.1f}×")


def start_up(ecssd: Path) -> None:
    photo = ecssd / "images/0002.jpg"
    ours = min(hca("run", photo, "--out", f"o{n}", "--store", f"s{n}")[0] for n in range(3))
    plain = best_of(3, *PLAIN, "one_pass", photo)
    row(
        "One photo, against loading timm for one pass",
        ours,
        plain,
        "s",
        f"{ours / plain:.2f}× its time",
    )
    ours, plain = best_of(10, *HCA, "--help"), best_of(10, sys.executable, "-c", "import numpy")
    row("`hca --help`, against importing numpy", ours, plain, "s", f"{ours / plain:.2f}× its time")


def evaluation(ecssd: Path) -> None:
    hca("run", ecssd, "--out", "maps", "--method", "bsca", "--store", "other")
    masks = ecssd / "ground_truth_mask"
    plain, output = timed(*PLAIN, "py_sod_metrics", "maps", masks)
    for store, extra, title in ("a", (), "`hca eval`"), ("b", ("--out", "out"), "With the report"):
        ours, summary = hca("eval", "--maps", "maps", "--masks", masks, "--store", store, *extra)
        assert all(
            abs(summary["metrics"]["maps"][k] - v) < 1e-4 for k, v in json.loads(output).items()
        )
        row(f"{title}, against PySODMetrics", ours, plain, "s", f"{plain / ours:.1f}×")


def gpu(ecssd: Path) -> None:
    command = sys.executable, HERE / "gpu.py", ecssd / "images", "hca-dino"
    print(timed(*command)[1] if gpu_count() else "This machine has no GPU to measure.")


if __name__ == "__main__":
    data = Path(sys.argv[1]).absolute() / "ECSSD"
    with scratch():  # download the weights and compile the kernels
        for method in "hca-dino", "hca-self", "hca", "bsca":
            photo = data / "images/0001.jpg"
            masks = "--masks", data / "ground_truth_mask"
            hca("run", photo, *masks, "--out", method, "--method", method, HF_HUB_OFFLINE="0")
    for benchmark in choose(
        [pipeline, avx2, two_cores, paper, start_up, evaluation, gpu], sys.argv[2:]
    ):
        with scratch():
            benchmark(data)
