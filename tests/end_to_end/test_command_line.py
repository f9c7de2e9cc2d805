import json
from pathlib import Path

import pytest

from support import computed, hca, hca_json, load, maps_in


def test_demo():
    assert "6 done, 0 failed" in hca("demo").stdout
    astronaut = load("demo/astronaut.png")
    assert astronaut.shape == (512, 512)
    assert astronaut[100:150, 200:250].mean() > 200 > 30 > astronaut[:60, 450:].mean()


def test_a_corrupt_image_is_named_once_and_then_for_free(dataset):
    bad = dataset / "images/0002.jpg"
    bad.write_bytes(bad.read_bytes()[:1500])
    arguments = "run", dataset, "--out", "out", "--method", "sf"
    first = hca(*arguments, status=1)
    assert "0002.jpg: truncated JPEG" in first.stderr
    assert "max F" in first.stdout
    assert sorted(maps_in("out")) == ["0000.png", "0001.png", "0003.png"]
    again = hca_json(*arguments, status=1)
    assert again["failed"] == [{"file": "0002.jpg", "reason": "truncated JPEG"}]
    assert (computed(again), list(again["seconds"])) == ({}, ["total"])
    assert "store" in hca_json(*arguments, "--retry-failed", status=1)["seconds"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out out", "nowhere: no such file or folder"),
        ("data --out data/images/0000.jpg", "is a file"),
        ("data --out out --masks data/none", "no such file"),
        ("data --out out --set sca.step=3", "did you mean 'sca.steps'"),
        ("data --out out --set sca.steps", "not KEY=VALUE"),
        ("data --out out --workers 0", "workers = 0"),
        ("data --out out --device cuda:99", "no such GPU"),
        ("data --out out --export cutouts", "did you mean 'cutout'"),
        ("data --out out --config bad.toml", "bad.toml is not valid TOML"),
        ("data --out out --config typo.toml", "did you mean 'workers'"),
        ("data --out out --store nonsense://x", "nonsense"),
    ],
)
def test_wrong_usage_is_one_line(dataset, arguments, message):
    Path("bad.toml").write_text("[sca")
    Path("typo.toml").write_text("worker = 2")
    errors = hca("run", *arguments.split(), "--quiet", "--method", "bsca", status=2).stderr
    assert message in errors
    assert errors.count("\n") == 1
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "tracebacks"),
    [
        ("run data", 2, 0),
        ("run data --out out --workers many", 2, 0),
        ("eval", 2, 0),
        ("store gc --older-than 3", 2, 0),
        ("nightly none.toml --once", 2, 0),
        ("run data --out out --method plugins:Buggy", 5, 1),
        ("run data --out out --method plugins:Quitting", 5, 1),
    ],
)
def test_any_error_has_its_own_status_and_its_json(dataset, arguments, status, tracebacks):
    process = hca(*arguments.split(), "--json", status=status, tracebacks=tracebacks)
    assert json.loads(process.stdout)["status"] == status
    assert "resumes" not in process.stderr


def test_what_a_plug_in_prints_stays_out_of_the_json(dataset):
    assert hca_json("run", dataset, "--out", "out", "--method", "plugins:Chatty")["images"] == 4


@pytest.mark.parametrize("command", ["", "run", "store", "store gc"])
def test_help_can_be_piped(command):
    shown = hca(*command.split(), "--help")
    assert shown.stdout.startswith(f"Usage: hca {command}") and not shown.stderr


def test_flags_override_a_config(dataset):
    Path("run.toml").write_text(
        "method = 'bsca'\nstore = 'cache'\n[sca]\nsteps = 4\nsharpness = 9\n"
    )
    hca("run", dataset, "--out", "out", "--config", "run.toml", "--set", "sca.steps=6")
    same = "--method", "bsca", "--set", "sca.steps=6", "--set", "sca.sharpness=9"
    assert computed(hca_json("run", dataset, "--out", "out", *same, HCA_STORE="cache")) == {}


def test_without_network_or_cache_the_error_says_how_to_supply_weights(dataset, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    errors = hca("run", dataset, "--out", "out", status=2, **offline).stderr
    assert "--set features.weights=FILE" in errors
