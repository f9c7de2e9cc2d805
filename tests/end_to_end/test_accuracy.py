"""Floors on 40 images of ECSSD's tuning fifth. HCA_ECSSD names the dataset's folder."""

import os
from pathlib import Path

import pytest

from hca_flows import run
from support import require

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "max_f", "mae"),
    [
        ("hca-sam", 0.925, 0.032),
        ("hca-self", 0.925, 0.034),
        ("hca-dino", 0.87, 0.056),
        ("hca", 0.69, 0.135),
        ("bsca", 0.655, 0.195),
        ("deep-salience", 0.63, 0.26),
    ],
)
def test_accuracy(method, max_f, mae):
    root = Path(os.environ.get("HCA_ECSSD", "nowhere"))
    require(root.is_dir(), "needs ECSSD, in the folder that HCA_ECSSD names")
    photos = sorted((root / "images").iterdir())[::25]
    summary = run(photos, masks=root / "ground_truth_mask", method=method)
    assert summary.scored == 40
    assert summary.metrics[method]["max_f"] > max_f
    assert summary.metrics[method]["mae"] < mae
