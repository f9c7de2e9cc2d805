"""Refining and fusing other methods' maps, and the papers' experiments."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest

from hca_flows import fuse, refine
from hca_flows.evaluation.experiments.catalogue import EXPERIMENTS
from hca_flows.evaluation.experiments.runner import experiment
from hca_storage import InputError
from support import computed, hca, iou, load, save, scene


def blurred(mask, sigma):
    return cv2.GaussianBlur(mask * np.uint8(255), (0, 0), sigma)


def weak(mask, seed):
    noise = np.random.default_rng(seed).normal(70, 35, mask.shape)
    return (blurred(mask, 6) * 0.35 + noise).clip(0, 255).astype(np.uint8)


def make_weak_maps(folder, suffix="", seed=0, count=4):
    for number in range(count):
        save(f"{folder}/{number:04}{suffix}.png", weak(scene(number)[1], seed + number))
    return folder


@pytest.mark.parametrize("method", ["hca-self", "hca-dino", "hca"])
def test_refine_lifts_weak_maps(dataset, method):
    metrics = refine(dataset, make_weak_maps("weak"), "out", method=method).metrics
    assert metrics["refine"]["adaptive_f"] > metrics["weak"]["adaptive_f"] + 0.2
    assert metrics["refine"]["mae"] < metrics["weak"]["mae"] / 2


def test_refine_spares_an_excellent_map_and_follows_its_input():
    (left, on_left), (right, on_right) = scene(0, (150, 160)), scene(0, (150, 160))
    nothing = on_left & False
    marked = {"left": np.hstack([on_left, nothing]), "right": np.hstack([nothing, on_right])}
    inputs = {side: weak(mask, 0) for side, mask in marked.items()} | {
        "excellent": blurred(marked["left"], 2)
    }
    for name, grey in inputs.items():
        save(f"in/{name}.png", np.hstack([left, right]))
        save(f"maps/{name}.png", grey)
    assert computed(refine("in", "maps", "out"))["features"] == 1
    assert (load("out/excellent.png") == inputs["excellent"]).all()
    for side, mask in marked.items():
        assert iou(load(f"out/{side}.png") > 127, mask) > 0.8


def test_fuse_beats_its_inputs(dataset):
    folders = [make_weak_maps(name, f"_{name}", 10 * n) for n, name in enumerate("ABC")]
    plain = fuse(folders, "out", masks=dataset).metrics
    assert Path("out/0000.png").exists()
    assert plain["fuse"]["mae"] < min(plain[name]["mae"] for name in "ABC")
    assert fuse(folders, masks=dataset, mca=True).metrics["fuse"] != plain["fuse"]
    assert (
        fuse(folders, images=dataset, method="bsca").metrics["fuse"]["mae"] < plain["fuse"]["mae"]
    )


def test_a_map_missing_from_any_folder_is_a_failure_unless_common():
    folders = [make_weak_maps("short", "_HS", count=3), make_weak_maps("whole")]
    (failure,) = fuse(folders, "out").failed
    assert (failure["file"], Path(failure["reason"]).name) == ("0003", "short")
    common = fuse(folders, "out", common=True)
    assert (common.images, common.failed) == (3, [])
    with pytest.raises(InputError, match="--out is the folder"):
        fuse(["out", "whole"], "out")


def test_an_experiment_writes_its_table_and_figure(dataset):
    hca("experiment", "pyramid", dataset, "--out", "out")
    with Path("out/pyramid.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["levels"] for row in rows] == list("123456")
    assert all(float(row["max_f"]) > 0.8 and float(row["belief ms"]) > 0 for row in rows)
    assert "levels" in Path("out/pyramid.svg").read_text()


@pytest.mark.parametrize("name", sorted(set(EXPERIMENTS) - {"pyramid", "timing", "pixels"}))
def test_each_experiment_compares_different_things(dataset, name):
    maps = [make_weak_maps("A"), make_weak_maps("B", seed=9)]
    small = {"features.side": 96} if EXPERIMENTS[name].method == "hca" else {}
    rows, _ = experiment(name, dataset, "out", maps=maps, settings=small, every=4)
    assert len({row["mae"] for row in rows}) > len(rows) / 2
