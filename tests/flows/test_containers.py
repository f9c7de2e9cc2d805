"""Shards, zip files, Parquet and lists: the same results as a folder, in the same shape."""

import io
import json
import os
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from containers import (
    mask,
    members_of,
    photo,
    rows_of,
    samples,
    table_in,
    write_parquet,
    write_tar,
    write_zip,
)
from hca_flows import evaluate, run, sweep
from hca_flows.evaluation.nightly.night import run_night
from hca_flows.report import image_table
from hca_flows.runtime import ledger
from hca_storage import InputError, open_store
from hca_storage.store.format import attach_store
from hca_storage.store.gc import collect_garbage
from servers import http_server
from support import computed, hca_json, maps_in, scene, snapshot

RED = {"method": "plugins:Red", "quiet": True}


@pytest.fixture(autouse=True)
def plug_ins(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))


@pytest.fixture
def folder():
    for name, content in samples(range(6)).items():
        Path("data").mkdir(exist_ok=True)
        Path("data", name).write_bytes(content)
    return "data"


@pytest.fixture
def shards():
    write_tar("shards/train-0.tar", samples(range(3)))
    write_tar("shards/train-1.tar", samples(range(3, 6)))
    time.sleep(0.15)  # a younger file may still be changing
    return "shards/train-{0..1}.tar"


def serve_files(request, body):
    path = Path(request.path.partition("?")[0].lstrip("/"))
    return (200, {}, path.read_bytes()) if path.is_file() else (404, {}, b"")


def test_every_container_gives_a_folders_maps_and_scores_and_computes_nothing(folder, shards):
    first = run(folder, "loose", **RED)
    maps = [content for _, content in sorted(maps_in("loose").items())]
    write_tar("all.tar.gz", samples(range(6)), "w:gz")
    write_parquet("all.parquet", range(6), row_group_size=4)
    layout = {f"set/images/{n:04}.jpg": photo(n) for n in range(6)}
    write_zip("all.zip", layout | {f"set/masks/{n:04}.png": mask(n) for n in range(6)})
    with http_server(serve_files) as url:
        rows = [f"{url}/data/{n:04}.jpg?key=hush,data/{n:04}.mask.png" for n in range(6)]
        Path("list.csv").write_text("\n".join(["URL,mask", *rows]), encoding="utf-8-sig")
        given = shards, "all.tar.gz", "all.parquet", "all.zip", "list.csv", f"{url}/all.parquet"
        for number, each in enumerate(given):
            summary = run(each, f"out{number}", **RED)
            assert (computed(summary), summary.failed, summary.images) == ({}, [], 6)
            assert summary.metrics["plugins:Red"] == pytest.approx(first.metrics["plugins:Red"])
            assert [row["iou"] for row in table_in(f"out{number}")] == [
                row["iou"] for row in table_in("loose")
            ]
    both = members_of("out0/train-0.tar") | members_of("out0/train-1.tar")
    assert both == members_of("out1/all.tar")
    assert list(both.items()) == [(f"{n:04}.saliency.png", maps[n]) for n in range(6)]
    assert [row["saliency"]["bytes"] for row in rows_of("out2/all.parquet")] == maps
    assert maps_in("out3") == maps_in("out4") == maps_in("loose")
    assert not any(b"hush" in raw for raw in (snapshot("out4") | snapshot(".hca")).values())
    run("shards", "unpacked", loose=True, **RED)
    assert maps_in("unpacked") == maps_in("loose")


