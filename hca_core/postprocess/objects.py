"""The objects in a map: boxes as in the Deep Salience paper, and run-length masks."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np

from hca_core.stage import Arrays, stage

SPECK = 0.001  # regions below this share of the picture are dropped
OBJECT_MEANS, PART_MEANS = 2, 3


def salient_boxes(grey: np.ndarray, means: float) -> np.ndarray:
    """(x, y, width, height) of each region at or above ``means`` × the mean, largest first.

    Examples
    --------
    >>> grey = np.zeros((4, 6), dtype=np.uint8)
    >>> grey[1:3, 2:5] = 200
    >>> salient_boxes(grey, 2).tolist()
    [[2, 1, 3, 2]]
    """
    # A large object lifts the threshold past every value; its brightest part must still pass.
    threshold = min(means * cv2.mean(grey)[0], 0.98 * grey.max())
    return _regions(grey >= max(math.ceil(threshold), 1))[2][:, :4]


def _regions(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The label of each pixel; the labels that count; and their boxes and areas."""
    labels = np.zeros(mask.shape, dtype=np.int32)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[top : top + height + 1, left : left + width + 1]  # never empty
    _, labels[box], statistics, _ = cv2.connectedComponentsWithStats(mask[box].view(np.uint8))
    statistics = statistics + np.array([left, top, 0, 0, 0], dtype=np.int32)
    order = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA], kind="stable")
    order = order[statistics[order, cv2.CC_STAT_AREA] >= SPECK * mask.size]
    return labels, order, statistics[order]


@dataclass(frozen=True)
class SalientObject:
    """A region of the binary mask, as in the COCO export."""

    box: tuple[int, int, int, int]
    """x, y, width and height."""
    area: int
    """In pixels."""
    score: float
    """Its mean saliency."""
    mask: np.ndarray = field(repr=False)
    """Of the box's size."""


def salient_objects(saliency: np.ndarray) -> list[SalientObject]:
    labels, kept, statistics = _regions(saliency >= 128)
    found = []
    for label, (left, top, width, height, area) in zip(kept, statistics.tolist(), strict=True):
        window = np.s_[top : top + height, left : left + width]
        inside = labels[window] == label
        score = float(saliency[window][inside].mean() / 255)
        found.append(SalientObject((left, top, width, height), area, score, inside))
    return found


@stage("boxes", cost_ms=2)
def boxes(saliency: np.ndarray) -> Arrays:
    return {
        "objects": salient_boxes(saliency, OBJECT_MEANS),
        "parts": salient_boxes(saliency, PART_MEANS),
        "shape": np.array(saliency.shape),
    }


@stage("measures", cost_ms=0.5)
def measures(saliency: np.ndarray) -> np.ndarray:
    """The map's rows and columns, how many of its pixels are salient, and how many objects."""
    mask = saliency >= 128
    return np.array([*mask.shape, np.count_nonzero(mask), len(_regions(mask)[1])])


@stage("instances", cost_ms=3)
def instances(saliency: np.ndarray) -> Arrays:
    """Each region of the binary mask: its box and area, mean saliency, and COCO's run lengths."""
    found, rows = salient_objects(saliency), saliency.shape[0]
    statistics = np.array([[*each.box, each.area] for each in found], np.int32).reshape(-1, 5)
    result = {"shape": np.array(saliency.shape), "statistics": statistics}
    for number, each in enumerate(found):
        left, top, _, height = each.box
        inside = np.pad(each.mask, ((top, rows - top - height), (0, 0)))
        changes = np.flatnonzero(np.diff(inside.T.ravel(), prepend=False, append=False))
        runs = np.diff(changes + left * rows, prepend=0, append=saliency.size)
        result[f"runs{number}"] = np.trim_zeros(runs, "b")
    return {**result, "scores": np.array([each.score for each in found])}
