"""Nothing leaves a store without proof of damage, or the user's wish."""

import contextlib
import errno
import os
import resource
import uuid
from pathlib import Path

import httpx
import pytest
import s3fs

from hca_flows import BrokenOffError, run
from hca_storage import DamagedPackError, open_store
from hca_storage.files.folders import Folder
from hca_storage.store.gc import collect_garbage
from hca_storage.store.packs import Pack
from hca_storage.store.upkeep import status, verify
from servers import http_server
from support import computed, make_dataset, snapshot

METHOD = "plugins:Red"


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("verified", [False, True])
@pytest.mark.parametrize("part", ["inputs", "runs"])
def test_gc_keeps_the_results_of_a_run_that_it_cannot_read(dataset, part, verified):
    first, store = run(dataset, method=METHOD), Folder(".hca")
    flip_a_bit(*Path(".hca", part).iterdir())
    if verified:
        assert verify(store)["damaged"][0].startswith(part)
    packs = snapshot(".hca/packs")
    found = collect_garbage(store)
    assert (snapshot(".hca/packs"), found["freed_bytes"]) == (packs, 0)
    assert found["damaged_runs"] == [first.run] * (part == "runs")
    collect_garbage(store, runs=[first.run])
    assert status(store)["bytes"] == 0


def test_a_damaged_lease_still_protects_its_run(dataset):
    first = run(dataset, method=METHOD)
    Path(f".hca/leases/{first.run}.json").write_text("damaged")
    assert collect_garbage(Folder(".hca"), older_than=0)["forgotten_runs"] == []


def test_gc_frees_a_full_disk_whose_packs_all_need_rewriting(small_disk):
    disk, store = small_disk[0], Folder(small_disk[0] / "store")
    whole = run(make_dataset("data", 12, shape=(300, 300)), method=METHOD, store=store.url)
    run(make_dataset("few", 3, shape=(300, 300)), method=METHOD, store=store.url)
    with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    before = status(store)["bytes"]
    collect_garbage(store, runs=[whole.run])
    assert status(store)["bytes"] < before / 3
    assert computed(run("few", method=METHOD, store=store.url)) == {}


@pytest.mark.parametrize("pattern", ["packs/red-*/*/c.0", "manifests/red-*/*"])
def test_reading_and_dry_runs_never_change_a_damaged_store(dataset, pattern):
    run(dataset, method=METHOD)
    flip_a_bit(*Path(".hca").glob(pattern))
    before = snapshot(".hca")
    with pytest.raises((DamagedPackError, KeyError)):
        for number in range(4):
            open_store().get(f"{number:04}", "red")
    run(dataset, "out", method=METHOD, dry_run=True)
    assert snapshot(".hca") == before


@pytest.fixture
def faulty_s3(s3, monkeypatch):
    """The S3 server behind a relay. Set ``fault`` to a status, or to None to drop connections."""
    upstream, state = os.environ["AWS_ENDPOINT_URL"], {}

    def relay(request, body):
        if "fault" in state and request.command != "DELETE" and "/packs/" in request.path:
            return state["fault"] and (state["fault"], {}, b"")
        answer = client.request(
            request.command, upstream + request.path, headers=dict(request.headers), content=body
        )
        return answer.status_code, dict(answer.headers), answer.content

    with httpx.Client(trust_env=False) as client, http_server(relay) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        yield state
    s3fs.S3FileSystem.clear_instance_cache()


def test_an_s3_outage_invalidates_nothing(dataset, s3, faulty_s3):
    store = f"s3://bucket/{uuid.uuid4().hex}"
    run(dataset, method=METHOD, store=store)
    manifests = s3.find(f"{store}/manifests")
    for faulty_s3["fault"] in 500, 502, 503, 429, None:
        with pytest.raises(OSError):
            verify(Folder(store))
        with pytest.raises(OSError):
            open_store(store).get("0000", "red")
        with pytest.raises(BrokenOffError):
            run(dataset, method=METHOD, store=store)
        assert s3.find(f"{store}/manifests") == manifests
    faulty_s3.clear()
    assert verify(Folder(store)) == {"results": 12, "damaged": []}


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
def test_a_network_disks_fault_invalidates_nothing(dataset, monkeypatch, code):
    run(dataset, method=METHOD)
    before, real_open = snapshot(".hca"), Path.open

    def stale_open(path, *arguments, **keywords):
        if path.name == "c.0":
            raise OSError(code, os.strerror(code))
        return real_open(path, *arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=os.strerror(code)):
        patch.setattr(Path, "open", stale_open)
        verify(Folder(".hca"))
    assert snapshot(".hca") == before


def test_a_lack_of_file_handles_invalidates_nothing(dataset):
    run(dataset, method=METHOD)
    (manifest,) = Path(".hca/manifests").glob("red-*/*.json")
    pack = Pack(Folder(".hca"), manifest.parent.name, manifest.stem, repair=True)
    assert len(list(pack.read(pack.entries))) == 4
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            list(pack.read(pack.entries))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert manifest.exists()


def test_an_upload_that_fails_behind_the_next_stage_breaks_the_run_off(dataset, s3, faulty_s3):
    store, faulty_s3["fault"] = f"s3://bucket/{uuid.uuid4().hex}", 500
    with pytest.raises(BrokenOffError):
        run(dataset, "out", method=METHOD, store=store, workers=1)
    assert not s3.find(f"{store}/manifests")
    faulty_s3.clear()
    assert run(dataset, "out", method=METHOD, store=store).written == 4
