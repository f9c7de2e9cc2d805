"""Ratings from 0 to 1 that need no mask: how far several maps of a photo agree."""

from typing import Any

import numpy as np

from hca_core.resizing import resize, shape_with_area
from hca_core.stage import Node, stage

COMPARED_PIXELS = 30_000


def soft_iou(maps: list[np.ndarray]) -> np.ndarray:
    """High where all are sure of the same pixels."""
    shape = max(maps, key=np.size).shape
    stack = np.stack([resize(grey, shape) for grey in maps])
    return np.array(stack.min(axis=0).sum() / max(stack.max(axis=0).sum(), 1))


@stage("confidence", cost_ms=1)
def confidence(maps: list[np.ndarray]) -> np.ndarray:
    """Of a method's prior and scales."""
    return soft_iou(maps)


@stage("agreement", cost_ms=1)
def agreement(maps: list[np.ndarray]) -> np.ndarray:
    """Of a sweep's variants, or of several runs' maps. If all are empty, nothing has changed."""
    return soft_iou(maps) if any(grey.any() for grey in maps) else np.array(1.0)


@stage("reduced", stored=False, cost_ms=1)
def reduced(grey: np.ndarray) -> np.ndarray:
    return resize(grey, shape_with_area(grey.shape, COMPARED_PIXELS))


def agreement_of(variants: list[Any]) -> Node:
    """Each map is reduced first, since hundreds of full ones would not fit in memory."""
    return agreement(maps=[reduced(grey=variant) for variant in variants])
