"""How planning, memory and the report grow with the dataset and the photo.

python benchmarks/scale.py [nothing_to_do planning large_photos]
"""

import io
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from common import HCA, HERE, best_of, choose, hca, peak_megabytes, row, scratch, timed
from hca_core.methods import configure
from hca_core.metrics.scores import scores
from hca_core.postprocess.objects import measures
from hca_flows import run
from hca_flows.options import Options
from hca_flows.plan.job import Job
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.run import Run
from hca_storage.datasets.finding import find_photos
from hca_storage.store.packs import PackWriter
from support import load, scene

STAGES = ["features", "prior", "superpixels200", "superpixels300", "superpixels600"]
STAGES += ["sca200", "sca300", "sca600", "cca", "finish", "scores"]


def small_files(count: int, masks: bool = True, first: int = 0) -> None:
    """Distinct 24 × 32 photos: a few pictures, each file with its own bytes after the end."""
    pictures = []
    for seed in range(16):
        pair = io.BytesIO(), io.BytesIO()
        for array, buffer, kind in zip(scene(seed, (24, 32)), pair, ("JPEG", "PNG"), strict=True):
            Image.fromarray(array).save(buffer, kind)
        pictures.append([buffer.getvalue() for buffer in pair])
    for folder in "images", "masks":
        Path("data", folder).mkdir(parents=True, exist_ok=True)
    for number in range(first, count):
        photo, mask = pictures[number % 16]
        Path(f"data/images/{number:07}.jpg").write_bytes(photo + str(number).encode())
        if masks:
            Path(f"data/masks/{number:07}.png").write_bytes(mask)
    time.sleep(0.2)  # younger files are hashed on every run


def fill_store() -> None:
    """Real packs and manifests for hca-dino's stages, with tiny synthetic results."""
    method = configure("hca-dino")
    job = Job("run", find_photos(["data"]), {"hca-dino": method.graph()})
    job.rating = method.confidence()
    options = Options(batch_size=64)
    job.measures = measures(saliency=job.maps["hca-dino"], assessed=method.assessment())
    with Errands(options) as errands:
        started = Run(job, errands).loose
    mask = scene(0, (24, 32))[1]
    results = {
        "confidence": np.array(0.5),
        "measures": measures.function(mask * np.uint8(255)),
        "finish": mask * np.uint8(255),
        "scores": scores.function(mask * np.uint8(255), mask),
    }
    # Without masks, only those that plans read.
    wanted = None if job.scores else ("sca", "confidence", "finish", "measures")
    for step, todo in started.first_plan.todo.items():
        if wanted is None or step.name in wanted:
            input_hashes = started.state.keyed.input_hashes(step)[todo].astype(str).tolist()
            for start in range(0, len(input_hashes), options.batch_size):
                writer = PackWriter(errands.store, step.stage_key)
                for input_hash in input_hashes[start : start + options.batch_size]:
                    writer.add(input_hash, results.get(step.name, np.zeros((2, 2), np.uint8)))
                writer.commit()


def nothing_to_do() -> None:
    for count in 1000, 20_000:
        with scratch():
            small_files(count)
            fill_store()
            arguments = "run", "data", "--out", "out", "--method", "hca-dino"
            hca(*arguments)
            time.sleep(2.1)
            assert not any(each["computed"] for each in hca(*arguments)[1]["stages"].values())
            ours = best_of(2, *HCA, *arguments)
            size = Path("out/report.html").stat().st_size / 1e6
            print(f"The report of {count} images: {size:.1f} MB")
            for stage in STAGES:
                Path("work", stage).mkdir(parents=True)
                for number in range(count):
                    Path("work", stage, f"{number:07}").touch()
            snakemake = shutil.which("snakemake") or Path(sys.executable).with_name("snakemake")
            theirs = timed(snakemake, "-s", HERE / "Snakefile", "-c2")[0]
            assert Path("work/scores/0000000").stat().st_mtime < time.time() - theirs
            row(
                f"Nothing to do, {count} images, against Snakemake",
                ours,
                theirs,
                "s",
                f"{theirs / ours:.0f}×",
            )


def planning() -> None:
    """A dry run after a CCA setting changes: it lists, looks up three scales, and explains."""
    with scratch():
        made = 0
        for count in 10_000, 100_000, 1_000_000:
            small_files(count, masks=False, first=made)
            made = count
            fill_store()
            assert run("data", method="hca-dino", quiet=True).stages["finish"]["reused"] == count
            changed = "--method", "hca-dino", "--set", "cca.steps=5", "--dry-run"
            before = sum(os.times()[2:4])
            _, memory = peak_megabytes(*HCA, "run", "data", "--out", "out", *changed)
            cost = f"{sum(os.times()[2:4]) - before:.1f} CPU s, {max(memory['client']):.0f} MB"
            print(f"Planning {count} images: {cost}", flush=True)


def large_photos() -> None:
    import skimage.data

    photo = Image.fromarray(skimage.data.coffee())
    with scratch():
        photo.save("small.png")
        hca("run", "small.png", "--out", "small")
        small = load("small/small.png") > 127
        for megapixels, copies in (12, 1), (120, 1), (12, 32):
            Path(folder := f"{megapixels}x{copies}").mkdir()
            width = round((megapixels * 1e6 * 1.5) ** 0.5)
            photo.resize((width, width * 2 // 3), Image.Resampling.BICUBIC).save(
                "large.jpg", quality=92
            )
            for number in range(copies):
                Path(folder, f"{number}.jpg").write_bytes(
                    Path("large.jpg").read_bytes() + bytes([number, copies])
                )
            seconds, memory = peak_megabytes(*HCA, "run", folder, "--out", f"out{folder}")
            large = (
                np.array(Image.open(f"out{folder}/0.png").resize(photo.size, Image.Resampling.BOX))
                > 127
            )
            overlap = (large & small).sum() / (large | small).sum()
            cost = f"{seconds:.1f} s, {max(memory['worker']):.0f} MB a worker"
            print(
                f"{copies} × {megapixels} MP: {cost}, IoU {overlap:.3f} with the small copy's map"
            )


if __name__ == "__main__":
    for benchmark in choose([nothing_to_do, planning, large_photos], sys.argv[1:]):
        benchmark()
