from pathlib import Path

import pytest

from hca_core import SettingsError
from hca_flows import fit, run
from hca_storage import InputError
from support import computed, make_dataset

SMALL = {
    "fit": {"steps": 30, "hidden": 16},
    "features.patches": 100,
    "teacher.features.patches": 200,
}


def test_a_fitted_prior_is_cached_seeded_and_finds_new_objects(dataset):
    first = fit(dataset, "a.safetensors", settings=SMALL)
    assert (computed(first)["fit"], first.metrics) == (4, {})
    assert computed(fit(dataset, "a.safetensors", settings=SMALL)) == {}
    fit(dataset / "images", "b.safetensors", settings=SMALL, store="other")
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()

    unseen, own = make_dataset("unseen", 3, first=10), {"prior.weights": "a.safetensors"}
    assert run(unseen, settings=own).metrics["hca-self"]["iou"] > 0.8
    assert computed(fit(dataset, "a.safetensors", settings={**SMALL, "fit.seed": 1})) == {"fit": 4}
    rerun = computed(run(unseen, settings=own, dry_run=True))
    assert ("prior" in rerun, "features" in rerun) == (True, False)


def test_another_file_is_not_overwritten(dataset):
    with pytest.raises(InputError, match="not a prior"):
        fit(dataset, dataset / "images/0000.jpg")


def test_a_prior_needs_the_backbone_that_it_was_fitted_on(dataset):
    with pytest.raises(SettingsError, match=r"fitted with features.blocks = \[8, 10\]"):
        run(dataset, settings={"features.blocks": [9, 11]})


@pytest.mark.parametrize("quality", ["fast", "best"])
def test_qualities(dataset, quality):
    assert run(dataset, "out", quality=quality).metrics["hca-self"]["iou"] > 0.85
