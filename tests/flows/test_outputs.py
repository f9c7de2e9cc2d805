import json
import time
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from hca_core import saliency
from hca_flows import evaluate, run
from hca_storage import InputError, read_image
from hca_storage.datasets.finding import find_maps
from support import (
    computed,
    load,
    make_dataset,
    maps_in,
    save,
    scene,
    snapshot,
    start_hca,
    wait_until,
)

OTHER = {"sf.colour_sigma": 5}


def visible(files):
    return {path: content for path, content in files.items() if ".hca-outputs" not in path.parts}


def test_maps_equal_those_from_python(dataset):
    run(dataset, "out")
    expected = saliency(read_image(dataset / "images/0002.jpg")) * 255
    assert np.abs(load("out/0002.png") - expected).mean() < 0.1


def test_a_users_file_is_never_overwritten(dataset):
    before = snapshot(dataset)
    with pytest.raises(InputError, match=r"0000\.png exists and was not written by hca"):
        run(dataset, dataset / "masks", method="sf", clean=True)
    assert snapshot(dataset) == before


def test_an_edited_map_is_replaced_only_with_clean(dataset):
    run(dataset, "out", method="sf")
    original = maps_in("out")
    save("out/0001.png", scene(9)[1])
    with pytest.raises(InputError, match=r"0001\.png was edited"):
        run(dataset, "out", method="sf")
    run(dataset, "out", method="sf", clean=True)
    assert maps_in("out") == original


def test_settings_are_never_mixed(dataset):
    run(dataset, "out", method="sf", export=["binary"])
    Path("out/notes.txt").write_text("mine")
    one = dataset / "images/0000.jpg"
    with pytest.raises(InputError, match="other settings"):
        run(one, "out", method="sf", settings=OTHER)
    run(one, "out", method="sf", settings=OTHER, clean=True)
    assert list(Path("out").rglob("*.png")) == [Path("out/0000.png")]
    assert not Path("out/report/table.tex").exists()
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_later_export_keeps_the_earlier_ones(dataset):
    run(dataset, "out", method="sf", export=["coco", "boxes"])
    before = snapshot("out")
    summary = run(dataset, "out", method="sf", export=["cutout"])
    assert (summary.deleted, summary.outdated) == ([], [])
    exports = {path: raw for path, raw in visible(before).items() if "report" not in str(path)}
    assert exports.items() < snapshot("out").items()


@pytest.mark.parametrize("export", ["cutout", "coco"])
def test_exports_of_other_settings_go_only_when_asked(dataset, export):
    run(dataset, "out", method="sf", export=[export])
    before = snapshot("out")
    for dry_run in True, False:
        with pytest.raises(InputError, match="add its --export, pass --clean"):
            run(dataset, "out", method="sf", settings=OTHER, dry_run=dry_run)
    promised = run(dataset, "out", method="sf", settings=OTHER, clean=True, dry_run=True)
    assert snapshot("out") == before
    done = run(dataset, "out", method="sf", settings=OTHER, clean=True)
    gone = sorted(str(path.relative_to("out")) for path in visible(before) if not path.exists())
    assert promised.deleted == done.deleted == gone != []
    assert promised.replaced == done.replaced == 13  # four maps and the report's nine files


def test_a_run_on_one_photo_leaves_the_others_and_names_what_fell_behind():
    for seed, name in enumerate(["a.jpg", "sub/a.jpg"]):
        save(f"in/{name}", scene(seed)[0])
    run("in", "out", method="sf", export=["binary", "coco"])
    before = snapshot("out")
    save("in/a.jpg", scene(2)[0])
    for _ in range(2):
        assert run("in/a.jpg", "out", method="sf").outdated == ["binary/a.png", "coco.json"]
    changed = {str(path) for path in visible(before) if path.read_bytes() != before[path]}
    assert {name for name in changed if not name.startswith("out/report")} == {"out/a.png"}
    assert run("in", "out", method="sf", export=["binary", "coco"]).outdated == []


