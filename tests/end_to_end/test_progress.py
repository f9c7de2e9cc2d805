"""What a run shows while it goes."""

import os
import pty
import re
import subprocess
from pathlib import Path

import httpx
import pytest

from support import HCA, TESTS, hca, make_dataset, start_hca

SLOW = "--method", "plugins:Sleepy"


def counts_in(text):
    return [int(done) for done in re.findall(r"(\d+) of 40 images", text)]


def test_a_terminal_gets_a_count_that_moves_within_a_batch():
    make_dataset("data", 40)
    ours, theirs = pty.openpty()
    command = [*HCA, "run", "data/images", "-o", "out", *SLOW, "--workers", "1"]
    environment = {**os.environ, "PYTHONPATH": TESTS, "TERM": "xterm"}
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=environment):
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
            while True:
                screen += os.read(ours, 4096)
    text = screen.decode()
    order = [
        "Looking in",
        "Found 40 images",
        "Checking the content",
        "Starting 1 worker on the CPU",
        " left",
    ]
    assert sorted(order, key=text.index) == order
    assert counts_in(text) == sorted(counts_in(text)) and len(set(counts_in(text))) > 8


@pytest.mark.parametrize(
    "more",
    [(), pytest.param(("--batch-size", 39), marks=pytest.mark.slow)],
    ids=["children", "dask"],
)
def test_a_log_gets_plain_lines(more):
    make_dataset("data", 40)
    Path("data/images/bad.jpg").write_text("not a photo")
    Path("data/images/0000.jpg").unlink()
    errors = hca(
        "run",
        "data/images",
        "-o",
        "out",
        *SLOW,
        "--workers",
        1,
        "--log-file",
        "logs/a",
        *more,
        status=1,
    ).stderr
    assert not re.search("[\r\x1b]|Done:", errors)
    assert len(set(counts_in(errors)) - {0, 20, 40}) >= 2 and counts_in(errors)[-1] == 40
    log = Path("logs/a").read_text()
    assert re.search(r"^\d{4}-\d\d-\d\d \S+ DEBUG Done: 0001 – ", log, re.M)
    assert "WARNING failed: bad.jpg: not an image" in log and "39 done, 1 failed" in log


def test_quiet_verbose_and_the_error_that_ends_a_run(dataset):
    assert hca("run", dataset, "-o", "out", "--method", "sf", "-q").stderr == ""
    assert (
        "To compute: superpixels 4"
        in hca("run", dataset, "-o", "b", "--method", "bsca", "-v", "--store", "s").stderr
    )
    hca("run", "nowhere", "-o", "c", "--log-file", "log", status=2)
    assert "ERROR nowhere: no such file" in Path("log").read_text()


@pytest.mark.slow
def test_the_dashboards_are_shown_on_request_and_need_their_logins():
    make_dataset("data", 120)
    with start_hca(
        "run", "data/images", "-o", "out", *SLOW, "--workers", 1, "--dashboard", "--log-file", "log"
    ) as process:
        lines = (line.split() for line in process.stderr if "dashboard:" in line)
        prefect, dask = next(lines), httpx.URL(next(lines)[-1])
        page = prefect[2].rstrip(",")
        assert httpx.get(dask).status_code == httpx.get(page).status_code == 200
        assert httpx.get(dask.copy_with(userinfo=b"")).status_code == 401
        assert httpx.post(f"{page}/api/flow_runs/count").status_code == 401
        assert (
            httpx.post(f"{page}/api/flow_runs/count", auth=tuple(prefect[-1].split(":"))).json()
            == 1
        )
        process.communicate()
    assert process.returncode == 0 and dask.password not in Path("log").read_text()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("run --method hca-s", ["plain,hca-sam", "plain,hca-self"]),
        ("run --export binary,cu", ["plain,binary,cutout"]),
        ("run pho", ["file,pho"]),
        ("experiment abl", ["plain,ablation"]),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": f"hca {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert hca(_HCA_COMPLETE="bash_complete", **words).stdout.split() == offered


def test_methods_lists_the_settings_of_the_job_at_hand():
    running, refining = (
        hca("methods", "hca-self", *more).stdout for more in ((), ("--for", "refine"))
    )
    assert "zoom.margin = 0.15" in running and "guide." not in running
    assert "guide.reach" in refining and "zoom." not in refining
    assert "fit.steps" in hca("methods", "--for", "fit").stdout
