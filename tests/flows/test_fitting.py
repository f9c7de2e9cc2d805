import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from hca_core import SettingsError, WeightsError
from hca_core.methods import configure
from hca_core.weights import locate_weights
from hca_flows import fit, run
from hca_storage import InputError, open_store
from hca_storage.store.format import attach_store
from hca_storage.store.gc import collect_garbage
from support import computed, load, make_dataset, save, scene

SMALL = {
    "fit": {"steps": 80, "hidden": 16},
    "features.patches": 100,
    "teacher.features.patches": 100,
    "teacher.zoom.patches": 100,
}


@pytest.mark.slow
def test_a_fitted_prior_is_cached_seeded_and_finds_new_objects(dataset):
    first = fit(dataset, "a.safetensors", settings=SMALL)
    assert (computed(first)["fit"], first.metrics) == (4, {})
    collect_garbage(attach_store(".hca"))
    assert computed(fit(dataset, "a.safetensors", settings=SMALL)) == {}
    fit(dataset / "images", "b.safetensors", settings=SMALL, store="other")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()

    unseen, own = make_dataset("unseen", 3, first=10), {"prior.weights": "a.safetensors"}
    assert run(unseen, settings=own).metrics["hca-self"]["iou"] > 0.8
    assert computed(fit(dataset, "a.safetensors", settings={**SMALL, "fit.seed": 1})) == {"fit": 4}
    rerun = computed(run(unseen, settings=own, dry_run=True))
    assert ("prior" in rerun, "features" in rerun) == (True, False)
    collect_garbage(attach_store(".hca"), older_than=0)
    assert not list(Path(".hca/manifests").glob("fit-*/*"))


def test_another_file_is_not_overwritten(dataset):
    with pytest.raises(InputError, match="not a prior"):
        fit(dataset, dataset / "images/0000.jpg")


def test_a_prior_needs_the_backbone_that_it_was_fitted_on(dataset):
    with pytest.raises(SettingsError, match=r"fitted with features.blocks = \[8, 10\]"):
        run(dataset, settings={"features.blocks": [9, 11]})


def test_a_prior_needs_the_very_weights_that_it_was_fitted_on(dataset):
    shutil.copy(locate_weights(configure().features.weights), "own.safetensors")
    own = {"features.weights": "own.safetensors"}
    assert computed(run(dataset, settings=own, dry_run=True))["features"] == 4
    with Path("own.safetensors").open("r+b") as file:
        file.seek(-4000, os.SEEK_END)
        file.write(bytes(64))
    with pytest.raises(WeightsError, match=r"fitted on other features\.weights"):
        run(dataset, settings=own)


def test_the_second_pass_is_kept_apart():
    photo = scene(0, (96, 96))[0]
    save("in/a.png", np.pad(photo, ((0, 0), (192, 0), (0, 0)), "edge"))
    run("in")
    store, stages = open_store(), ["features", "prior", "subject", "cca", "confidence"]
    plain = {stage: store.get("a", stage) for stage in stages}
    run("in", "out", quality="best")
    assert (store.get("a", "features")["tokens"] == plain["features"]["tokens"]).all()
    assert all(
        (store.get("a", stage) == plain[stage]).all() for stage in ("prior", "subject", "cca")
    )
    assert (store.get("a", "finish") == load("out/a.png")).all()
    second = [store.get("a", "prior", crop=True), *store.get("a", "sca", crop=True).values()]
    assert second[-1].shape != plain["cca"].shape
    assert store.get("a", "confidence") != plain["confidence"]


@pytest.mark.parametrize("quality", ["fast", "best"])
def test_qualities(dataset, quality):
    assert run(dataset, "out", quality=quality).metrics["hca-self"]["iou"] > 0.85
