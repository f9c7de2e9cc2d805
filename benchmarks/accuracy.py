"""The tables of docs/results.md. Results stay in the current folder, so a rerun is quick.

python benchmarks/accuracy.py DATA [methods precisions outside_maps]
"""

import csv
import sys
from pathlib import Path

from scipy.stats import spearmanr

import hca_flows
from common import choose

VARIANTS = [("hca-self", quality) for quality in ("best", "balanced", "fast")]
VARIANTS += [(method, "balanced") for method in ("hca-dino", "hca", "bsca", "deep-salience", "sf")]
OUTSIDE = "HS", "RC", "DRFI", "IG", "SR"


def cell(metrics: dict[str, float]) -> str:
    return " / ".join(f"{metrics[name]:.3f}"[1:] for name in ("max_f", "adaptive_f", "mae", "iou"))


def show(summary: hca_flows.Summary) -> None:
    for name, metrics in summary.metrics.items():
        print(f"| {name} | {cell(metrics)} |", flush=True)


def methods(data: Path) -> None:
    photos, masks = sorted((data / "ECSSD/images").iterdir()), data / "ECSSD/ground_truth_mask"
    held_out = [photo for number, photo in enumerate(photos) if number % 5]
    sets = {
        "ECSSD": (data / "ECSSD", None),
        "held-out": (held_out, masks),
        "SED2": (data / "SED2", None),
    }
    for method, quality in VARIANTS:
        cells = []
        for name, (inputs, their_masks) in sets.items():
            out = f"{name}/{method}-{quality}"
            summary = hca_flows.run(
                inputs, out, masks=their_masks, method=method, quality=quality, quiet=True
            )
            cells.append(cell(summary.metrics[method]))
        print(f"| {method} {quality} | {' | '.join(cells)} |", flush=True)
    for method in "hca-self", "hca-dino":
        with Path(f"held-out/{method}-balanced/report/images.csv").open() as file:
            pairs = [(float(row["confidence"]), float(row["iou"])) for row in csv.DictReader(file)]
        print(
            f"Rank correlation of {method}'s confidence with IoU: {spearmanr(pairs).statistic:.2f}"
        )


def precisions(data: Path) -> None:
    vary = {"features.precision": ["float32", "bfloat16", "int8"]}
    for method in "hca-self", "hca-dino":
        show(hca_flows.sweep(data / "ECSSD", vary, method=method, quiet=True))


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
    for benchmark in choose([methods, precisions, outside_maps], sys.argv[2:]):
        benchmark(Path(sys.argv[1]).absolute())
