import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy import stats

from hca_flows import evaluate, run, sweep
from support import computed, hca, hca_json, load, make_dataset, save, scene


def make_maps(folder, blur, pattern="{:04}.png", count=4):
    for number in range(count):
        save(
            Path(folder, pattern.format(number)),
            cv2.blur(scene(number)[1] * np.uint8(255), (blur, blur)),
        )
    return str(folder)


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_names_and_sizes_are_reconciled(dataset):
    make_maps("exact", 1, "ours_{:04}_v2.BMP")
    make_maps("small", 1)
    save("small/0001.png", load("small/0001.png")[::2, ::2])
    summary = evaluate(["exact", "small"], dataset / "masks")
    assert (summary.metrics["exact"]["mae"], summary.metrics["exact"]["iou"]) == (0, 1)
    assert summary.resized == {"exact": 0, "small": 1}
    assert summary.resized_files == {"small": ["0001.png"]}
    assert computed(evaluate("small", dataset)) == {}


def test_a_missing_map_fails_the_run_unless_common(dataset):
    make_maps("whole", 9)
    make_maps("partial", 9, count=3)
    arguments = "eval", "--maps", "whole", "--maps", "partial", "--masks", dataset / "masks"
    result = hca_json(*arguments, status=1)
    assert [each["file"] for each in result["failed"]] == ["0003.png"]
    assert "partial" in result["failed"][0]["reason"]
    assert result["metrics"]["whole"] == result["metrics"]["partial"]
    common = hca_json(*arguments, "--common")
    assert (common["images"], common["metrics"]) == (3, result["metrics"])


def test_a_corrupt_mask_is_named_and_its_map_still_made(dataset):
    (dataset / "masks/0002.png").write_bytes(b"")
    for _ in range(2):
        summary = run(dataset, "out", method="sf")
        assert summary.failed == [
            {"file": "0002.jpg", "reason": f"{dataset}/masks/0002.png: empty file"}
        ]
        assert (summary.scored, Path("out/0002.png").exists()) == (3, True)


def test_intervals_are_students(dataset):
    evaluate([make_maps("sharp", 3), make_maps("soft", 15)], dataset, "out")
    errors = {"sharp": [], "soft": []}
    for row in rows_of("out/report/images.csv"):
        errors[row["method"]].append(float(row["mae"]))
    soft = json.loads(Path("out/report/scores.json").read_text())["methods"]["soft"]
    own = stats.ttest_1samp(errors["soft"], 0).confidence_interval()
    assert soft["margins"]["mae"] == pytest.approx((own.high - own.low) / 2, abs=1e-5)
    difference, margin = soft["differences"]["sharp"]["mae"]
    paired = stats.ttest_rel(errors["soft"], errors["sharp"]).confidence_interval()
    assert (difference - margin, difference + margin) == pytest.approx(paired, abs=1e-5)


def test_a_config_gives_methods_on_datasets():
    for name, count in ("A", 4), ("B", 2):
        make_dataset(f"work/{name}", count)
    make_maps("work/theirs", 5)
    Path("work/eval.toml").write_text(
        "\ufeff[methods.soft-sf]\r\nmethod = 'sf'\r\nsf.colour_sigma = 30\r\n"
        "[datasets.A]\nimages = 'A'\nmaps.theirs = 'theirs'\n[datasets.B]\nimages = 'B'\n"
    )
    result = hca_json("eval", "--config", "work/eval.toml", "--out", "out")
    assert list(result["metrics"]) == ["A/soft-sf", "A/theirs", "B/soft-sf"]
    assert [row["dataset"] for row in rows_of("out/table.csv")] == ["A", "A", "B"]
    assert Path("out/B/report.html").exists()
    hca("eval", "--config", "work/eval.toml", "--out", "out")


def test_a_sweep_runs_the_network_once(dataset):
    summary = sweep(dataset, {"sca.steps": range(5), "sca.sharpness": [5, 25]}, "out")
    stages = hca_json("store", "status")["stages"]
    assert (stages["features"]["results"], stages["cca"]["results"]) == (4, 40)
    ranking = [float(row["max_f"]) for row in rows_of("out/ranking.csv")]
    assert ranking == sorted(ranking, reverse=True)
    assert ranking == pytest.approx([each["max_f"] for each in summary.metrics.values()], abs=1e-6)
    alone = run(dataset, settings={"sca.steps": 3, "sca.sharpness": 5})
    assert computed(alone).keys() <= {"assessment", "confidence", "measures"}
    assert list(alone.metrics.values()) == [summary.metrics["sca.steps=3 sca.sharpness=5"]]
