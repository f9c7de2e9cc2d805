import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import plugins
from hca_flows.evaluation.nightly.config import NightlyConfig
from hca_flows.evaluation.nightly.night import accept, run_night
from hca_storage import InputError
from hca_storage.store.format import attach_store
from hca_storage.store.history import History
from nights import CONFIG, ONCE, verdicts, write_config
from support import computed, hca, hca_json, make_dataset, program, save, scene

pytestmark = pytest.mark.slow


def test_a_regression_fails_until_it_is_accepted(dataset, webhook, browser):
    write_config()
    hca(*ONCE)
    assert computed(hca_json(*ONCE)) == {}

    write_config(midpoint=0.01)
    first = hca(*ONCE, status=3)
    assert "settings: finish.midpoint 0.5 → 0.01" in first.stderr
    assert webhook["/hush"][0]["regressions"][0]["drops"]["iou"] > 0.005
    hca("store", "gc", "--older-than", "0s")
    hca(*ONCE, status=3)
    assert "hush" not in first.stderr + Path("out/trend.html").read_text()

    page = browser.new_page()
    page.goto(Path("out/trend.html").absolute().as_uri())
    captions = page.locator(".regression article").first.locator("figcaption").all_inner_texts()
    assert captions == ["Image", "Mask", "Baseline", "Tonight"]
    assert "4 nights" in page.title()

    hca("nightly", "nightly.toml", "--accept")
    hca(*ONCE)
    assert (len(webhook["/hush"]), len(webhook["/ping"])) == (2, 3)


def test_a_metric_that_the_baseline_lacks_fails_the_night_until_it_is_accepted(dataset):
    write_config()
    run_night(CONFIG)
    history = History(attach_store(".hca"), "nightly")
    baseline = history.baseline()
    baseline["discs/mine"]["metrics"].remove("boundary_iou")  # as 0.2.0 wrote it
    history.set_baseline(baseline)
    assert run_night(CONFIG).regressions == []
    write_config("metrics = ['boundary_iou']")
    assert "has no boundary_iou" in run_night(CONFIG).explanation()[0]
    accept(NightlyConfig.read(CONFIG))
    assert run_night(CONFIG).regressions == []


def test_added_images_are_no_regression_but_a_slow_drift_is(store):
    make_dataset("data", 8)
    write_config("tolerance = 0.2\nmetrics = ['iou']", store=store)
    first = run_night(CONFIG)
    make_dataset("data", 4, first=8)
    for number in range(8, 12):
        save(f"data/masks/{number:04}.png", ~scene(number)[1])
    grown = run_night(CONFIG)
    assert (
        first.summary.metrics["discs/mine"]["iou"] - grown.summary.metrics["discs/mine"]["iou"]
        > 0.2
    )
    assert (grown.regressions, computed(grown.summary)["sca"]) == ([], 4)

    found = []
    for pair in (0, 1), (2, 3):  # each night loses at most 2 of 12 images: within the tolerance
        for number in pair:
            save(f"data/masks/{number:04}.png", ~scene(number)[1])
        found.append(run_night(CONFIG).regressions)
    assert found[0] == []
    assert found[1][0]["changes"] == ["data: 4 masks changed"]
    assert {each["name"] for each in found[1][0]["worse"]} == {"0000", "0001", "0002", "0003"}


def remove_masks():
    for number in 1, 2, 3:
        Path(f"data/masks/{number:04}.png").unlink()


def rename_method():
    Path(CONFIG).write_text(Path(CONFIG).read_text().replace("methods.mine", "methods.other"))


@pytest.mark.parametrize(("change", "lost"), [(remove_masks, 3), (rename_method, 4)])
def test_lost_coverage_fails_until_it_is_accepted(dataset, webhook, change, lost):
    write_config(method="plugins:Red")
    run_night(CONFIG)
    change()
    for _ in range(2):
        assert [each["lost"] for each in run_night(CONFIG).regressions] == [lost]
    assert f"{lost} of the baseline's images are no longer scored" in webhook["/hush"][0]["text"]
    accept(NightlyConfig.read(CONFIG))
    run_night(CONFIG)
    assert verdicts() == ["passed", "regressed", "regressed", "passed"]


def test_renamed_images_are_not_lost(dataset):
    write_config(method="plugins:Red")
    run_night(CONFIG)
    for path in list(dataset.glob("*/*")):
        path.rename(path.with_name(f"new-{path.name}"))
    assert run_night(CONFIG).regressions == []


