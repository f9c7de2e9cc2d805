import json
import time

import fsspec
import numpy as np
import pytest
import zarr

from hca_flows import run
from hca_storage import DamagedPackError, InputError, open_store, read_image
from hca_storage.files.hashing import as_digests, digest
from hca_storage.store import gc
from hca_storage.store.format import attach_store
from hca_storage.store.gc import collect_garbage
from hca_storage.store.index import SAVED_AFTER, Index
from hca_storage.store.packs import PackWriter
from hca_storage.store.runs import lease
from hca_storage.store.upkeep import status, verify
from support import computed, hca, make_dataset, maps_in

INPUT_HASH = digest("a")


def flip(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


DAMAGE = {
    "missing": None,
    "empty": lambda raw: b"",
    "truncated": lambda raw: raw[:-9],
    "flipped": flip,
}


def damage(store, pattern, kind):
    filesystem, root = fsspec.url_to_fs(store, use_listings_cache=False)
    paths = [path for path in filesystem.glob(f"{root}/{pattern}") if filesystem.isfile(path)]
    assert paths
    for path in paths:
        if DAMAGE[kind]:
            filesystem.pipe_file(path, DAMAGE[kind](filesystem.cat_file(path)))
        else:
            filesystem.rm_file(path)


def write(store, input_hash, result):
    writer = PackWriter(attach_store(store, create=True), "stage-1")
    writer.add(input_hash, result)
    writer.commit()
    return writer.committed[0].pack


def read(store, *input_hashes):
    return dict(Index(attach_store(store), "stage-1", writable=True).read(as_digests(input_hashes)))


def test_plain_zarr_reads_a_pack(store):
    array = np.arange(300_000, dtype=np.float32).reshape(500, 600)
    pack = write(store, INPUT_HASH, {"values": array, "none": np.empty((0, 4))})
    with fsspec.open(f"{store}/manifests/stage-1/{pack}.json") as file:
        entry = json.load(file)["content"]["entries"][INPUT_HASH]
    _, dtype, shape = entry["arrays"][0]
    raw = zarr.open_array(f"{store}/packs/stage-1/{pack}", mode="r")[: entry["size"]]
    assert (raw.view(dtype).reshape(shape) == array).all()
    assert read(store, INPUT_HASH)[0]["none"].shape == (0, 4)


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_never_read_as_data(store, kind):
    write(store, INPUT_HASH, np.random.default_rng(0).random(1000))
    damage(store, "packs/*/*/c.0", kind)
    with pytest.raises(DamagedPackError):
        read(store, INPUT_HASH)
    assert read(store, INPUT_HASH) == {}


def test_the_index_follows_manifests_that_come_and_go(store):
    input_hashes = [digest(str(number)) for number in range(SAVED_AFTER + 1)]
    packs = [
        write(store, input_hash, np.array(n)) for n, input_hash in enumerate(input_hashes[:-1])
    ]
    Index(attach_store(store), "stage-1", writable=True)
    assert attach_store(store).exists("indexes/stage-1.sqlite")
    write(store, input_hashes[-1], np.array(SAVED_AFTER))
    damage(store, f"manifests/*/{packs[0]}.json", "missing")
    assert read(store, *input_hashes) == {number: number for number in range(1, SAVED_AFTER + 1)}


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [("missing", "packs/*/*/c.0"), ("empty", "**"), ("truncated", "packs/**"), ("flipped", "**")],
)
def test_a_run_recomputes_what_is_damaged(dataset, store, kind, pattern):
    first = run(dataset, "first", method="sf", store=store)
    damage(store, pattern, kind)
    second = run(dataset, "second", method="sf", store=store)
    assert computed(second) == computed(first)
    assert (maps_in("second"), second.metrics) == (maps_in("first"), first.metrics)