def test_webdataset_writes_an_input_and_zips_it_with_the_output():
    import webdataset

    with webdataset.TarWriter("in.tar") as writer:
        for n in 7, 2, 5:
            fields = {"jpg": scene(n)[0], "json": {"caption": f"={n}", "width": n}, "cls": n}
            writer.write({"__key__": f"part/{n}", **fields})
        writer.write({"__key__": "part/9", "json": {}})
    summary = run("in.tar", "out", export=["cutout", "coco"], **RED)
    assert [each["file"] for each in summary.failed] == ["in.tar/part/9"]

    def loaded(path):
        return list(webdataset.WebDataset(path, shardshuffle=False).decode("pil"))

    pairs = list(zip(loaded("in.tar"), loaded("out/in.tar"), strict=True))
    assert all(theirs["__key__"] == ours["__key__"] for theirs, ours in pairs)
    for theirs, ours in pairs[:3]:
        assert theirs["jpg"].size == ours["saliency.png"].size == ours["cutout.png"].size
        assert isinstance(ours["coco.json"], list)
    assert "no photo" in pairs[3][1]["error.txt"]
    row = table_in("out")[0]
    assert (row["key"], row["caption"], row["input_width"], row["width"]) == ("part/7", "=7", 7, 96)
    assert row["map"] == "in.tar/part/7.saliency.png"
    assert "'=7" in Path("out/report/images.csv").read_text()


def test_datasets_writes_an_input_and_joins_it_with_the_output():
    import datasets

    columns = {"image": [Image.open(io.BytesIO(photo(n))) for n in range(3)], "label": [4, 5, 6]}
    datasets.Dataset.from_dict(columns).to_parquet("in.parquet")
    run("in.parquet", "out", export=["binary"], **RED)
    parts = [
        datasets.Dataset.from_parquet(path, cache_dir="cache")
        for path in ("in.parquet", "out/in.parquet")
    ]
    for row in datasets.concatenate_datasets(parts, axis=1):
        assert row["saliency"].tobytes() == row["image"].getchannel("R").tobytes()
        assert row["binary"].size == (96, 72)
    assert [row["label"] for row in table_in("out")] == [4, 5, 6]


def test_img2datasets_folders():
    log = {"key": ["00", "01", "02"], "status": ["success", "failed_to_download", "success"]}
    write_tar("wds/00000.tar", samples(range(2), masks=False))
    pq.write_table(pa.table(log), "wds/00000.parquet")
    Path("wds/00000_stats.json").write_text("{}")
    assert run("wds", "out", **RED).images == 2

    pq.write_table(pa.table(log | {"jpg": [photo(0), None, photo(1)]}), "00001.parquet")
    assert [each["file"] for each in run("*.parquet", "out", **RED).failed] == ["00001.parquet/01"]
    rows = rows_of("out/00001.parquet")
    assert [(bool(r["saliency"]), bool(r["saliency_error"])) for r in rows] == [
        (1, 0),
        (0, 1),
        (1, 0),
    ]
    assert [row["status"] for row in table_in("out")] == log["status"]
    with pytest.raises(InputError, match=r"00000\.parquet cannot be read: it has no pictures"):
        run("wds/00000.parquet", "other", **RED)


def test_a_rerun_opens_no_shard_and_a_change_costs_only_its_own_samples(shards):
    assert computed(run(shards, "out", **RED)) == {"red": 6, "measures": 6, "scores": 6}
    time.sleep(0.15)
    before = snapshot("out")
    again = hca_json("run", shards, "--out", "out", "--method", "plugins:Red", **watching())
    assert (computed(again), again["written"], again["replaced"], again["scored"]) == ({}, 0, 0, 6)
    assert opened() == []
    assert {
        k: v for k, v in snapshot("out").items() if ".hca" not in str(k)
    }.items() <= before.items()

    write_tar("shards/train-1.tar", samples([3, 4, 9]))
    planned = run(shards, "out", dry_run=True, **RED)
    assert planned.stages["red"] == {"computed": 1, "reused": 5, "reasons": {"new image": 1}}
    changed = run(shards, "out", **RED)
    assert (computed(changed)["red"], changed.written, planned.written) == (1, 3, 3)
    assert list(members_of("out/train-1.tar"))[-1] == "0009.saliency.png"
    assert [row["image"] for row in table_in("out")][-2:] == ["0004.jpg", "0009.jpg"]


