import json
import re
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from hca_flows.nightly.config import NightlyConfig
from hca_flows.nightly.night import run_night
from hca_storage import InputError
from hca_storage.history import History
from hca_storage.store import attach_store
from servers import ask
from support import (
    computed,
    have_ended,
    hca,
    hca_json,
    make_dataset,
    save,
    scene,
    start_hca,
    wait_until,
)


def write_config(nightly="", midpoint=0.5, store=".hca"):
    Path("nightly.toml").write_text(
        f"out = 'out'\nstore = '{store}'\n[nightly]\n{nightly}\n[datasets.discs]\nimages = 'data'\n"
        f"[methods.bsca]\nfinish.steepness = 12\nfinish.midpoint = {midpoint}\n"
    )
    return NightlyConfig.read("nightly.toml")


@pytest.fixture
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hush", received
        server.shutdown()


def test_a_regression_fails_until_it_is_accepted(dataset, webhook, browser):
    url, received = webhook
    once = "nightly", "nightly.toml", "--once"
    write_config()
    hca(*once)
    assert computed(hca_json(*once)) == {}

    write_config(f"webhook = '{url}'", midpoint=0.01)
    first = hca(*once, status=3)
    assert "settings: finish.midpoint 0.5 → 0.01" in first.stderr
    assert received[0]["regressions"][0]["drops"]["iou"] > 0.005
    hca("store", "gc", "--older-than", "0s")
    hca(*once, status=3)
    assert "hush" not in first.stderr + Path("out/trend.html").read_text()

    page = browser.new_page()
    page.goto(Path("out/trend.html").absolute().as_uri())
    captions = page.locator(".regression article").first.locator("figcaption").all_inner_texts()
    assert captions == ["Image", "Mask", "Baseline", "Tonight"]
    assert "4 nights" in page.title()

    hca("nightly", "nightly.toml", "--accept")
    hca(*once)
    assert len(received) == 2


def test_added_images_are_no_regression_but_a_slow_drift_is(store):
    make_dataset("data", 8)
    config = write_config("tolerance = 0.2\nmetrics = ['iou']", store=store)
    first = run_night(config)
    make_dataset("data", 4, first=8)
    for number in range(8, 12):
        save(f"data/masks/{number:04}.png", ~scene(number)[1])
    grown = run_night(config)
    assert (
        first.summary.metrics["discs/bsca"]["iou"] - grown.summary.metrics["discs/bsca"]["iou"]
        > 0.2
    )
    assert (grown.regressions, computed(grown.summary)["sca"]) == ([], 4)

    verdicts = []
    for pair in (0, 1), (2, 3):  # each night loses at most 2 of 12 images: within the tolerance
        for number in pair:
            save(f"data/masks/{number:04}.png", ~scene(number)[1])
        verdicts.append(run_night(config).regressions)
    assert verdicts[0] == []
    assert verdicts[1][0]["changes"] == ["data: 4 masks changed"]
    assert {each["name"] for each in verdicts[1][0]["worse"]} == {"0000", "0001", "0002", "0003"}


def test_nights_never_overlap(dataset, store):
    config = write_config(store=store)
    history = History(attach_store(store, create=True), "nightly")
    with history.exclusive(), pytest.raises(InputError, match="another night"):
        run_night(config)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cron = '61 * * * *'", "cron"),
        ("timezone = 'Europe/Pariss'", "Europe/Paris'"),
        ("cronn = ''", "cronn"),
    ],
)
def test_a_wrong_schedule_is_refused(line, message):
    with pytest.raises(ValueError, match=message):
        write_config(line)


def test_a_real_schedule_catches_a_planted_regression(dataset):
    run_night(write_config())
    write_config("cron = '* * * * *'\ntimezone = 'Asia/Tokyo'", midpoint=0.01)
    process = start_hca("nightly", "nightly.toml")
    try:
        api = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0] + "/api"
        ended = {
            "state": {"type": {"any_": ["FAILED", "COMPLETED", "CRASHED"]}},
            "deployment_id": {"is_null_": False},
        }
        (night, *_) = wait_until(
            lambda: ask(api, "flow_runs", flow_runs=ended), seconds=200, pause=2
        )
        assert night["state_type"] == "FAILED"
        assert "Regression in discs/bsca" in night["state"]["message"]
        assert ask(api, "deployments")[0]["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
        time.sleep(3)  # a night is announced just after its state is sent
    finally:
        family = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        _, log = process.communicate(timeout=60)
    assert "Regression in discs/bsca" in log
    wait_until(lambda: have_ended(family), seconds=10)
