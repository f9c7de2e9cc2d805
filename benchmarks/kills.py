"""Kill runs at random moments, and check that no result is wrong or lost.

    python benchmarks/kills.py PHOTOS [KILLS]

Rounds alternate between child processes and Prefect on Dask. A kill takes the whole run, or one
of its processes, and the same command is started again until the round is complete.
"""

import contextlib
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from common import HCA, hca, scratch
from support import have_ended, maps_in, wait_until

IMAGES = 96


def manifests() -> set[Path]:
    return set(Path(".hca/manifests").glob("*/*.json"))


def strike(process: psutil.Popen, chance: random.Random) -> str | None:
    """Wait for a random moment, most often one in which results are being written, and kill."""
    before = manifests()
    if chance.random() < 0.8:
        wait_until(lambda: manifests() != before or process.poll() is not None, pause=0.005)
    time.sleep(chance.uniform(0, 0.5))
    try:
        family = process.children(recursive=True)
        workers = [
            each
            for each in family
            if each.cmdline()[-2:-1] == ["hca_flows.children"] and "-I" not in each.cmdline()
        ]
        workers += [
            each
            for each in family
            if all("forkserver" in " ".join(p.cmdline()) for p in (each, each.parent()))
        ]
        kinds = ["client", "everything", *(["worker"] if workers else [])]
        if process.poll() is not None:
            return None
    except (psutil.NoSuchProcess, AttributeError):
        return None
    kind = chance.choice(kinds)
    for victim in {"client": [process], "everything": [process, *family], "worker": workers[:1]}[
        kind
    ]:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    if kind != "worker":
        wait_until(lambda: have_ended(family), seconds=5)
    return kind


def main(photos: Path, wanted: int) -> None:
    chance, kills, rounds = random.Random(0), Counter(), 0
    Path("photos").mkdir()
    for photo in sorted(photos.glob("*.jpg"))[:IMAGES]:
        shutil.copy(photo, "photos")
    run = ["run", "photos", "--method", "bsca", "--set", "superpixels.scales=200,300"]
    hca(*run, "--out", "expected", "--store", "undisturbed")
    expected = maps_in("expected")
    while kills.total() < wanted:
        rounds += 1
        arguments = [*run, "--out", "out", "--batch-size", "2" if rounds % 2 else "12"]
        process, limit = None, min(kills.total() + 10, wanted)
        while kills.total() < limit:
            process = process or psutil.Popen(
                [*HCA, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            committed = manifests()
            kind = strike(process, chance)
            assert committed <= manifests(), "a committed result was lost"
            assert maps_in("out").items() <= expected.items(), "a map is wrong"
            if kind is None:
                break
            kills[kind] += 1
            process = process if kind == "worker" else process.wait() and None
        assert process is None or process.wait() == 0
        hca(*arguments)
        assert maps_in("out") == expected
        hca("store", "verify")
        for folder in "out", ".hca":
            shutil.rmtree(folder)
    print(f"{kills.total()} kills {dict(kills)} in {rounds} rounds: no wrong or lost result")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with scratch():
        main(folder, int(sys.argv[2]) if len(sys.argv) > 2 else 100)