def watching():
    """An environment in which every process logs the photos and shards that it opens."""
    Path("spy").mkdir(exist_ok=True)
    Path("spy/sitecustomize.py").write_text(
        "import os, sys\n"
        "log = os.open('opened', os.O_WRONLY | os.O_APPEND | os.O_CREAT)\n"
        "who = 'client' if 'hca_flows' in sys.orig_argv else 'worker'\n"
        "def hear(event, details):\n"
        "    if event == 'open' and str(details[0]).endswith(('.jpg', '.tar')):\n"
        "        os.write(log, f'{who} {details[0]}\\n'.encode())\n"
        "sys.addaudithook(hear)\n"
    )
    return {"PYTHONPATH": f"{Path('spy').absolute()}:{os.environ['PYTHONPATH']}"}


def opened():
    return [line.split()[0] for line in Path("opened").read_text().splitlines()]


def test_only_workers_read_photos(folder):
    write_tar("more.tar", samples(range(6, 9)))
    arguments = "--out", "out", "--method", "plugins:Red", "--export", "cutout,boxes"
    assert hca_json("run", folder, "more.tar", *arguments, **watching())["scored"] == 9
    assert set(opened()) == {"worker"}
    assert len(json.loads(Path("out/boxes.json").read_text())) == len(maps_in("out")) == 6
    assert len(members_of("out/more.tar")) == 3 * 4
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 9 * 3


def test_output_shards_are_guarded_like_maps(shards):
    contrast = {**RED, "method": "plugins:Contrast"}
    run(shards, "out", **RED)
    red = members_of("out/train-0.tar")
    with pytest.raises(InputError, match="other settings"):
        run("shards/train-0.tar", "out", **contrast)
    with pytest.raises(InputError, match="was not written by hca"):
        run(shards, "shards", **RED)
    assert run(shards, "out", limit=2, **RED).images == 2
    assert members_of("out/train-0.tar") == red
    run(shards, "out", **contrast)
    assert members_of("out/train-0.tar") != red
    Path("out/train-1.tar").unlink()
    assert (run(shards, "out", **contrast).written, len(table_in("out"))) == (3, 6)
    write_tar("out/train-1.tar", {"mine.txt": b"mine"})
    with pytest.raises(InputError, match="was edited"):
        run(shards, "out", **contrast)


def test_a_limit_tries_the_first_images(folder, shards):
    assert run(shards, "out", limit=4, **RED).images == 4
    assert list(members_of("out/train-1.tar")) == ["0003.saliency.png"]
    assert computed(run(shards, "out", **RED))["red"] == 2
    assert len(members_of("out/train-1.tar")) == 3
    run(folder, "loose", limit=2, **RED)
    assert sorted(maps_in("loose")) == ["0000.png", "0001.png"]


def test_min_confidence_limits_exports_and_not_maps(folder, shards):
    options = {"method": "bsca", "export": ["cutout", "coco"], "quiet": True}
    run(folder, "all", **options)
    rated = sorted((row["confidence"], row["image"][:4]) for row in table_in("all"))
    options["min_confidence"], sure = rated[2][0], sorted(name for _, name in rated[2:])
    run(folder, "out", **options)
    assert sorted(maps_in("out/cutouts")) == [f"{name}.png" for name in sure]
    assert len(maps_in("out")) == 6
    images = json.loads(Path("out/coco.json").read_text())["images"]
    assert [image["file_name"][:4] for image in images] == sure
    assert run(folder, "out", **options).written == 0
    unsure = sorted(f"cutouts/{name}.png" for _, name in rated[:2])
    assert run(folder, "all", **options).outdated == unsure
    assert run(folder, "all", clean=True, **options).deleted == unsure

    run(shards, "packed", **options)
    names = [*members_of("packed/train-0.tar"), *members_of("packed/train-1.tar")]
    assert [name[:4] for name in names if "cutout" in name] == sure
    assert sum("saliency" in name for name in names) == 6


