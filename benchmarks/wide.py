"""Every command on few and many, small and large, local and remote photos.

python benchmarks/wide.py DATA [CASE ...]
"""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np

from common import HERE, distant_s3, hca, scratch, timed

# How many photos, their longer side, and whether photos, store and output are on S3.
CASES = {
    "10": (10, 400, False),
    "1000": (1000, 400, False),
    "thumbnails": (3000, 96, False),
    "12MP": (30, 4000, False),
    "S3": (1000, 400, True),
}
COMMANDS = {
    "`run`": "run {0}/data --out {0}/maps",
    "`run`, nothing to do": "run {0}/data --out {0}/maps",
    "All six exports": "run {0}/data --out {0}/maps --export binary,cutout,overlay,boxes,coco,crop",
    "`refine`": "refine {0}/data --maps {0}/A --out {0}/refined",
    "`fuse` of two": "fuse --maps {0}/A --maps {0}/B --out {0}/fused",
    "`eval` of two": "eval --maps {0}/A --maps {0}/B --masks {0}/data",
    "Its report": "eval --maps {0}/A --maps {0}/B --masks {0}/data --out {0}/scores",
    "`deep-salience`": "run {0}/data --out {0}/deep --method deep-salience",
    "`sweep` of one more value": "sweep {0}/data --vary cca.steps=1,3 --out {0}/swept",
    "`compare` of two": "compare --maps {0}/A --maps {0}/B --out {0}/compared",
    "`run` on a shard": "run {0}/shards --out {0}/sharded",
    "`run` on a zip": "run {0}/photos.zip --out {0}/zipped",
    "A small model": "run {0}/data --out {0}/model --method tiny_networks:untrained",
    "`nightly --once`": "nightly nightly.toml --once",
    "`fit` on up to 100, for 100 steps": "fit {0}/data --out {0}/p --limit 100 --set fit.steps=100",
    "`store status`": "store status",
    "`store verify`": "store verify",
    "`store gc`": "store gc --older-than 0s",
}
API = {
    "`hca_flows.run`, nothing to do": "import hca_flows; hca_flows.run('{0}/data', '{0}/maps')",
    "`predict` of ten": "from hca_core import predict; from hca_storage import read_image\n"
    "predict(read_image(f'{0}/data/images/{{n:05}}.jpg') for n in range(10))",
    "The mean of `dataset('features')`": "from hca_storage import open_store\n"
    "open_store().dataset('features').tokens.mean().compute()",
}
NIGHTLY = "out = '{0}/nights'\n[datasets.d]\nimages = '{0}/data'\n[methods.hca-self]"


def make_files(ecssd: Path, count: int, side: int) -> None:
    """ECSSD's photos at a size, each with grain of its own, and two blurred masks as maps."""
    photos, random = sorted((ecssd / "images").iterdir()), np.random.default_rng(0)
    for number in range(count):
        path = photos[number % len(photos)]
        photo, mask = cv2.imread(path), cv2.imread(f"{ecssd}/ground_truth_mask/{path.stem}.png", 0)
        size = np.rint(np.array(mask.shape[::-1]) * side / max(mask.shape)).astype(int)
        maps = [cv2.GaussianBlur(mask, None, random.uniform(5, 25)) for _ in "AB"]
        grain = random.integers(0, 8, (*size[::-1], 3), dtype=np.uint8)
        files = {
            "data/images/{}.jpg": cv2.add(cv2.resize(photo, size), grain),
            "data/masks/{}.png": cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST),
            "A/{}.png": cv2.resize(maps[0], size),
            "B/{}.png": cv2.resize(maps[1], size),
        }
        for pattern, array in files.items():
            Path(pattern).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(pattern.format(f"{number:05}"), array)
    time.sleep(2.1)  # younger files are hashed on every run


def survey(place: str) -> Iterator[tuple[str, float, dict[str, float]]]:
    """Each command's time, and the workers' by stage. One store serves them all, in this order."""
    store = {"HCA_STORE": f"{place}/store", "PYTHONPATH": str(HERE.parent / "tests")}
    Path("nightly.toml").write_text(NIGHTLY.format(place))
    for title, command in COMMANDS.items():
        seconds, summary = hca(*command.format(place).split(), **store)
        yield title, seconds, summary.get("seconds", {})
        if title == "`run`, nothing to do":
            for name, code in API.items():
                yield name, timed(sys.executable, "-c", code.format(place), **store)[0], {}


if __name__ == "__main__":
    ecssd, table = Path(sys.argv[1]).absolute() / "ECSSD", {}
    for case in (cases := sys.argv[2:] or list(CASES)):
        count, side, is_remote = CASES[case]
        with scratch():
            make_files(ecssd, count, side)
            Path("shards").mkdir()
            for name, kind in ("shards/photos", "tar"), ("photos", "zip"):
                shutil.make_archive(name, kind, "data/images")
            uploads = "data", "A", "B", "shards", "photos.zip"
            with distant_s3(*uploads) if is_remote else nullcontext(".") as place:
                for title, seconds, stages in survey(place):
                    table.setdefault(title, []).append(f"{seconds:.1f}")
                    slowest = sorted(stages.items(), key=lambda pair: -pair[1])[:7]
                    print(f"{case}: {title} {seconds:.1f} s", slowest, file=sys.stderr)
    for title, cells in {"Seconds": cases, **table}.items():
        print(f"| {title} | {' | '.join(cells)} |")
