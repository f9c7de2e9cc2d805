"""Small photos with known objects, and ways to run and watch the command."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

HCA = [sys.executable, "-m", "hca_flows"]
TESTS = str(Path(__file__).parent)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def scene(seed, shape=(72, 96)):
    """A bright disc on a dull, grainy ground, and its mask."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    row, column = np.array(shape) * random.uniform(0.4, 0.6, 2)
    mask = np.hypot(rows - row, columns - column) < min(shape) * random.uniform(0.18, 0.26)
    ground, disc = random.uniform(50, 90, 3), random.permutation([235, 150, 30])
    photo = np.where(mask[..., None], disc, ground) + random.normal(0, 4, (*shape, 3))
    return photo.clip(0, 255).astype(np.uint8), mask


def pair(gap):
    """Two shaded balls with ``gap`` pixels between them, and the mask of each."""
    rows, columns = np.indices((240, 360))
    photo, masks = np.random.default_rng(0).normal([70, 90, 75], 4, (240, 360, 3)), []
    for centre, colour in (105, [235, 60, 40]), (205 + gap, [60, 130, 245]):
        masks.append(mask := np.hypot(rows - 120, columns - centre) < 50)
        light = 1.05 - np.hypot(rows - 100, columns - centre + 18) / 150
        photo[mask] = light[mask, None] * colour
    return photo.clip(0, 255).astype(np.uint8), *masks


def save(path, array, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array * np.uint8(255) if array.dtype == bool else array).save(path, **options)


def make_dataset(root, count, first=0, shape=(72, 96)):
    for number in range(first, first + count):
        photo, mask = scene(number, shape)
        save(Path(root, "images", f"{number:04}.jpg"), photo, quality=95)
        save(Path(root, "masks", f"{number:04}.png"), mask)
    return Path(root)


def load(path):
    with Image.open(path) as image:
        return np.array(image)


def maps_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.png")}


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def computed(summary):
    """The stages that did any work, with their counts."""
    stages = summary["stages"] if isinstance(summary, dict) else summary.stages
    return {stage: counts["computed"] for stage, counts in stages.items() if counts["computed"]}


def hca(*arguments, status=0, tracebacks=0, prefix=(), **environment):
    process = subprocess.run(
        [*prefix, *HCA, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=400,
        env={**os.environ, "PYTHONPATH": TESTS, **environment},
    )
    assert process.returncode == status, process.stderr
    assert process.stderr.count("Traceback") == tracebacks, process.stderr
    return process


def hca_json(*arguments, **keywords):
    return json.loads(hca(*arguments, "--json", **keywords).stdout)


def start_hca(*arguments, **environment):
    return psutil.Popen(
        [*HCA, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "PYTHONPATH": TESTS, **environment},
    )


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return answer


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def running(family, module):
    """The processes of ``family`` that run one of our modules, without their guards."""
    lines = {}
    for each in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            lines[each] = each.cmdline()
    return [each for each, line in lines.items() if module in line and "-I" not in line]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def require(condition, reason):
    """Skip on a machine that lacks something, but never in CI."""
    if not condition:
        (pytest.fail if os.environ.get("HCA_REQUIRE_ALL") else pytest.skip)(reason)


def program(name, path=None):
    found = shutil.which(name, path=path)
    require(found, f"needs {name}")
    return found
