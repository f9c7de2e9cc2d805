"""Machines as people have them: shared, behind a proxy, limited, and with odd folders."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import hca_core
from hca_core import stacks
from hca_flows import run
from hca_flows.runtime.executors.limits import affordable_workers
from hca_flows.runtime.flow import FIRST_IMAGES
from servers import http_server
from strangers import ANN, BOB, TEAM, as_user, assert_all_ask_for_credentials
from support import (
    TESTS,
    computed,
    hca,
    hca_json,
    make_dataset,
    maps_in,
    running,
    save,
    scene,
    start_hca,
    wait_until,
)

pytestmark = pytest.mark.slow

ON_DASK = "run", "data", "--out", "out", "--method", "plugins:Contrast", "--batch-size", 2


def test_a_large_run_lets_nobody_in_and_nothing_out(tmp_path):
    """Behind a proxy, with a Prefect profile for another server, and with a long TMPDIR."""
    make_dataset("data", 12)
    (long := tmp_path / ("t" * 90)).mkdir()
    heard = []
    with http_server(lambda request, body: heard.append(request.path)) as outside:
        Path(".prefect").mkdir()
        Path(".prefect/profiles.toml").write_text(
            f"active = 'cloud'\n[profiles.cloud]\nPREFECT_API_URL = '{outside}/api'\n"
            "PREFECT_API_KEY = 'pnu_for_other_work'\n"
        )
        proxies = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], outside)
        process = start_hca(
            *ON_DASK, CONTRAST_SECONDS="1", TMPDIR=str(long), no_proxy="", NO_PROXY="", **proxies
        )
        wait_until(lambda: len(maps_in("out")) > FIRST_IMAGES or process.poll() is not None)
        family = process.children(recursive=True)
        assert assert_all_ask_for_credentials(family) >= 4  # two servers, a nanny and a worker
        (server,) = running(family, "hca_flows.runtime.services.serve_prefect")
        password = server.environ()["PREFECT_SERVER_API_AUTH_STRING"].partition(":")[2]
        lines = " ".join(word for each in family for word in each.cmdline())
        errors = process.communicate(timeout=100)[1]
    assert (process.returncode, heard) == (0, []), errors
    assert "reports to a Prefect server of its own" in errors
    assert password not in lines + errors


def test_a_wrong_api_key_is_one_line(dataset):
    with http_server(lambda request, body: (401, {}, b"{}")) as url:
        given = {"PREFECT_API_URL": f"{url}/api", "PREFECT_API_KEY": "pnu_mistyped"}
        errors = hca(*ON_DASK, "--quiet", status=2, **given).stderr
    assert errors.splitlines() == [
        f"hca: the Prefect server {url}/api refuses us (401); "
        "check PREFECT_API_KEY or PREFECT_API_AUTH_STRING"
    ]


@pytest.mark.parametrize("mode", [0o2775, 0o775], ids=["setgid", "plain"])
def test_two_users_share_a_groups_store_and_output(mode):
    ann, bob = as_user(ANN), as_user(BOB)
    os.chown(".", 0, TEAM)
    Path().chmod(mode)
    make_dataset("data", 2)
    arguments = "run", "data", "--out", "out", "--method", "plugins:Red"
    first = hca_json(*arguments, prefix=ann)
    make_dataset("data", 1, first=2)
    assert computed(hca_json(*arguments, prefix=bob)) == {"red": 1, "measures": 1, "scores": 1}
    assert (
        hca_json("store", "gc", "--older-than", "0s", prefix=bob)["forgotten_runs"][1]
        == first["run"]
    )
    assert not list(Path(".hca/packs").glob("*/*"))


def test_a_store_that_is_not_ours_is_no_cause_to_resume(dataset):
    run(dataset, method="sf")
    Path().chmod(0o777)
    errors = hca(
        "run", dataset, "--out", "out", "--method", "sf", status=2, prefix=as_user(BOB)
    ).stderr
    assert "Permission denied" in errors
    assert "resumes" not in errors


def test_a_read_only_home_and_install(dataset):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(hca_core.__file__).parent, "install/hca_core", ignore=ignored)
    Path().chmod(0o777)
    arguments = "run", dataset, "--out", "out", "--method", "sf", "--batch-size", 1, "--workers", 1
    path = str(Path("install").absolute())
    hca(*arguments, prefix=as_user(ANN), PYTHONPATH=path)
    assert len(maps_in("out")) == 4
    assert not list(Path("install").rglob("__pycache__"))


def test_odd_entries_of_a_folder_cost_one_image_each():
    longest = "n" * 252  # its map's name would have 256 bytes
    for seed, name in enumerate(["a.jpg", "b.jpg", "b.png/c.jpg", "private/d.jpg", longest]):
        save(f"photos/{name}", scene(seed)[0], format="JPEG")
    Path("photos/loop.jpg").symlink_to("loop.jpg")
    Path("photos/back").symlink_to(".")
    Path("photos/private").chmod(0)
    Path().chmod(0o777)
    arguments = "run", "photos", "--out", "out", "--method", "plugins:Red"
    for _ in range(2):
        summary = hca_json(*arguments, status=1, prefix=as_user(ANN))
        assert {Path(each["file"]).name: each["reason"] for each in summary["failed"]} == {
            "loop.jpg": "cannot be read: Too many levels of symbolic links",
            longest: f"cannot write {longest}.png: File name too long",
            "private": "cannot be read: Permission denied",
        }
    written = {str(path) for path in Path("out").rglob("*.png") if path.is_file()}
    assert written == {"out/a.png", "out/b.jpg.png", "out/b.png/c.png"}


@pytest.mark.parametrize(
    ("membership", "limits", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/job/step", {"job/memory.max": str(6 << 30), "job/step/memory.max": "max"}, 4),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": str(1 << 30)}, 1),
        ("1:cpu:/job", {"cpu/job/cpu.cfs_quota_us": "200", "cpu/job/cpu.cfs_period_us": "100"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_the_worker_count_follows_cgroups(tmp_path, monkeypatch, membership, limits, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    monkeypatch.setattr(os, "sysconf", lambda name: 1 << 20)  # a terabyte of memory
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert affordable_workers(tmp_path) == workers


def test_a_gpu_that_torch_cannot_use_is_named_and_the_cpu_works(dataset):
    """The driver lists a GPU, and torch's real attempt to use it fails."""
    Path("bin").mkdir()
    Path("bin/nvidia-smi").symlink_to(sys.executable)
    Path("bin/listed_gpu.py").write_text(
        "import torch\nfrom hca_core.methods.hca_self import HcaSelf\n"
        "torch.cuda.device_count = lambda: 1\n"
    )
    machine = {
        "PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}",
        "PYTHONPATH": f"bin:{TESTS}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    arguments = "run", dataset, "--out", "out", "--method", "listed_gpu:HcaSelf"
    process = hca(*arguments, "--json", **machine)
    assert json.loads(process.stdout)["failed"] == []
    assert process.stderr.count("Using the CPU, because torch cannot use this machine's GPU") == 1
    assert (
        "torch cannot use that GPU"
        in hca(*arguments, "--device", "cuda", status=2, **machine).stderr
    )


def test_stacks_shrink_until_they_fit_in_memory(monkeypatch):
    import torch

    def double(values):
        if len(values) > room:
            raise torch.OutOfMemoryError
        return {"values": values * 2}

    monkeypatch.setitem(stacks.STACK_SIZES, "cpu", 8)
    images, room = [{"values": np.array([number])} for number in range(3)], 1
    assert [each["values"].item() for each in stacks.in_stacks(double, images, "cpu")] == [0, 2, 4]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        stacks.in_stacks(double, images, "cpu")
