"""Kill runs, their servers, gc and a served schedule at random moments, and check the outcome.

    python benchmarks/kills.py PHOTOS [KILLS]

No result may be wrong or lost, no process may hang or stay behind, and no night may end in silence.
"""

import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import psutil

from common import HCA, hca, scratch  # isort: skip

from containers import members_of, write_tar
from nights import ONCE, served, verdicts, write_config
from servers import http_server
from support import TESTS, computed, have_ended, make_dataset, maps_in, running, wait_until

IMAGES = 96
HUNG_SECONDS = 90
RUN = ["run", "photos", "--method", "bsca", "--set", "superpixels.scales=200,300"]
SERVERS = {
    "Prefect server": "hca_flows.runtime.services.serve_prefect",
    "Dask scheduler": "hca_flows.runtime.services.serve_dask",
}
PARTS_OF_A_SCHEDULE = {
    "schedule's server": "hca_flows.runtime.services.serve_prefect",
    "schedule's runner": "hca_flows.evaluation.nightly.runner",
    "night": "prefect.engine",
}

chance = random.Random(0)


def start(*arguments: str) -> psutil.Popen:
    return psutil.Popen([*HCA, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def manifests() -> set[Path]:
    return set(Path(".hca/manifests").glob("*/*.json"))


def written(out: str) -> dict[str, bytes]:
    members = (each for shard in Path(out).glob("*.tar") for each in members_of(shard).items())
    return maps_in(out) | {name.replace(".saliency", ""): content for name, content in members}


def kill(victims: list[psutil.Process]) -> None:
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()


def strike_a_run(process: psutil.Popen) -> str | None:
    """At a random moment, most often one in which results are being written."""
    before = manifests()
    if chance.random() < 0.8:
        wait_until(lambda: manifests() != before or process.poll() is not None, pause=0.005)
    time.sleep(chance.uniform(0, 0.5))
    try:
        family = process.children(recursive=True)
        forked = [
            each
            for each in family
            if all("forkserver" in " ".join(p.cmdline()) for p in (each, each.parent()))
        ]
    except (psutil.NoSuchProcess, AttributeError):
        return None
    targets = {
        "client": [process],
        "everything": [process, *family],
        "worker": [*running(family, "hca_flows.runtime.executors.children"), *forked][:1],
        **{name: running(family, module) for name, module in SERVERS.items()},
    }
    if process.poll() is not None:
        return None
    kind = chance.choice([name for name, victims in targets.items() if victims])
    kill(targets[kind])
    if kind != "worker":
        assert process.wait(HUNG_SECONDS) in ((0, 4) if kind in SERVERS else (0, -9)), kind
        wait_until(lambda: have_ended(family), seconds=5)
    return kind


def runs(expected: dict[str, bytes]) -> Iterator[str]:
    """Rounds alternate between child processes and Prefect on Dask, and photos and shards."""
    photos = sorted(Path("photos").iterdir())
    for first in range(0, len(photos), 8):
        write_tar(
            f"shards/{first}.tar", {p.name: p.read_bytes() for p in photos[first : first + 8]}
        )
    for given, batch_size in itertools.cycle(itertools.product(["shards", "photos"], ["2", "12"])):
        arguments, process = (
            ["run", given, *RUN[2:], "--out", "out", "--batch-size", batch_size],
            None,
        )
        kinds = []
        while len(kinds) < 10:
            process = process if process and process.poll() is None else start(*arguments)
            committed = manifests()
            kind = strike_a_run(process)
            assert committed <= manifests(), "a committed result was lost"
            assert written("out").items() <= expected.items(), "a map is wrong"
            if kind is None:
                break
            kinds.append(kind)
        if kinds[-1:] == ["worker"] or len(kinds) < 10:
            assert process.wait(HUNG_SECONDS) == 0
        hca(*arguments)
        assert written("out") == expected
        hca("store", "verify")
        for folder in "out", ".hca":
            shutil.rmtree(folder)
        yield from kinds


def collections(expected: dict[str, bytes]) -> Iterator[str]:
    """gc forgets a run, and must rewrite every pack for the quarter that another run keeps."""
    whole = hca(*RUN, "--out", "all", "--store", "full", "--batch-size", "12")[1]["run"]
    kept = [str(path) for path in sorted(Path("photos").iterdir())[::4]]
    hca("run", *kept, *RUN[2:], "--out", "kept", "--store", "full")
    while True:
        shutil.copytree("full", ".hca")
        before, process = manifests(), start("store", "gc", "--run", whole)
        wait_until(lambda: manifests() != before, pause=0.002)  # noqa: B023
        time.sleep(chance.uniform(0, 0.15))
        kill([process])
        was_killed = process.wait() != 0
        hca("store", "verify")
        hca("store", "gc")
        assert not computed(hca("run", *kept, *RUN[2:], "--out", "out")[1]), "a result was lost"
        assert maps_in("out").items() <= expected.items(), "a map is wrong"
        for folder in "out", ".hca":
            shutil.rmtree(folder)
        yield from ["gc"] * was_killed


def schedules(told: list[str]) -> Iterator[str]:
    """Each kill comes during a night. After a restart, the next night must pass."""
    write_config(store="nights", method="plugins:Contrast")
    make_dataset("data", 4)
    hca(*ONCE)
    kinds = ["schedule", "schedule and all below", *PARTS_OF_A_SCHEDULE]
    for number, kind in enumerate(itertools.cycle(kinds)):
        make_dataset("data", 3, first=4 + 3 * number)
        with served(CONTRAST_SECONDS="1") as (process, _, _, start_night):
            start_night()
            wait_until(lambda: verdicts("nights")[-1] == "unfinished", HUNG_SECONDS)
            time.sleep(chance.uniform(0, 2))
            family = process.children(recursive=True)
            if kind in PARTS_OF_A_SCHEDULE:
                kill(running(family, PARTS_OF_A_SCHEDULE[kind]))
            else:
                kill([process, *(family if kind != "schedule" else ())])
            if kind == "night":
                wait_until(lambda: verdicts("nights")[-1] == "broke off", HUNG_SECONDS)
                process.terminate()
            process.communicate(timeout=HUNG_SECONDS)
            wait_until(lambda: have_ended(family), seconds=5)  # noqa: B023
        with served() as (process, _, _, start_night):
            start_night()
            wait_until(lambda: verdicts("nights")[-1] == "passed", HUNG_SECONDS)
            assert Counter(told) >= Counter(verdicts("nights")), "a night ended in silence"
            process.terminate()
            process.communicate(timeout=HUNG_SECONDS)
        yield kind


def main(photos: Path, wanted: int) -> None:
    Path("photos").mkdir()
    for photo in sorted(photos.glob("*.jpg"))[:IMAGES]:
        shutil.copy(photo, "photos")
    hca(*RUN, "--out", "expected", "--store", "undisturbed")
    expected, told, kills = maps_in("expected"), [], Counter()

    def receive(request: object, body: bytes) -> tuple:
        told.append(json.loads(body)["verdict"])
        return 204, {}, b""

    with http_server(receive) as url:
        os.environ.update(HCA_WEBHOOK=url, HCA_PING=url, PREFECT_HOME=str(Path("home").absolute()))
        os.environ["PYTHONPATH"] = TESTS  # for its slow plug-in
        shares = {collections(expected): 0.25, schedules(told): 0.1, runs(expected): 0.65}
        for scenario, share in shares.items():
            kills.update(itertools.islice(scenario, round(share * wanted)))
            shutil.rmtree("out", ignore_errors=True)
            print(dict(kills), flush=True)
    print(f"{kills.total()} kills: nothing wrong, lost, hung or silent")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    with scratch():
        main(folder, int(sys.argv[2]) if len(sys.argv) > 2 else 100)
