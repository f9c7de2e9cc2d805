import warnings

import cv2
import numpy as np
import py_sod_metrics as oracle
import pytest
from scipy.spatial import KDTree

from hca_core.metrics.scores import PER_IMAGE, scores, summarise
from support import scene


def boundary_iou_by_definition(found, mask):
    def rim(shape):
        outside = KDTree(np.argwhere(~np.pad(shape, 1)) - 1)
        pixels = np.argwhere(shape)
        near = outside.query(pixels, p=np.inf)[0] <= max(round(0.02 * np.hypot(*shape.shape)), 1)
        return set(map(tuple, pixels[near]))

    return len(rim(found) & rim(mask)) / max(len(rim(found) | rim(mask)), 1)


def reference(pairs):
    def handler(kind, **more):
        return kind(with_dynamic=True, with_adaptive=True, with_binary=True, **more)

    with warnings.catch_warnings(action="ignore"):
        ratios = oracle.FmeasureV2(
            {
                "iou": handler(oracle.IOUHandler),
                "precision": handler(oracle.PrecisionHandler),
                "recall": handler(oracle.RecallHandler),
            }
        )
        kinds = (
            oracle.Fmeasure,
            oracle.Emeasure,
            oracle.Smeasure,
            oracle.WeightedFmeasure,
            oracle.MAE,
        )
        found = {}
        for metric in [*(kind() for kind in kinds), ratios]:
            for grey, mask in pairs:
                metric.step(grey, mask * np.uint8(255))
            found |= metric.get_results()
    prepared = [oracle.utils.prepare_data(grey, mask * np.uint8(255)) for grey, mask in pairs]
    return found["pr"], {
        "max_f": found["fm"]["curve"].max(),
        "mean_f": found["fm"]["curve"].mean(),
        "adaptive_f": found["fm"]["adp"],
        "adaptive_precision": found["precision"]["adaptive"],
        "adaptive_recall": found["recall"]["adaptive"],
        "mae": found["mae"],
        "mse": np.mean([((values - mask) ** 2).mean() for values, mask in prepared]),
        "iou": found["iou"]["binary"],
        "s_measure": found["sm"],
        "max_e": found["em"]["curve"].max(),
        "mean_e": found["em"]["curve"].mean(),
        "adaptive_e": found["em"]["adp"],
        "weighted_f": found["wfm"],
        "boundary_iou": np.mean([boundary_iou_by_definition(v > 0.5, m) for v, m in prepared]),
    }


def cases():
    random, shape = np.random.default_rng(0), (41, 57)
    disc = scene(0, shape)[1]
    corner, last_row = np.zeros((2, *shape), dtype=bool)
    corner[0, 0] = last_row[-3:, 5:20] = True
    masks = [disc, ~disc, random.random(shape) > 0.8, corner, last_row, disc & False, disc | True]
    maps = [
        random.integers(0, 256, shape),
        random.integers(60, 131, shape),
        cv2.blur(disc * 255.0, (9, 9)),
        disc * 255,
        random.integers(0, 3, shape),
        *(np.full(shape, level) for level in (0, 77, 128, 255)),
    ]
    return [(grey.astype(np.uint8), mask) for grey in maps for mask in masks]


@pytest.mark.parametrize(("grey", "mask"), cases())
def test_each_image_agrees_with_pysodmetrics(grey, mask):
    ours = dict(zip(PER_IMAGE, scores.function(grey, mask)["values"], strict=True))
    assert ours == pytest.approx(reference([(grey, mask)])[1], abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_weighted_f_agrees_however_far_the_false_alarms_lie(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(150, 420, 2)
    mask = random.random(shape) < 4 / shape.prod()
    mask[-20:, :30] = True
    grey = random.integers(0, 256, shape, np.uint8) * ((random.random(shape) < 0.01) | mask)
    ours = dict(zip(PER_IMAGE, scores.function(grey, mask)["values"], strict=True))
    assert ours["weighted_f"] == pytest.approx(reference([(grey, mask)])[1]["weighted_f"], rel=1e-6)


def test_a_dataset_agrees_with_pysodmetrics():
    evaluation = summarise(enumerate(scores.function(*pair) for pair in cases()))
    curves, metrics = reference(cases())
    assert evaluation.metrics == pytest.approx(metrics, abs=1e-4)
    assert evaluation.curves["precision"][::-1] == pytest.approx(curves["p"], abs=1e-4)
    assert evaluation.curves["recall"][::-1] == pytest.approx(curves["r"], abs=1e-4)


def test_an_object_on_the_last_row_has_an_s_measure():
    # The reference gives NaN here, since two of its four regions are empty.
    mask = np.arange(12).reshape(3, 4) >= 10
    values = scores.function(mask * np.uint8(255), mask)["values"]
    assert values[PER_IMAGE.index("s_measure")] == pytest.approx(1)


def test_boundary_iou_sees_an_outline_that_iou_hardly_does():
    # The diagonal is 500, so each square's rim is 10 wide, and the two rims share half of that.
    mask, fat = np.zeros((2, 300, 400), dtype=bool)
    mask[50:250, 50:250] = fat[45:255, 45:255] = True
    values = dict(zip(PER_IMAGE, scores.function(fat * np.uint8(255), mask)["values"], strict=True))
    assert values["iou"] == pytest.approx(200**2 / 210**2)
    assert values["boundary_iou"] == pytest.approx((200**2 - 190**2) / (210**2 - 180**2))


def test_by_hand():
    grey, mask = np.array([[255, 255, 0, 0]], np.uint8), np.array([[True, False, False, False]])
    values = dict(zip(PER_IMAGE, scores.function(grey, mask)["values"], strict=True))
    assert (values["mae"], values["iou"]) == (0.25, 0.5)
    assert values["adaptive_f"] == pytest.approx(1.3 * 0.5 / (0.3 * 0.5 + 1))
