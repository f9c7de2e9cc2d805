"""How work is grouped: into calls, between GPUs and CPUs, and by the photos' size."""

import re
from pathlib import Path

import numpy as np

from hca_core.methods import configure
from hca_flows import run
from hca_flows.options import Options
from hca_flows.plan.batch import Outcome
from hca_flows.plan.batching import cut_into_batches
from hca_flows.plan.job import Job
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.run import Run
from hca_storage.datasets.finding import find_photos
from support import hca_json, load, make_dataset, save, scene


def planned(folder, method):
    job, options = Job("run", find_photos([folder]), {"method": method.graph()}), Options()
    with Errands(options) as errands:
        started = Run(job, errands)
    return started, started.loose.first_plan


def test_a_batched_stage_takes_photos_together_until_one_fails_it(dataset):
    Path(dataset, "images/empty.jpg").touch()
    arguments = "run", dataset, "--out", "out", "--method", "stacked:Counting", "--workers", 1
    assert [each["file"] for each in hca_json(*arguments, status=1)["failed"]] == ["empty.jpg"]
    assert {load(path).max() for path in Path("out").glob("*.png")} == {4}

    save(dataset / "images/wide.jpg", scene(9, (72, 93))[0])
    failed = hca_json(*arguments, "--store", "other", "--out", "alone", status=1)["failed"]
    assert failed[1]["file"] == "wide.jpg"
    place = re.fullmatch(
        r"count failed: ValueError: too wide \((.*), line (\d+)\)", failed[1]["reason"]
    )
    assert "too wide" in Path(place[1]).read_text().splitlines()[int(place[2]) - 1]
    assert [load(path).max() for path in Path("alone").glob("*.png")] == [1] * 4


def test_a_gpu_worker_gets_only_its_own_stages_of_each_pass(dataset):
    started, plan = planned(dataset, configure("hca-self", quality="best"))
    (batch,), parts = (
        cut_into_batches(started.loose.state.keyed, plan, started.context(plan), 64),
        [],
    )
    while batch.is_accelerated:
        part = batch.first_part()
        parts.append({step.name for step in part.todo})
        batch = batch.after(part, Outcome())
    assert parts == [
        {"features"},
        {"superpixels", "prior", "subject", "sca", "cca", "finish"},
        {"features"},
    ]


def test_large_photos_count_as_more_work():
    costs = [
        planned(make_dataset(f"data{side}", 1, shape=(side, side)), configure("sf"))[1].cost_ms[0]
        for side in (100, 2000)
    ]
    assert costs[1] > 3 * costs[0]


def test_a_photo_too_long_for_an_export_fails_alone(dataset):
    save(dataset / "images/long.png", np.zeros((2, 66_000, 3), np.uint8))
    summary = run(dataset, "out", method="sf", export=["overlay"])
    assert summary.failed == [
        {"file": "long.png", "reason": "too long for a .jpg, which ends at 65,500 pixels"}
    ]
    assert len(list(Path("out/overlays").iterdir())) == 4
