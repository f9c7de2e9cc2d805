"""The tables of docs/results.md. Results stay in the current folder, so a rerun is quick.

python benchmarks/accuracy.py DATA [default ablation methods papers precisions outside_maps]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import hca_flows
from common import HERE, choose, hca
from hca_flows.evaluation.experiments.runner import experiment

OTHER_METHODS = "hca-dino", "hca", "bsca", "deep-salience", "sf"
OUTSIDE = "HS", "RC", "DRFI", "IG", "SR"
TUNED_ON = {  # the photos' and masks' folders, and which photos are the tuning set
    "ECSSD": ("images", "ground_truth_mask", 5),
    "DUTS-TE": ("DUTS-TE-Image", "DUTS-TE-Mask", 10),
}


def cell(metrics: dict[str, float]) -> str:
    names = "max_f", "adaptive_f", "mae", "iou", "boundary_iou"
    return " / ".join(f"{metrics[name]:.3f}"[1:] for name in names)


def show(summary: hca_flows.Summary) -> None:
    for name, metrics in summary.metrics.items():
        print(f"| {name} | {cell(metrics)} |", flush=True)


def datasets(data: Path, names: list[str]) -> Iterator[tuple[str, object, Path | None]]:
    """Each one's name, photos and masks; then the same outside its tuning set, if it has one."""
    for name in names:
        yield name, data / name, None
        if name in TUNED_ON:
            photos, masks, every = TUNED_ON[name]
            numbered = enumerate(sorted((data / name / photos).iterdir()))
            yield f"{name} held out", [p for n, p in numbered if n % every], data / name / masks


def score(data: Path, names: list[str], method: str, quality: str = "balanced") -> None:
    for name, photos, masks in datasets(data, names):
        out = f"{name}/{method}-{quality}"
        summary = hca_flows.run(
            photos, out, masks=masks, method=method, quality=quality, quiet=True
        )
        table = pd.read_parquet(f"{out}/report/images.parquet", columns=["confidence", "iou"])
        rank = table.confidence.astype(float).corr(table.iou, method="spearman")
        figures = f"{cell(summary.metrics[method])} | confidence's rank correlation {rank:.2f}"
        print(f"| {method} {quality} | {name} | {figures} |", flush=True)


def default(data: Path) -> None:
    for quality in "balanced", "best":
        score(data, ["SED2", "ECSSD", "DUTS-TE"], "hca-self", quality)
    score(data, ["SED2", "ECSSD"], "hca-self", "fast")


def ablation(data: Path) -> None:
    for name, (*_, every) in TUNED_ON.items():
        rows, _ = experiment("ablation", data / name, f"{name}/ablation", every=every, quiet=True)
        for row in rows:
            print(f"| {row['variant']} | {name} | {cell(row)} |", flush=True)


def methods(data: Path) -> None:
    for method in OTHER_METHODS:
        score(data, ["SED2", "ECSSD"], method)


def papers(data: Path) -> None:
    for name in "hca-journal", "hca-literal":
        config = HERE.parent / f"flows/examples/{name}.toml"
        summary = hca("run", data / "ECSSD", "--out", name, "--config", config)[1]
        print(f"| {name} | ECSSD | {cell(summary['metrics']['hca'])} |", flush=True)


def precisions(data: Path) -> None:
    vary = {"features.precision": ["float32", "bfloat16", "int8"]}
    photos = sorted((data / "ECSSD/images").iterdir())
    for method, some in ("hca-self", photos[::5]), ("hca-dino", photos):
        show(hca_flows.sweep(some, vary, masks=data / "ECSSD", method=method, quiet=True))


def outside_maps(data: Path) -> None:
    show(
        hca_flows.evaluate(
            sorted((data / "SED2-maps").iterdir()), data / "SED2", "SED2-eval", quiet=True
        )
    )
    folders = [data / "ECSSD-maps" / name for name in OUTSIDE]
    same = {"masks": data / "ECSSD", "common": True, "quiet": True}
    for folder in folders:
        show(hca_flows.refine(data / "ECSSD", folder, f"refined/{folder.name}", **same))
    strong = ["ECSSD/hca-self-balanced", "ECSSD/hca-dino-balanced", "refined/DRFI"]
    mean = {"cca.steps": 0, "cca.rescale": False}
    for maps in folders[:3], strong, [f"refined/{name}" for name in OUTSIDE[:3]]:
        for title, more in ("mean", {"settings": mean}), ("MCA", {"mca": True}), ("CCA", {}):
            print(
                f"| {title} | {cell(hca_flows.fuse(maps, **same, **more).metrics['fuse'])} |", maps
            )
    show(hca_flows.fuse(folders[:3], "fused", images=data / "ECSSD", **same))


if __name__ == "__main__":
    tables = [default, ablation, methods, papers, precisions, outside_maps]
    for benchmark in choose(tables, sys.argv[2:]):
        benchmark(Path(sys.argv[1]).absolute())
