"""Each case counts the work that a change causes."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import hca_core
from hca_core.methods import configure
from hca_core.weights import locate_weights
from hca_flows import run
from hca_storage.files import access
from hca_storage.store.format import attach_store
from hca_storage.store.upkeep import status
from support import computed, hca_json, make_dataset, maps_in, save, scene, snapshot

FROM_CCA = dict.fromkeys(["cca", "finish", "assessment", "confidence", "measures", "scores"], 4)
FROM_SCA = {"sca": 4, **FROM_CCA}
ALL = ("features", "prior", "superpixels", *FROM_SCA)


def reasons(summary, stage):
    return summary.stages[stage]["reasons"]


def test_settings(dataset, store):
    def dino(dry_run=False, **settings):
        return run(
            dataset, "out", method="hca-dino", settings=settings, store=store, dry_run=dry_run
        )

    first = dino()
    assert computed(first) == dict.fromkeys(ALL, 4)
    original = maps_in("out")
    assert dino().stages == {stage: {"computed": 0, "reused": 4} for stage in ALL}
    assert computed(dino(cca={"steps": 5})) == FROM_CCA
    assert maps_in("out") != original
    assert reasons(dino(True, sca={"steps": 10}), "sca") == {"sca.steps 8 → 10": 4}
    assert computed(dino(sca={"steps": 10})) == FROM_SCA

    more = {"scales": [200, 300, 450, 600]}
    assert reasons(dino(True, superpixels=more), "sca") == {"new scale 450": 4}
    assert computed(dino(superpixels=more)) == {"superpixels": 4, **FROM_SCA}
    stages = status(attach_store(store))["stages"]
    assert (stages["superpixels"]["results"], stages["sca"]["results"]) == (4 * 4, 7 * 4)

    back = dino()
    assert (computed(back), back.metrics, maps_in("out")) == ({}, first.metrics, original)


def test_files(dataset, store):
    def sf(root=dataset, out="out", **options):
        return run(root, out, method="sf", store=store, **options)

    one_image = dict.fromkeys(["superpixels", "sf", "finish", "measures", "scores"], 1)
    sf()
    make_dataset(dataset, 1, first=4)
    assert reasons(sf(dry_run=True), "sf") == {"new image": 1}
    assert computed(sf()) == one_image
    save(dataset / "images/0000.jpg", scene(50)[0])
    assert computed(sf()) == one_image
    save(dataset / "masks/0001.png", scene(51)[1])
    assert reasons(sf(dry_run=True), "scores") == {"new mask": 1}
    assert computed(sf()) == {"scores": 1}

    os.utime(dataset / "images/0002.jpg")
    for folder, extension in ("images", "jpg"), ("masks", "png"):
        (dataset / folder / f"0003.{extension}").rename(dataset / folder / f"new.{extension}")
        shutil.copy(dataset / folder / f"0002.{extension}", dataset / folder / f"copy.{extension}")
    assert computed(sf()) == {}
    assert maps_in("out")["copy.png"] == maps_in("out")["0002.png"]
    assert computed(sf(shutil.move(dataset, "moved"))) == {}

    before = maps_in("out")
    Path("out/0002.png").unlink()
    restored = sf("moved")
    assert (computed(restored), restored.written, maps_in("out")) == ({}, 1, before)
    assert "superpixels" not in computed(run("moved", method="bsca", store=store))


def test_an_edit_that_keeps_size_and_mtime_is_seen(monkeypatch):
    monkeypatch.setattr(access, "SETTLING_NS", 0)
    monkeypatch.setattr(access, "COARSE_SETTLING_NS", 0)
    save("in/a.bmp", scene(0)[0])
    run("in", method="sf")
    times = Path("in/a.bmp").stat()
    time.sleep(0.02)
    save("in/a.bmp", scene(1)[0])
    os.utime("in/a.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert computed(run("in", method="sf", dry_run=True))["sf"] == 1


def test_identical_files_count_once():
    for name in "abc":
        save(f"in/{name}.png", scene(0)[0])
    summary = run("in", "out", method="sf", batch_size=1)
    assert summary.stages["sf"] == {"computed": 1, "reused": 2}
    assert status(attach_store(".hca"))["stages"]["sf"]["results"] == 1
    assert len(maps_in("out")) == 3


def test_code(dataset):
    shutil.copytree(Path(hca_core.__file__).parent, "edited/hca_core")

    def bsca(*more):
        arguments = "run", dataset, "--out", "out", "--method", "bsca", *more
        return hca_json(*arguments, PYTHONPATH=str(Path("edited").absolute()))

    def edit(module, old, new):
        path = Path("edited/hca_core", module)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    run(dataset, "out", method="bsca")
    edit("sca.py", "BACKGROUND, UNDECIDED =", "# A comment.\n\nBACKGROUND,   UNDECIDED =")
    edit("sca.py", "How often every superpixel", "Other words.")
    assert computed(bsca("--dry-run")) == {}
    edit("image/cells.py", "max(1, round(margin", "max(2, round(margin")
    plan = bsca("--dry-run")
    assert computed(plan) == dict.fromkeys(
        ["prior", "sca", "confidence", "finish", "measures", "scores"], 4
    )
    assert plan["stages"]["sca"]["reasons"] == {"code of hca_core.image.cells": 4}
    edit("image/cells.py", "max(2, round(margin", "max(1, round(margin")
    edit("postprocess/guided_filter.py", "only_visible(result,", "only_visible(255 - result,")
    edited = bsca()
    assert computed(edited) == {"finish": 4, "measures": 4, "scores": 4}
    assert edited["metrics"]["bsca"]["mae"] > 0.7


def test_weights_count_by_content(dataset):
    def dino(**options):
        return run(
            dataset, method="hca-dino", settings={"features.weights": "own.safetensors"}, **options
        )

    run(dataset, method="hca-dino")
    shutil.copy(locate_weights(configure("hca-dino").features.weights), "own.safetensors")
    assert computed(dino()) == {}
    with Path("own.safetensors").open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(bytes(64))
    plan = dino(dry_run=True)
    assert computed(plan) == dict.fromkeys(set(ALL) - {"superpixels"}, 4)
    assert reasons(plan, "features") == {"other features.weights": 4}


def test_a_dry_run_changes_nothing(dataset, tmp_path):
    for sigma in 10, 20:
        before = snapshot(tmp_path)
        plan = run(dataset, "out", method="sf", settings={"sf.colour_sigma": sigma}, dry_run=True)
        assert snapshot(tmp_path) == before
        assert computed(plan) == computed(
            run(dataset, "out", method="sf", settings={"sf.colour_sigma": sigma})
        )


@pytest.mark.parametrize("arguments", [["--help"], ["run", "data", "--out", "out"]])
def test_nothing_heavy_is_imported_without_work(dataset, arguments):
    if "run" in arguments:
        run(dataset, "out")
    command = [sys.executable, "-X", "importtime", "-m", "hca_flows", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "prefect", "dask", "distributed"}
