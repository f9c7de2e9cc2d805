"""Estimating a map's IoU without a mask, for the whole photo and for each object.

Maps go wrong in two ways: along the outline, and in what they take for the subject. Each way has a
term, which is a product of powers of a few signs, such as how hazy the map is for its area.
``benchmarks/calibrate.py`` fits the powers on the tuning sets, and writes ``calibrations.json``.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from hca_core.basics.scaling import from_grey
from hca_core.image.working_copy import inside_frame
from hca_core.postprocess.objects import regions
from hca_core.resizing import resize, resize_labels, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

CALIBRATIONS = Path(__file__).with_name("calibrations.json")
PIXELS = 16_000
LEAST_SIGN = 0.001
SHARPNESS = 8  # of a patch's preference for patches like it


class Calibration(Settings):
    powers: dict[str, tuple[float, float]]
    """Each sign's power in the two terms."""
    factors: tuple[float, float]
    slope: float
    """The odds against a pixel of the IoU are the terms' sum to this power."""

    def iou(self, signs: np.ndarray) -> np.ndarray:
        """From the logarithms of the signs, as (..., signs)."""
        terms = np.exp(signs @ np.array(list(self.powers.values()))) @ self.factors
        return 1 / (1 + terms**self.slope)


@cache
def calibration_of(method: str) -> Calibration:
    return Calibration(**json.loads(CALIBRATIONS.read_text())[method])


def signs_of(
    final: np.ndarray, prior: np.ndarray, fused: np.ndarray, layers: Arrays
) -> dict[str, Callable[[], np.ndarray]]:
    """Each gives an amount for every pixel. The maps are of one size, with values in [0, 1]."""
    shape = (final > 0.5).view(np.uint8)
    far, core = 1 - cv2.dilate(shape, np.ones((9, 9))), cv2.erode(shape, np.ones((7, 7)))
    frame = np.pad(np.zeros(np.subtract(final.shape, 2), np.float32), 1, constant_values=1)

    @cache
    def vote_of_like_patches() -> np.ndarray:
        (directions,) = layers.values()
        vectors, marks = (
            directions.reshape(-1, directions.shape[2]),
            resize(final, directions.shape),
        )
        weights = np.exp(SHARPNESS * vectors @ vectors.T)
        np.fill_diagonal(weights, 0)
        votes = weights @ marks.ravel() / weights.sum(axis=1)
        return resize(votes.reshape(marks.shape) - marks, final.shape)

    return {
        "haze": lambda: np.minimum(final, 1 - final),
        "outline": lambda: np.abs(cv2.GaussianBlur(final, (0, 0), 1.5) - final),
        "thinness": lambda: np.abs(cv2.GaussianBlur(final, (0, 0), 5) - final),
        "smallness": lambda: np.ones_like(final),
        "on the border": lambda: final * frame,
        "prior's haze": lambda: np.minimum(prior, 1 - prior),
        "prior differs": lambda: np.abs(prior - final),
        "prior doubts": lambda: (1 - prior) * final,
        "prior doubts the core": lambda: np.sqrt(np.sqrt(1 - prior)) * core,
        "prior wants more": lambda: np.sqrt(prior) * (1 - final),
        "prior wants another": lambda: prior * far,
        "automata doubt the core": lambda: (1 - fused) * core,
        "automata want more": lambda: fused * (1 - final),
        "like the background": lambda: np.maximum(-vote_of_like_patches(), 0),
        "like the object": lambda: np.maximum(vote_of_like_patches(), 0),
    }


@stage("assessment", cost_ms=2)
def assessment(
    settings: Calibration,
    saliency: np.ndarray,
    prior: np.ndarray,
    fused: np.ndarray,
    working: Arrays,
    layers: Arrays | None = None,
    outlines: Arrays | None = None,
) -> Arrays:
    """The map's ``confidence``; ``zones``, around each object; and each zone's ``scores``.

    ``signs`` are those of the whole map. With ``outlines``, each zone ``is_one_object``.
    """
    shape = shape_with_area(working["pixels"].shape, PIXELS)
    step = max(min(saliency.shape) // 500, 1)  # a large map is smooth, so a sample of it will do
    whole = resize(saliency[::step, ::step], shape_with_area(saliency.shape, PIXELS))
    maps = inside_frame(whole, working["margins"]), prior, fused
    final, prior, fused = (from_grey(resize(each, shape)) for each in maps)
    zones = resize_labels(outlines["zones"], shape) if outlines else _around_regions(final > 0.5)
    signs = signs_of(final, prior, fused, layers or {})
    amounts = [final, *(signs[name]() for name in settings.powers)]
    by_zone = np.array([np.bincount(zones.ravel(), each.ravel()) for each in amounts]).T
    sums = np.vstack([by_zone.sum(axis=0), by_zone])
    logarithms = np.log(sums[:, 1:] / (sums[:, :1] + 1) + LEAST_SIGN)
    scores = settings.iou(logarithms) * (final.max() > 0.5)
    placed = np.zeros(whole.shape, dtype=np.uint16)
    inside = inside_frame(placed, working["margins"])
    inside[:] = resize_labels(zones, inside.shape)
    return {
        "confidence": scores[0],
        "scores": scores[1:],
        "zones": placed,
        "is_one_object": np.array(outlines is not None),
        "signs": logarithms[0],
    }


@stage("confidence", cost_ms=0.1)
def estimated_iou(assessed: Arrays) -> np.ndarray:
    return assessed["confidence"]


def _around_regions(mask: np.ndarray) -> np.ndarray:
    """Each pixel numbered by the nearest region."""
    labels, kept, _ = regions(mask)
    if len(kept) < 2:
        return np.zeros(mask.shape, dtype=np.uint16)
    outside = np.isin(labels, kept, invert=True).view(np.uint8)
    return (cv2.distanceTransformWithLabels(outside, cv2.DIST_L2, 3)[1] - 1).astype(np.uint16)