@pytest.mark.parametrize("settings", [{}, OTHER])
@pytest.mark.parametrize("mishap", ["unreadable", "half copied"])
def test_a_photo_that_is_bad_for_a_moment_keeps_its_map(dataset, mishap, settings):
    run(dataset, "out", method="sf")
    photo, good = dataset / "images/0001.jpg", maps_in("out")["0001.png"]
    photo.rename("aside")
    photo.symlink_to("nowhere") if mishap == "unreadable" else photo.write_bytes(b"")
    summary = run(dataset, "out", method="sf", settings=settings)
    assert [each["file"] for each in summary.failed] == ["0001.jpg"]
    assert maps_in("out")["0001.png"] == good
    may_be_stale = mishap == "half copied" or bool(settings)
    assert summary.outdated == ["0001.png"] * may_be_stale
    assert len(evaluate("out", dataset).failed) == may_be_stale  # it is never scored as current
    Path("aside").replace(photo)
    run(dataset, "out", method="sf", settings=settings)
    assert evaluate("out", dataset).scored == 4


def test_a_method_that_makes_nothing_costs_the_folder_nothing(dataset):
    run(dataset, "out", method="sf")
    before = visible(snapshot("out"))
    assert len(run(dataset, "out", method="plugins:Faulty").failed) == 4
    assert visible(snapshot("out")) == before


def test_an_interrupted_run_never_leaves_maps_of_two_settings():
    run(make_dataset("data", 12), "out", method="sf")
    old = maps_in("out")
    arguments = "--method", "plugins:Contrast", "--batch-size", 3, "--workers", 1
    process = start_hca("run", "data", "--out", "out", *arguments, CONTRAST_SECONDS="0.3")
    wait_until(lambda: len(list(Path("out").glob("*.png"))) in range(1, 10), pause=0.01)
    time.sleep(0.2)
    process.kill()
    process.communicate()
    assert 0 < len(maps_in("out")) < 12
    assert not maps_in("out").items() & old.items()


@pytest.mark.parametrize("out", ["data/images/maps", "data/images"])
def test_outputs_and_the_store_inside_the_input_are_not_input(dataset, out):
    for _ in range(2):
        summary = run("data/images", out, method="sf", store="data/images/cache", export=["crop"])
        assert (summary.images, summary.metrics) == (4, {})


def test_input_and_output_on_s3(dataset, s3):
    s3.put(str(dataset), "bucket/photos", recursive=True)
    local = run(dataset, "out", method="sf")
    for written in 4, 0:
        remote = run("s3://bucket/photos", "s3://bucket/out", method="sf")
        assert (computed(remote), remote.metrics, remote.written) == ({}, local.metrics, written)
    assert s3.cat("bucket/out/0001.png") == maps_in("out")["0001.png"]


def test_exports():
    photo, mask = scene(0, (100, 100))
    wide = np.concatenate([np.tile(photo[:, :10], (1, 15, 1)), photo], axis=1)
    save("in/a.png", wide)
    run("in", "out", method="bsca")
    kinds = ["binary", "cutout", "overlay", "boxes", "coco", "crop"]
    assert computed(run("in", "out", method="bsca", export=kinds)) == {"boxes": 1, "instances": 1}
    assert [file.name for file in find_maps("out")] == ["a.png"]

    binary, cutout = load("out/binary/a.png") > 0, load("out/cutouts/a.png")
    assert (binary == (load("out/a.png") >= 128)).all()
    assert (cutout[binary][:, :3] == wide[binary]).mean() > 0.6  # all but the rim
    assert cutout[0, 0].tolist() == [0, 0, 0, 0]
    assert load("out/overlays/a.jpg").shape == wide.shape
    crop = load("out/crops/a.jpg")
    assert crop.shape == (100, 100, 3)
    assert (crop.max(axis=2) > 170).sum() == pytest.approx(mask.sum(), rel=0.05)

    coco = COCO("out/coco.json")
    (annotation,) = coco.loadAnns(coco.getAnnIds(imgIds=1))
    assert (coco.annToMask(annotation) == binary).all()
    rows, columns = np.nonzero(binary)
    box = [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    assert (annotation["bbox"], annotation["area"]) == (box, binary.sum())
    (entry,) = json.loads(Path("out/boxes.json").read_text())
    assert entry["objects"][0] == pytest.approx(box, abs=12)


@pytest.mark.parametrize("inputs", ["data", "data/images"])
def test_a_plug_ins_float_map_is_named_and_not_written_as_black(dataset, inputs):
    summary = run(inputs, "out", method="plugins:Unrounded")
    assert ["8-bit map, not float64" in each["reason"] for each in summary.failed] == [True] * 4
    assert not list(Path("out").glob("*.png"))
