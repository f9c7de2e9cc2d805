"""Real Prefect servers and Dask workers, killed and starved."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import plugins
from hca_flows import run
from hca_flows.runtime.flow import FIRST_IMAGES
from hca_storage.store.format import attach_store
from support import (
    TESTS,
    have_ended,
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

METHOD = "plugins:Contrast"
SERVICES = "hca_flows.runtime.services"
IMAGES, BATCH = 24, 4
ON_DASK = "run", "data", "--method", METHOD, "--batch-size", BATCH, "--workers", 2


@pytest.fixture
def expected():
    """The maps of an undisturbed run."""
    run(make_dataset("data", IMAGES), "expected", method=METHOD, store="expected-store")
    Path("calls").unlink()
    return maps_in("expected")


def calls():
    return Path("calls").read_text().split()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_run_leaves_nothing_behind_and_resumes(expected, ending):
    process = start_hca(*ON_DASK, "--out", "out", CONTRAST_SECONDS="0.3")
    wait_until(lambda: len(maps_in("out")) > FIRST_IMAGES)
    family = process.children(recursive=True)
    listening = [c for each in family for c in each.net_connections() if c.status == "LISTEN"]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    os.killpg(process.pid, ending)
    errors = process.communicate(timeout=15)[1]
    assert process.returncode == (130 if ending == signal.SIGINT else -9)
    assert "Traceback" not in errors
    wait_until(lambda: have_ended(family), seconds=5)
    assert 0 < len(maps_in("out")) < IMAGES

    hca("run", "data", "--method", METHOD, "--out", "out")
    assert maps_in("out") == expected
    assert len(calls()) <= IMAGES + 2 * BATCH


def test_workers_die_and_the_image_at_fault_is_isolated(expected):
    save("data/images/0005x.png", scene(0, (72, plugins.DEADLY_WIDTH))[0])
    process = start_hca(*ON_DASK, "--out", "out", CONTRAST_SECONDS="0.1")
    wait_until(lambda: len(maps_in("out")) > IMAGES // 2)
    with contextlib.suppress(ProcessLookupError):
        os.kill(int(calls()[-1]), signal.SIGKILL)
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 1
    assert "failed: 0005x.png: its worker died" in errors
    assert "Traceback" not in errors
    assert maps_in("out") == expected
    again = hca_json(*ON_DASK, "--out", "out", status=1)
    assert (len(again["failed"]), list(again["seconds"])) == (1, ["total"])


def test_in_a_small_job_faults_are_retried_or_reported():
    widths = {
        "deadly": plugins.DEADLY_WIDTH,
        "flaky": plugins.FLAKY_WIDTH,
        "broken": plugins.BROKEN_WIDTH,
    }
    for name, width in widths.items():
        save(f"in/{name}.png", scene(0, (72, width))[0])
    summary = run("in", "out", method=METHOD)
    assert [each["file"] for each in summary.failed] == ["broken.png", "deadly.png"]
    assert summary.failed[0]["reason"].startswith("contrast failed: ValueError: a lasting fault (")
    assert list(maps_in("out")) == ["flaky.png"]


def test_two_runs_and_gc_share_a_store(expected, store):
    arguments = "run", "data", "--method", METHOD, "--store", store
    attach_store(store, create=True)
    collections = []
    runs = [start_hca(*arguments, "--out", out, CONTRAST_SECONDS="0.2") for out in "ab"]
    while any(each.poll() is None for each in runs):
        collections.append(hca_json("store", "gc", "--older-than", "0s", "--store", store))
    assert [each.returncode for each in runs] == [0, 0]
    assert len(collections) > 1
    assert maps_in("a") == maps_in("b") == expected
    hca("store", "verify", "--store", store)


def test_a_second_run_into_the_same_folder_is_refused(dataset):
    first = start_hca("run", dataset, "--method", METHOD, "--out", "out", CONTRAST_SECONDS="5")
    wait_until(lambda: list(Path().glob("out/.hca-outputs/*.token")))
    assert "another run" in hca("run", dataset, "--method", "sf", "--out", "out", status=2).stderr
    first.kill()
    first.communicate()


def test_a_full_disk_breaks_off_and_resumes(expected, small_disk):
    disk, resize = small_disk
    resize("64k")
    arguments = "run", "data", "--method", METHOD, "--store", disk / "store", "--out", disk / "out"
    errors = hca(*arguments, status=4).stderr
    assert "No space left" in errors
    assert "the same command resumes" in errors
    resize("20m")
    hca(*arguments)
    assert maps_in(disk / "out") == expected


@pytest.mark.parametrize(
    ("server", "done"),
    [("serve_prefect", FIRST_IMAGES), ("serve_dask", FIRST_IMAGES), ("serve_dask", 0)],
)
def test_the_death_of_a_server_of_ours_ends_the_run_at_once(expected, server, done):
    process = start_hca(*ON_DASK, "--out", "out", CONTRAST_SECONDS="0.5")
    wait_until(lambda: len(maps_in("out")) > done)
    family = process.children(recursive=True)
    running(family, f"{SERVICES}.{server}")[0].kill()
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 4, errors
    assert "Traceback" not in errors
    wait_until(lambda: have_ended(family), seconds=5)
    hca("run", "data", "--method", METHOD, "--out", "out")
    assert maps_in("out") == expected


def test_a_stage_that_always_fails_stops_the_run_early_with_one_traceback():
    make_dataset("data", 100)
    arguments = "run", "data", "--out", "out", "--method", "plugins:Faulty"
    errors = hca(*arguments, status=2, tracebacks=1).stderr
    assert "return image[..., 7]" in errors
    assert "resumes" not in errors
    assert len(calls()) < 40
    hca("run", "data/images/0000.jpg", *arguments[2:], status=1, tracebacks=1)


def test_a_stage_that_fails_only_on_the_first_images_does_not_stop_it():
    make_dataset("data", 12, shape=(72, plugins.BROKEN_WIDTH))
    make_dataset("data", 12, first=12)
    for _ in range(2):
        assert len(run("data", "out", method=METHOD).failed) == len(maps_in("out")) == 12


def test_the_default_method_on_dask_equals_a_small_job(dataset):
    small = run(dataset, "small", store="small-store")
    process = start_hca("run", dataset, "--out", "large", "--batch-size", 1, "--workers", 2)
    wait_until(lambda: running(process.children(recursive=True), f"{SERVICES}.serve_dask"))
    errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0
    assert maps_in("large") == maps_in("small")
    assert "4 of 4 images" in errors
    assert errors.lower().count("prefect") == 1  # where it reports, and none of its logs
    assert run(dataset).metrics == small.metrics


def test_inside_a_users_flow_without_a_main_guard(expected):
    Path("mine.py").write_text(
        "from prefect import flow, get_client\n"
        "from hca_flows import run\n"
        "@flow\n"
        "def mine():\n"
        f"    run('data', 'out', method='{METHOD}')\n"
        "    print(sorted(f.name for f in get_client(sync_client=True).read_flows()))\n"
        "mine()\n"
    )
    patient = {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "120", "PYTHONPATH": TESTS}
    output = subprocess.check_output(
        [sys.executable, "mine.py"], env={**os.environ, **patient}, text=True
    )
    assert "['hca', 'mine']" in output
    assert maps_in("out") == expected
