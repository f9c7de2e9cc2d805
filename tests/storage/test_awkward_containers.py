"""Containers and lists as people really have them, and damaged or hostile ones."""

import gzip
import tarfile
import time
import tracemalloc
import zipfile
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from containers import mask, members_of, photo, samples, write_parquet, write_tar, write_zip
from hca_flows import run
from hca_storage import InputError
from hca_storage.datasets.containers.reading import read_files
from hca_storage.datasets.finding import find_photos
from hca_storage.errors import MAX_FILE_BYTES
from hca_storage.files import web
from servers import http_server
from support import free_port

SF = {"method": "sf", "quiet": True}


def contents(dataset, role="image"):
    return list(read_files(dataset.files[role]))


@pytest.mark.parametrize(
    ("photo_name", "mask_name", "key"),
    [
        ("{}.jpg", "{}.png", "{}"),
        ("./{}.image.jpg", "./{}.label.png", "./{}"),
        ("{}.JPEG", "{}_mask.png", "{}"),
        ("{}.img", "{}.seg.png", "{}"),
        ("set/images/{}.jpg", "set/gt/{}.png", "set/images/{}"),
        ("2020.01.{}.jpg", "2020.01.{}.mask.png", "2020.01.{}"),
    ],
)
def test_the_forms_of_a_sample(photo_name, mask_name, key):
    members = {"README.txt": b"hello", "__MACOSX/._1.jpg": b"junk"}
    for n in 3, 1, 2:
        members |= {mask_name.format(n): mask(n), photo_name.format(n): photo(n)}
        members[f"{key.format(n)}.depth.png"] = mask(n + 10)
    dataset = find_photos([write_tar("a.tar", members)])
    assert dataset.details["key"] == [key.format(n) for n in (3, 1, 2)]
    assert contents(dataset) == [photo(n) for n in (3, 1, 2)]
    assert contents(dataset, "mask") == [mask(n) for n in (3, 1, 2)]


def test_repeated_keys_and_links_keep_their_own_files():
    pairs = [
        (name, make(n)) for n in (1, 2) for name, make in [("a.jpg", photo), ("a.mask.png", mask)]
    ]
    with tarfile.open(write_tar("a.tar", pairs), "a") as archive:
        for name, target in ("b.jpg", "a.jpg"), ("c.jpg", "/etc/hostname"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    dataset = find_photos(["a.tar"])
    assert contents(dataset)[:3] == [photo(1), photo(2), photo(2)]
    assert list(read_files(dataset.files["mask"][:2])) == [mask(1), mask(2)]
    assert "link" in dataset.files["image"][3].fault


def test_a_members_name_stays_inside_the_output_folder(tmp_path):
    names = ["../up.jpg", f"{tmp_path}/root.jpg", "a/../../b.jpg", "..\\c.jpg"]
    members = {name: photo(n) for n, name in enumerate(names)}
    cells = [{"bytes": content, "path": None} for content in members.values()]
    pq.write_table(pa.table({"image": cells, "key": names}), "c.parquet")
    inputs = [write_tar("a.tar", members), write_zip("b.zip", members), "c.parquet"]
    summary = run(inputs, "deep/out", loose=True, **SF)
    assert len(list(Path("deep/out").rglob("*.png"))) == summary.images >= 10
    assert len(list(tmp_path.rglob("*.png"))) == summary.images
    run("a.tar", "packed", **SF)
    assert not any(name[0] == "/" or ".." in name for name in members_of("packed/a.tar"))


def test_a_member_past_the_limit_is_not_inflated():
    zeros, times = bytes(1 << 20), (MAX_FILE_BYTES >> 20) + 1
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("bomb.png", "w") as member:
            for _ in range(times):
                member.write(zeros)
        archive.writestr("good.jpg", photo(0))
    header = tarfile.TarInfo("bomb.png")
    header.size = times << 20
    good = write_tar("good.tar", {"good.jpg": photo(0)}).read_bytes()
    parts = [gzip.compress(header.tobuf()), *[gzip.compress(zeros)] * times, gzip.compress(good)]
    Path("b.tar.gz").write_bytes(b"".join(parts))
    tracemalloc.start()
    datasets = [find_photos([name]) for name in ("a.zip", "b.tar.gz")]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 << 20
    for dataset in datasets:
        assert [file.fault for file in dataset.files["image"]] == ["past the limit of 256 MiB", ""]


def overwrite(path, start, count):
    raw = bytearray(Path(path).read_bytes())
    raw[start : start + count] = np.random.default_rng(0).bytes(count)
    Path(path).write_bytes(raw)


def test_damage_costs_only_the_samples_that_it_touches():
    members = samples(range(4), masks=False)
    with tarfile.open(write_tar("header.tar", members)) as archive:
        second, last = archive.getmember("0001.jpg"), archive.getmember("0003.jpg")
    whole = Path("header.tar").read_bytes()
    overwrite("header.tar", second.offset, 200)
    Path("cut.tar").write_bytes(whole[: last.offset_data + 100])
    Path("even.tar").write_bytes(whole[: last.offset])
    Path("text.tar").write_text("not a tar file" * 100)
    Path("empty.parquet").touch()
    overwrite(write_zip("a.zip", members), 300, 20)
    write_parquet("a.parquet", range(4), row_group_size=2, write_page_checksum=True)
    overwrite("a.parquet", 4, 30)
    summary = run(["*.tar", "*.parquet", "a.zip"], "out", **SF)
    failed = [each["file"].rpartition("/")[2] for each in summary.failed]
    shards = ["header.tar", "cut.tar", "even.tar", "text.tar", "empty.parquet"]
    assert sorted(failed) == sorted([*shards, "0003.jpg", "0000.jpg", "000000", "000001"])
    assert [name[:4] for name in members_of("out/header.tar")] == ["0000", "0002", "0003"]
    assert list(members_of("out/cut.tar"))[2:] == ["0002.saliency.png", "0003.error.txt"]
    assert pq.read_table("out/a.parquet")["saliency"].is_null().to_pylist() == [1, 1, 0, 0]
    assert run(["*.tar", "*.parquet", "a.zip"], "out", **SF).failed == summary.failed
    with pytest.raises(InputError, match=r"no photos in .*text\.tar"):
        run("text.tar", "other", **SF)


def test_patterns_and_folders_of_shards():
    for name in "train/0.tar", "val/0.tar", "odd{a,b}.tar":
        write_tar(name, {"a.jpg": photo(len(name))})
    assert find_photos(["{train,val}/0.tar"]).details["shard"] == ["train/0.tar", "val/0.tar"]
    assert len(find_photos(["."])) == len(find_photos(["**/*.tar"])) == 3
    assert len(find_photos(["odd{a,b}.tar"])) == 1
    with pytest.raises(InputError, match=r"train/1\.tar: no such file"):
        find_photos(["train/{0..1}.tar"])
    write_zip("a.zip", {"cats/a.jpg": photo(0), "dogs/b.jpg": photo(1)})
    assert (find_photos(["zip://dogs::a.zip"]).names, len(find_photos(["zip://::a.zip"]))) == (
        ["dogs/b"],
        2,
    )
    Path("photo.jpg").write_bytes(photo(0))
    assert "Containers, such as a.zip, are read only if named" in find_photos(["."]).describe()


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "# mine\r\nsub/é 1.jpg\r\n\r\nsub/deep/2.jpg\r\nsub/é 1.jpg", "utf-16"),
        ("a.csv", 'id;File_Name\n1;"sub/é 1.jpg"\n2;sub/deep/2.jpg\n', "utf-8-sig"),
        ("a.csv", "sub/é 1.jpg,cat\nsub/deep/2.jpg,dog\n", "utf-8"),
        ("a.tsv", "caption\tpath\nhello, you\tsub/é 1.jpg\n\tsub/deep/2.jpg", "utf-8"),
    ],
)
def test_lists_as_programs_save_them(name, text, encoding):
    Path("set/sub/deep").mkdir(parents=True)
    Path("set/sub/é 1.jpg").write_bytes(photo(1))
    Path("set/sub/deep/2.jpg").write_bytes(photo(2))
    Path("set", name).write_bytes(text.encode(encoding))
    dataset = find_photos([f"set/{name}"])
    assert (dataset.names, contents(dataset)) == (["é 1", "deep/2"], [photo(1), photo(2)])