def test_a_night_with_failed_images_cannot_be_accepted(dataset):
    write_config(method="plugins:Contrast")
    run_night(CONFIG)
    for number in 1, 2, 3:
        (dataset / f"images/{number:04}.jpg").write_bytes(b"")
    assert "3 images failed" in hca_json(*ONCE, "--accept", status=2)["error"]
    make_dataset("data", 4)
    for number in 1, 2, 3:
        save(f"data/masks/{number:04}.png", np.roll(scene(number)[1], 12, axis=1))
    assert run_night(CONFIG).regressions[0]["compared"] == 4


def spoil_every_photo():
    for path in Path("data/images").iterdir():
        path.write_bytes(b"")


def add_a_bad_photo_with_a_latin_1_name():
    save(os.fsdecode(b"data/images/caf\xe9.jpg"), scene(0, (72, plugins.BROKEN_WIDTH))[0])
    save(os.fsdecode(b"data/masks/caf\xe9.png"), scene(0, (72, plugins.BROKEN_WIDTH))[1])


@pytest.mark.parametrize(
    ("mishap", "status", "verdict", "told"),
    [
        (lambda: shutil.rmtree("data"), 2, "broke off", "no such file or folder"),
        (spoil_every_photo, 1, "images failed", "4 images failed, first discs/0000.jpg"),
        (add_a_bad_photo_with_a_latin_1_name, 1, "images failed", "first discs/caf?.jpg"),
        (lambda: write_config(method="plugins:Buggy"), 5, "broke off", "KeyError: 'oops'"),
        (lambda: write_config("tolerance = -1"), 2, "broke off", "tolerance = -1"),
    ],
)
def test_any_night_that_does_not_pass_is_told_of(dataset, webhook, mishap, status, verdict, told):
    write_config(method="plugins:Contrast")
    run_night(CONFIG)
    mishap()
    hca_json(*ONCE, status=status, tracebacks=status == 5)
    (message,) = webhook["/hush"]
    assert (message["verdict"], len(webhook["/ping"])) == (verdict, 1)
    assert told in message["text"]
    assert verdicts() == ["passed", verdict]
    assert verdict in Path("out/trend.html").read_text()


def test_the_webhook_hears_when_nothing_else_can_be_written(dataset, webhook):
    write_config(store="data")
    with pytest.raises(InputError, match="not a store"):
        run_night(CONFIG)
    Path(CONFIG).write_text("[nightly")
    with pytest.raises(ValueError, match="not valid TOML"):
        run_night(CONFIG)
    assert [each["verdict"] for each in webhook["/hush"]] == ["broke off"] * 2
    assert not Path(".hca").exists()


def test_nights_never_overlap(dataset, store, webhook):
    write_config(store=store)
    history = History(attach_store(store, create=True), "nightly")
    with history.exclusive(), pytest.raises(InputError, match="another night"):
        run_night(CONFIG)
    assert verdicts(store) == [webhook["/hush"][0]["verdict"]] == ["skipped"]


def test_the_trend_names_the_checkpoint_settings_and_commit(dataset):
    shutil.copytree("data/masks", "predictions")
    Path(CONFIG).write_text(
        "out = 'out'\n[datasets.d]\nimages = 'data'\nmaps.mine = 'predictions'\n"
        "[methods.hca-self]\nsca.steps = 3\n"
    )
    git = program("git"), "-c", "user.name=test", "-c", "user.email=test@example.org"
    for command in ["init", "-q"], ["add", CONFIG], ["commit", "-qm", "Add a config"]:
        subprocess.run([*git, *command], check=True)
    run_night(CONFIG)
    page = Path("out/trend.html").read_text()
    assert subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12] in page
    assert "hca-self: sca.steps = 3" in page
    assert re.search(r"duts\.safetensors \(\w{10}\)", page)
    assert re.search(r"/predictions \(\w{10}\)", page)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cron = '61 * * * *'", "not a cron schedule"),
        ("cron = '0 0 2 * * *'", "five fields"),
        ("cron = '0 0 31 2 *'", "never comes"),
        ("timezone = 'Europe/Pariss'", "Europe/Paris'"),
        ("cronn = ''", "cronn"),
    ],
)
def test_a_wrong_schedule_is_refused(line, message):
    write_config(line)
    with pytest.raises(ValueError, match=message):
        NightlyConfig.read(CONFIG)


def test_crons_own_shorthand_is_a_schedule():
    write_config("cron = '@daily'\ntimezone = 'Asia/Tokyo'")
    assert f"{NightlyConfig.read(CONFIG).nightly.next_time():%H:%M %Z}" == "00:00 JST"