def test_damaged_scores_alone_are_recomputed_and_verify_finds_the_rest(dataset, store):
    run(dataset, "out", method="sf", store=store)
    assert verify(attach_store(store)) == {"results": 20, "damaged": []}
    damage(store, "packs/s[cf]*/*/c.0", "flipped")
    assert computed(run(dataset, "out", method="sf", store=store)) == {"scores": 4}
    (finding,) = verify(attach_store(store))["damaged"]
    assert finding.startswith("pack sf-")


def test_other_folders_and_newer_formats_are_refused(dataset, tmp_path):
    with pytest.raises(InputError, match="not a store"):
        attach_store(dataset)
    attach_store("new", create=True)
    (tmp_path / "new/hca-store-format-1").rename("new/hca-store-format-2")
    with pytest.raises(InputError, match="format 2, newer"):
        open_store("new")


def test_open_store_and_run_records(dataset, store):
    summary = run(dataset, "out", method="hca-dino", store=store)
    reader = open_store(store)
    assert set(reader.get("0001", "sca")) == {200, 300, 600}
    assert 200 < reader.get("0001.jpg", "superpixels", 300).max() < 400
    assert reader.get("0001", "features")["keys"].shape == (17, 23, 384)
    stored = reader.get(dataset / "images/0001.jpg", "finish")
    assert (stored == read_image("out/0001.png")[..., 0]).all()
    with pytest.raises(KeyError):
        reader.get("0009", "sca")
    (record,) = reader.runs()
    assert (record["id"], record["state"], record["images"]) == (summary.run, "done", 4)
    assert record["steps"][-1]["parts"]["sca.steps"] == ["8"]
    assert record["seconds"]["features"] > 0


def test_gc_by_run_age_and_size(dataset, store):
    def sf(sigma):
        return run(dataset, method="sf", settings={"sf.colour_sigma": sigma}, store=store)

    first, _, last = sf(10), sf(20), sf(30)
    folder = attach_store(store)
    before = status(folder)
    assert before["stages"]["sf"]["results"] == 12
    assert collect_garbage(folder)["freed_bytes"] == 0
    promised = collect_garbage(folder, runs=[first.run], dry_run=True)["freed_bytes"]
    assert status(folder) == before
    collect_garbage(folder, runs=[first.run])
    assert before["bytes"] - status(folder)["bytes"] == pytest.approx(promised, abs=2)
    assert promised > 0

    limit = before["runs"][0]["bytes"] + 100
    collect_garbage(folder, max_bytes=limit)
    assert [each["id"] for each in status(folder)["runs"]] == [last.run]
    assert status(folder)["bytes"] <= limit
    assert computed(sf(30)) == {}

    with lease(folder, last.run):
        collect_garbage(folder, older_than=0)
    assert computed(sf(30)) == {}
    collect_garbage(folder, older_than=0)
    assert status(folder) == {"bytes": 0, "stages": {}, "runs": []}


def test_gc_rewrites_a_mostly_dead_pack(dataset, store):
    whole = run(dataset, method="sf", store=store)
    one = make_dataset("one", 1)
    run(one, method="sf", store=store)
    collect_garbage(attach_store(store), runs=[whole.run])
    assert verify(attach_store(store)) == {"results": 5, "damaged": []}
    assert computed(run(one, "out", method="sf", store=store)) == {}


def test_gc_spares_an_uncommitted_pack_until_it_is_old(store, monkeypatch):
    write(store, INPUT_HASH, np.ones(9))
    damage(store, "manifests/*/*", "missing")
    assert collect_garbage(attach_store(store))["freed_bytes"] == 0
    monkeypatch.setattr(gc, "UNCOMMITTED_SECONDS", 0)
    time.sleep(0.01)
    collect_garbage(attach_store(store))
    assert status(attach_store(store))["bytes"] == 0


def test_s3_without_credentials_is_a_clear_error(s3, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("HOME", str(tmp_path))
    errors = hca("run", "s3://bucket/photos", "--out", "out", status=2).stderr
    assert "s3://bucket/photos: NoCredentialsError" in errors