def test_a_list_without_a_column_of_photos_is_refused():
    Path("a.csv").write_text("id,caption\n1,a cat")
    with pytest.raises(InputError, match=r"a\.csv .* no column of photos; call it one of path"):
        find_photos(["a.csv"])


def test_text_that_a_shells_pattern_brings_along_costs_no_photo():
    Path("a.jpg").write_bytes(photo(0))
    Path("a.txt").write_text("A cat.\nIt is on a mat.")
    Path("labels.csv").write_text("file,label\na.jpg,cat")
    dataset = find_photos(["a.jpg", "a.txt", "labels.csv"])
    assert (dataset.names, [Path(url).name for url in dataset.unlisted]) == (["a"], ["a.txt"])


def test_a_dead_url_is_one_failed_image_and_a_changed_one_is_noticed():
    asked, photos = Counter(), {"/a.jpg": photo(0), "/busy.jpg": photo(1)}

    def answer(request, body):
        asked[request.command, request.path] += 1
        if request.path == "/busy.jpg" and asked["GET", "/busy.jpg"] == 1:
            return 503, {}, b""
        content = photos.get(request.path)
        return (200, {"ETag": str(hash(content))}, content) if content else (404, {}, b"")

    with http_server(answer) as url:
        dead = [
            f"{url}/gone.jpg",
            f"http://127.0.0.1:{free_port()}/b.jpg",
            "pipe://cat x",
            "no.jpg",
        ]
        Path("list.txt").write_text("\n".join([f"{url}/a.jpg", f"{url}/busy.jpg", *dead]))
        summary = run("list.txt", "out", **SF)
        reasons = " ".join(each["reason"] for each in summary.failed)
        assert (summary.images, len(summary.failed)) == (6, 4)
        assert all(cause in reasons for cause in ("404", "connection", "only paths", "No such"))
        downloads = asked["GET", "/a.jpg"]
        assert run("list.txt", "out", **SF).written == 0
        assert asked["GET", "/a.jpg"] == downloads
        photos["/a.jpg"] = photo(2)
        assert run("list.txt", "out", **SF).written == 1


def test_a_silent_or_endless_server_is_given_up(monkeypatch):
    def answer(request, body):
        time.sleep(0.5 * (request.path == "/silent"))
        return 200, {}, bytes(2000)

    monkeypatch.setattr(web, "_client", lambda: httpx.Client(timeout=0.1, trust_env=False))
    monkeypatch.setattr(web, "MAX_FILE_BYTES", 1000)
    with http_server(answer) as url:
        with pytest.raises(OSError, match="did not answer in time"):
            web.download(f"{url}/silent")
        with pytest.raises(OSError, match="past the limit"):
            web.download(f"{url}/long")
        assert web.download(f"{url}/long", 1990, 1995) == bytes(5)
