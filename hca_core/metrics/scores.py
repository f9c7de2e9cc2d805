"""Scores of a map against a mask, with the conventions of PySODMetrics (see docs/evaluation.md).

All but the weighted F-measure and boundary IoU are functions of the grey-level histograms of the
object and the background, so one pass over the pixels serves them all.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from hca_core.basics.compiling import kernel
from hca_core.metrics.boundary_iou import boundary_iou
from hca_core.metrics.mask_classes import IGNORED, OBJECT
from hca_core.metrics.weighted_f import weighted_f
from hca_core.stage import Arrays, stage

BETA_SQUARED = 0.3
EPSILON = np.spacing(1)
CURVE_UNITS = 2.0**32

PER_IMAGE = (
    "max_f",
    "mean_f",
    "adaptive_f",
    "adaptive_precision",
    "adaptive_recall",
    "mae",
    "mse",
    "iou",
    "s_measure",
    "max_e",
    "mean_e",
    "adaptive_e",
    "weighted_f",
    "boundary_iou",
)
CURVES = ("precision", "recall", "f", "e")
LOWER_IS_BETTER = ("mae", "mse")


@stage("scores", cost_ms=4)
def scores(prediction: np.ndarray, mask: np.ndarray) -> Arrays:
    """``values`` by PER_IMAGE, ``curves`` by CURVES and threshold, and whether it was resized.

    ``mask`` holds BACKGROUND, OBJECT or IGNORED. Ignored pixels count in no metric.
    """
    if prediction.dtype != np.uint8:
        raise TypeError(f"the method must give an 8-bit map, not {prediction.dtype}")
    resized = prediction.shape != mask.shape
    if resized:
        prediction = cv2.resize(prediction, mask.shape[::-1], interpolation=cv2.INTER_LINEAR)
    classes, mask = mask.view(np.uint8), mask == OBJECT
    centre = _centre(mask)
    with_ignored = _quadrant_histograms(prediction, classes, *centre)
    levels = _stretched_levels(with_ignored.sum(axis=(0, 1)))
    quadrants = with_ignored[:, :IGNORED]
    counts = quadrants.sum(axis=0)
    size = int(counts.sum())
    errors = np.stack([levels, 1 - levels])

    mean = counts.sum(axis=0) @ levels / size
    thresholds = np.arange(256)
    lowest_levels = np.concatenate(
        [
            np.searchsorted((levels * 255).astype(np.uint8), thresholds),
            np.searchsorted(levels, [min(2 * mean, 1), np.nextafter(0.5, 1)]),
        ]
    )
    at_or_above = np.pad(counts[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
    false_hits, hits = at_or_above[:, lowest_levels]
    area = int(counts[1].sum())
    precision, recall = hits / np.maximum(hits + false_hits, 1), hits / max(area, 1)
    f = (1 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall + EPSILON)
    e = _e_measure(hits, false_hits, area, size)
    adaptive, halfway = 256, 257
    found = (prediction >= lowest_levels[halfway]) & (classes != IGNORED)
    values = {
        "max_f": f[thresholds].max(),
        "mean_f": f[thresholds].mean(),
        "adaptive_f": f[adaptive],
        "adaptive_precision": precision[adaptive],
        "adaptive_recall": recall[adaptive],
        "mae": (counts * errors).sum() / size,
        "mse": (counts * errors**2).sum() / size,
        "iou": hits[halfway] / max(area + false_hits[halfway], 1),
        "s_measure": _s_measure(quadrants, levels, prediction, centre),
        "max_e": e[thresholds].max(),
        "mean_e": e[thresholds].mean(),
        "adaptive_e": e[adaptive],
        "weighted_f": weighted_f(prediction, levels, classes, counts[0]),
        "boundary_iou": boundary_iou(found, mask),
    }
    return {
        "values": np.array([values[name] for name in PER_IMAGE]),
        "curves": np.stack([precision, recall, f, e])[:, thresholds].astype(np.float32),
        "resized": np.array(resized),
    }


def _stretched_levels(histogram: np.ndarray) -> np.ndarray:
    """What each grey level is worth once the map is min-max scaled. A constant map stays."""
    levels = np.arange(256) / 255
    low, high = levels[np.flatnonzero(histogram)[[0, -1]]]
    return levels if low == high else np.clip((levels - low) / (high - low), 0, 1)


def _centre(mask: np.ndarray) -> tuple[int, int]:
    in_rows, in_columns = (
        cv2.reduce(mask.view(np.uint8), axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        for axis in (1, 0)
    )
    area = in_rows.sum() or 1
    row, column = (
        float(counts @ np.arange(len(counts))) / area for counts in (in_rows, in_columns)
    )
    return round(row) + 1, round(column) + 1


@kernel()
def _quadrant_histograms(grey: np.ndarray, mask: np.ndarray, top: int, left: int) -> np.ndarray:
    counts = np.zeros((4, 3, 256), dtype=np.int64)
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            quadrant = 2 * (row >= top) + (column >= left)
            counts[quadrant, mask[row, column], grey[row, column]] += 1
    return counts


def _e_measure(hits: np.ndarray, false_hits: np.ndarray, area: int, size: int) -> np.ndarray:
    """Enhanced alignment (Fan et al., IJCAI 2018) at each threshold."""
    marked = hits + false_hits
    if area in (0, size):
        total = marked if area else size - marked
    else:
        counts = np.stack([hits, false_hits, area - hits, size - area - false_hits])
        map_bias = np.array([[1], [1], [0], [0]]) - marked / size
        mask_bias = np.array([[1], [0], [1], [0]]) - area / size
        alignment = 2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2 + EPSILON)
        total = (counts * (alignment + 1) ** 2 / 4).sum(axis=0)
    return total / max(size - 1, 1)


def _s_measure(
    quadrants: np.ndarray, levels: np.ndarray, grey: np.ndarray, centre: tuple[int, int]
) -> float:
    """Structure measure (Fan et al., ICCV 2017): half for the object, half for four regions."""
    background, foreground = quadrants.sum(axis=0)
    size = quadrants.sum()
    if not foreground.any():
        return 1 - background @ levels / size
    if not background.any():
        return foreground @ levels / size
    objects = _evenness(foreground, levels) + _evenness(background, 1 - levels)
    rows, columns = ((slice(middle), slice(middle, None)) for middle in centre)
    regions = 0.0
    for counts, window in zip(quadrants, itertools.product(rows, columns), strict=True):
        _, used = np.nonzero(counts)
        if len(used) > 1:
            regions += counts.sum() * _similarity(counts, levels)
        elif len(used):
            # Map and mask are both flat here. The reference then gives 1 or 0 by whether its
            # floating-point mean comes out exact, so we take the mean as it does.
            level = levels[used[0]]
            regions += counts.sum() * (level in (0, 1) or levels[grey][window].mean() == level)
    return max(0, (objects + regions) / size / 2)


def _evenness(histogram: np.ndarray, levels: np.ndarray) -> float:
    size = histogram.sum()
    mean = histogram @ levels / size
    deviation = np.sqrt(histogram @ (levels - mean) ** 2 / max(size - 1, 1))
    return size * 2 * mean / (mean**2 + 1 + deviation + EPSILON)


def _similarity(counts: np.ndarray, levels: np.ndarray) -> float:
    size, histogram = counts.sum(), counts.sum(axis=0)
    map_mean, mask_mean = (histogram / size) @ levels, counts[1].sum() / size
    map_offset, mask_offset = levels - map_mean, np.array([0, 1]) - mask_mean
    spread = histogram @ map_offset**2 + counts.sum(axis=1) @ mask_offset**2
    agreement = 4 * map_mean * mask_mean * (mask_offset @ counts @ map_offset)
    scale = (map_mean**2 + mask_mean**2) * spread
    return agreement / (scale + EPSILON) if agreement else 0.0


@dataclass(frozen=True)
class Evaluation:
    """One method on one dataset."""

    per_image: np.ndarray
    """(images, PER_IMAGE)."""
    curves: Arrays
    """The mean curves, by threshold."""
    metrics: dict[str, float]
    resized: list[int]
    """The numbers of the images whose map was resized."""


def summarise(results: Iterable[tuple[int, Arrays]]) -> Evaluation:
    """Average numbered results of ``scores``. Max F and max E are the peaks of the mean curves."""
    rows, resized = {}, []
    # Whole numbers add up alike in any order, so the store's layout cannot move a last digit.
    total = np.zeros((len(CURVES), 256), dtype=np.int64)
    for number, result in results:
        rows[number] = result["values"]
        total += (result["curves"] * CURVE_UNITS).astype(np.int64)
        resized += [number] if result["resized"] else []
    per_image = np.array([rows[number] for number in sorted(rows)])
    curves = dict(zip(CURVES, total / CURVE_UNITS / len(rows), strict=True))
    metrics = dict(zip(PER_IMAGE, per_image.mean(axis=0).tolist(), strict=True))
    return Evaluation(per_image, curves, metrics | peaks(curves), sorted(resized))


def peaks(mean_curves: Arrays) -> dict[str, float]:
    return {"max_f": float(mean_curves["f"].max()), "max_e": float(mean_curves["e"].max())}
