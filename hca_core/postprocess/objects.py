"""The objects in a map: boxes as in the Deep Salience paper, and run-length masks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from hca_core.resizing import resize_labels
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
    return regions(grey >= max(math.ceil(threshold), 1))[2][:, :4]


def regions(mask: np.ndarray, least: float = SPECK) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The label of each pixel; the labels that count; and their boxes and areas."""
    labels = np.zeros(mask.shape, dtype=np.int32)
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[top : top + height + 1, left : left + width + 1]  # never empty
    count, labels[box] = cv2.connectedComponents(mask[box].view(np.uint8))
    statistics = _boxes_and_areas(mask[box], labels[box], count) + np.array(
        [left, top, 0, 0, 0], dtype=np.int32
    )
    order = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA], kind="stable")
    order = order[statistics[order, cv2.CC_STAT_AREA] >= least * mask.size]
    return labels, order, statistics[order]


def _boxes_and_areas(mask: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """From the runs of pixels along each row, which is ten times as fast as OpenCV's own way."""
    changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    rows, columns = np.divmod(changes, mask.shape[1] + 1)
    starts, ends = np.c_[columns[::2], rows[::2]], np.c_[columns[1::2], rows[::2] + 1]
    owners = labels[rows[::2], columns[::2]]
    first, last = np.full((count, 2), mask.size), np.zeros((count, 2), dtype=int)
    np.minimum.at(first, owners, starts)
    np.maximum.at(last, owners, ends)
    areas = np.bincount(owners, (ends - starts)[:, 0], count)
    return np.c_[first, last - first, areas].astype(np.int32)


@dataclass(frozen=True)
class SalientObject:
    """As in the COCO export: a region of the binary mask, or an object that SAM has drawn."""

    box: tuple[int, int, int, int]
    """x, y, width and height."""
    area: int
    """In pixels."""
    score: float
    """An estimate of its IoU or, if the method makes none, its mean saliency."""
    mask: np.ndarray = field(repr=False)
    """Of the box's size."""


def salient_objects(saliency: np.ndarray, assessed: Arrays | None = None) -> list[SalientObject]:
    """The largest first. ``assessed`` is the result of the method's ``assessment``."""
    found = []
    for left, top, mask in _shapes(saliency >= 128, assessed):
        (height, width), area = mask.shape, int(np.count_nonzero(mask))
        window = np.s_[top : top + height, left : left + width]
        if assessed:
            score = assessed["scores"][_usual_zone(assessed["zones"], saliency.shape, window, mask)]
        else:
            score = cv2.mean(saliency[window], mask.view(np.uint8))[0] / 255
        found.append(SalientObject((left, top, width, height), area, float(score), mask))
    return sorted(found, key=lambda each: -each.area)


def _shapes(mask: np.ndarray, assessed: Arrays | None) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each object's left and top, and its mask from there on."""
    labels, kept, statistics = regions(mask)
    if not assessed or not assessed["is_one_object"]:
        for label, (left, top, width, height, _) in zip(kept, statistics.tolist(), strict=True):
            yield left, top, labels[top : top + height, left : left + width] == label
        return
    large = np.isin(labels, kept, kind="table") if len(kept) else np.zeros_like(mask)
    zones = resize_labels(assessed["zones"], mask.shape)
    for zone in np.unique(assessed["zones"]):
        inside = large & (zones == zone)
        if np.count_nonzero(inside) < SPECK * mask.size:  # what SAM drew is no speck, however small
            inside = mask & ~large & (zones == zone)
        if inside.any():
            left, top, width, height = cv2.boundingRect(inside.view(np.uint8))
            yield left, top, inside[top : top + height, left : left + width]


def _usual_zone(
    zones: np.ndarray, shape: tuple[int, ...], window: tuple[slice, slice], mask: np.ndarray
) -> int:
    """The one that most of an object lies in. A sample of its pixels tells."""
    step = max(min(mask.shape) // 64, 1)
    rows, columns = np.nonzero(mask[::step, ::step])
    rows = (rows * step + window[0].start) * zones.shape[0] // shape[0]
    columns = (columns * step + window[1].start) * zones.shape[1] // shape[1]
    return int(np.bincount(zones[rows, columns], minlength=1).argmax())


@stage("boxes", cost_ms=2)
def boxes(saliency: np.ndarray) -> Arrays:
    return {
        "objects": salient_boxes(saliency, OBJECT_MEANS),
        "parts": salient_boxes(saliency, PART_MEANS),
        "shape": np.array(saliency.shape),
    }


@stage("measures", cost_ms=0.5)
def measures(saliency: np.ndarray, assessed: Arrays | None = None) -> np.ndarray:
    """The map's rows and columns, how many of its pixels are salient, and how many objects."""
    mask = saliency >= 128
    return np.array([*mask.shape, np.count_nonzero(mask), len(list(_shapes(mask, assessed)))])


@stage("instances", cost_ms=3)
def instances(saliency: np.ndarray, assessed: Arrays | None = None) -> Arrays:
    """Each object's box and area, its score, and COCO's run lengths."""
    found, rows = salient_objects(saliency, assessed), saliency.shape[0]
    statistics = np.array([[*each.box, each.area] for each in found], np.int32).reshape(-1, 5)
    result = {"shape": np.array(saliency.shape), "statistics": statistics}
    for number, each in enumerate(found):
        left, top, _, height = each.box
        inside = np.pad(each.mask, ((top, rows - top - height), (0, 0)))
        changes = np.flatnonzero(np.diff(inside.T.ravel(), prepend=False, append=False))
        runs = np.diff(changes + left * rows, prepend=0, append=saliency.size)
        result[f"runs{number}"] = np.trim_zeros(runs, "b")
    return {**result, "scores": np.array([each.score for each in found])}