def test_a_large_runs_report_shows_a_sample_and_scores_all(folder, shards, monkeypatch):
    monkeypatch.setattr(ledger, "REVIEWED", 3)
    monkeypatch.setattr(image_table, "MOST_IN_CSV", 5)
    whole = run(folder, **RED).metrics["plugins:Red"]
    run(shards, "out", **RED)
    scores = json.loads(Path("out/report/scores.json").read_text())
    assert scores["scored"] == len(table_in("out")) == 6
    assert scores["methods"]["plugins:Red"]["metrics"] == pytest.approx(whole)
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 3 * 3
    assert not Path("out/report/images.csv").exists()


def test_masks_may_be_apart_or_only_in_later_shards(folder):
    write_tar("a.tar", samples(range(3), masks=False))
    write_tar("b.tar", samples(range(3, 6)))
    assert run(["a.tar", "b.tar"], "out", **RED).scored == 3
    assert [row["iou"] is None for row in table_in("out")] == [True] * 3 + [False] * 3
    write_zip("masks.zip", {f"{n:04}.png": mask(n) for n in range(6)})
    summary = run(["a.tar", "b.tar"], "out", masks="masks.zip", **RED)
    assert summary.scored == 6
    assert evaluate({"plugins:Red": "out"}, "masks.zip").metrics["plugins:Red"] == pytest.approx(
        summary.metrics["plugins:Red"]
    )


def test_gc_damage_sweeps_and_nights(shards):
    first = run(shards, "out", **RED)
    other = run(shards, method="plugins:Contrast", quiet=True)
    assert collect_garbage(attach_store(".hca"), runs=[other.run])["freed_bytes"]
    assert computed(run(shards, "out", **RED)) == {}
    assert open_store().get("0004", "red").shape == (72, 96)
    shutil.rmtree(next(Path(".hca/packs").glob("red-*")))
    assert computed(run(shards, "again", **RED)) == {"red": 6}
    assert members_of("again/train-1.tar") == members_of("out/train-1.tar")

    swept = sweep(shards, {"contrast.gain": [1, 2]}, "swept", method="plugins:Contrast")
    assert (swept.scored, len(swept.metrics)) == (6, 2)
    Path("n.toml").write_text(
        f"out = 'nights'\n[datasets.d]\nimages = '{shards}'\n[methods.m]\nmethod = 'plugins:Red'"
    )
    assert run_night("n.toml").summary.metrics["d/m"] == pytest.approx(first.metrics["plugins:Red"])
    collect_garbage(attach_store(".hca"), older_than=0)
    assert len(list(Path(".hca/notes").iterdir())) == 4  # the baseline's: listings, masks, table


def test_shards_and_their_outputs_on_s3(s3, shards, tmp_path):
    place = f"s3://bucket/{tmp_path.name}"
    write_parquet("shards/more.parquet", range(6, 8))
    s3.put("shards", f"{place}/in", recursive=True)
    arguments = {"inputs": f"{place}/in/*", "out": f"{place}/out", "store": f"{place}/store"}
    assert run(**arguments, **RED).scored == 8
    again = run(**arguments, **RED)
    assert (computed(again), again.written) == ({}, 0)
    run("shards", "out", **RED)
    for name in "train-1.tar", "more.parquet", "report/images.parquet":
        assert s3.cat(f"{place}/out/{name}") == Path("out", name).read_bytes()


def test_an_output_shard_has_its_inputs_name_whatever_that_is():
    names = ["train.shard-0.tar", "train.shard.tar", "train.tar"]
    for number, name in enumerate(names):
        write_tar(f"in/{name}", samples([number]))
    run("in", "out", **RED)
    assert sorted(path.name for path in Path("out").glob("*.tar")) == names
