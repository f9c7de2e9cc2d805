"""The tables of docs/results.md. Results stay in the current folder, so a rerun is quick.

python benchmarks/accuracy.py DATA [default sam prompts textures ablation methods papers ...]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import skimage.data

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


def held_out(data: Path, name: str) -> tuple[list[Path], Path]:
    """The photos and the masks' folder. Of DUTS-TE, a fixed sample of 1,000 outside its tenth."""
    photos, masks, every = TUNED_ON[name]
    paths = sorted((data / name / photos).iterdir())
    kept = (
        paths[2::5][:1000] if name == "DUTS-TE" else [p for n, p in enumerate(paths) if n % every]
    )
    return kept, data / name / masks


def score(data: Path, names: list[str], method: str, quality: str = "balanced", **more) -> None:
    """A name that ends in a star stands for that dataset's held-out photos."""
    for name in names:
        photos, masks = held_out(data, name[:-1]) if name.endswith("*") else (data / name, None)
        out = f"{name.replace('*', '-held-out')}/{method}-{quality}{'-'.join(more)}"
        summary = hca_flows.run(
            photos, out, masks=masks, method=method, quality=quality, quiet=True, **more
        )
        table = pd.read_parquet(
            f"{out}/report/images.parquet", columns=["confidence", "iou"]
        ).astype(float)
        rank = table.confidence.corr(table.iou, method="spearman")
        figures = f"{cell(summary.metrics[method])} | rank {rank:.3f} | {summary.no_subject} empty"
        print(f"| {method} {quality} | {name} | {figures} |", flush=True)
        if name.endswith("*") and quality == "balanced" and method.startswith("hca-"):
            bands = table.groupby(
                pd.cut(table.confidence, [-1, 0.6, 0.7, 0.8, 0.9, 1]), observed=True
            )
            print(
                bands.agg(
                    n=("iou", "size"),
                    confidence=("confidence", "mean"),
                    iou=("iou", "mean"),
                    poor=("iou", lambda ious: (ious < 0.5).mean()),
                ).round(2)
            )


def default(data: Path) -> None:
    score(data, ["SED2", "ECSSD", "ECSSD*", "DUTS-TE", "DUTS-TE*"], "hca-self")
    for quality in "fast", "best":
        score(data, ["SED2", "ECSSD*", "DUTS-TE*"], "hca-self", quality)


def sam(data: Path) -> None:
    score(data, ["SED2", "ECSSD*", "DUTS-TE*"], "hca-sam")


def prompts(data: Path) -> None:
    """The box around each mask, as a user would draw it."""
    photos, masks = held_out(data, "DUTS-TE")
    boxes = (cv2.boundingRect(cv2.imread(f"{masks}/{path.stem}.png", 0) // 129) for path in photos)
    table = pd.DataFrame(boxes, [path.name for path in photos], ["x", "y", "width", "height"])
    table.to_csv("boxes.csv", index_label="image")
    score(data, ["DUTS-TE*"], "hca-sam", prompts="boxes.csv")


def plain_pictures() -> Iterator[np.ndarray]:
    """100 that no setting was chosen on: parts of walls, grass, gravel and pages, and skies."""
    random = np.random.default_rng(0)
    for name in ["brick", "grass", "gravel", "page", "text"] * 16:
        whole = getattr(skimage.data, name)()
        rows, columns = (np.array(whole.shape) * random.uniform(0.5, 1, 2)).astype(int)
        top, left = random.integers(np.subtract(whole.shape, [rows, columns]) + 1)
        yield whole[top : top + rows, left : left + columns, None] * random.uniform(0.6, 1, 3)
    for _ in range(20):
        sky = np.linspace(random.uniform([150, 70, 20], [230, 140, 90]), [240, 215, 190], 300)
        haze = cv2.resize(random.normal(0, 5, (5, 7)), (400, 300), interpolation=cv2.INTER_CUBIC)
        yield sky[:, None] + haze[..., None] + random.normal(0, 1.5, (300, 400, 3))


def textures(data: Path) -> None:
    Path("plain").mkdir(exist_ok=True)
    for number, picture in enumerate(plain_pictures()):
        cv2.imwrite(f"plain/{number:03}.jpg", picture.clip(0, 255).astype(np.uint8))
    for method in "hca-self", "hca-dino":
        for folder in data / "textures", "plain":
            summary = hca_flows.run(folder, method=method, quiet=True)
            print(f"| {method} | {folder} | {summary.no_subject} of {summary.images} empty |")


def ablation(data: Path) -> None:
    for name, (*_, every) in TUNED_ON.items():
        rows, _ = experiment("ablation", data / name, f"{name}/ablation", every=every, quiet=True)
        for row in rows:
            print(f"| {row['variant']} | {name} | {cell(row)} |", flush=True)


def methods(data: Path) -> None:
    for method in OTHER_METHODS:
        score(data, ["SED2", "ECSSD", "ECSSD*", *["DUTS-TE*"] * (method == "hca-dino")], method)


def papers(data: Path) -> None:
    for name in "hca-journal", "hca-literal":
        config = HERE.parent / f"flows/examples/{name}.toml"
        summary = hca("run", data / "ECSSD", "--out", name, "--config", config)[1]
        print(f"| {name} | ECSSD | {cell(summary['metrics']['hca'])} |", flush=True)


def precisions(data: Path) -> None:
    vary = {"features.precision": ["float32", "bfloat16", "int8", "int8-bfloat16"]}
    photos = sorted((data / "ECSSD/images").iterdir())
    for method in "hca-self", "hca-dino":
        show(hca_flows.sweep(photos[::5], vary, masks=data / "ECSSD", method=method, quiet=True))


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
    tables = [default, sam, prompts, textures, ablation, methods, papers, precisions, outside_maps]
    for benchmark in choose(tables, sys.argv[2:]):
        benchmark(Path(sys.argv[1]).absolute())
