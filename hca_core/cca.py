"""Cuboid Cellular Automata: maps vote on each other's pixels.

Qin, Feng, Lu and Cottrell, "Hierarchical Cellular Automata for Visual Saliency", section 3.3.2.
"""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from hca_core.basics.compiling import kernel
from hca_core.basics.scaling import from_grey, log_odds, min_max, sigmoid, to_grey
from hca_core.image.proportions import check_map
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import stage

MARGIN = 0.001  # the authors' program scales each layer to this far from 0 and 1


class CcaSettings(Settings):
    """CCA, the cuboid cellular automaton, merges several maps by letting their pixels vote."""

    steps: int = Field(default=3, ge=0, le=100)
    """Rounds of voting. With 0, the result is the mean of the maps."""
    vote: float = Field(default=0.05, gt=0, le=5)
    """How far one vote moves a pixel, in log-odds (the paper's Λ)."""
    neighbours: Literal["cuboid", "pixel"] = "cuboid"
    """Who votes on a pixel. `cuboid` is that pixel and the four beside it, in every map. `pixel` is
    only that pixel in the other maps."""
    rescale: bool = True
    """Rescale each map to between 0 and 1 before and after, as the authors' program does."""


def cuboid_automaton(maps: Sequence[np.ndarray], settings: CcaSettings | None = None) -> np.ndarray:
    """Fuse maps of one size, with values in [0, 1].

    Each pixel gains log-odds for every neighbour at or above the Otsu threshold of that
    neighbour's layer, and loses as much for every other. Edge pixels are repeated.

    Examples
    --------
    >>> cuboid_automaton([[[0.0, 0.6, 1.0]], [[0.0, 0.7, 1.0]]]).round(2)
    array([[0. , 0.8, 1. ]], dtype=float32)
    """
    settings = settings or CcaSettings()
    layers = np.array(maps, dtype=np.float32)
    if layers.ndim != 3 or not (layers.min() >= 0 and layers.max() <= 1):
        raise ValueError("give one or more 2-D maps of one size, with values in [0, 1]")
    thresholds = np.empty(len(layers), dtype=np.float32)
    for index, layer in enumerate(layers):
        if settings.rescale:
            layer[:] = (layer - layer.min() + MARGIN) / (np.ptp(layer) + 2 * MARGIN)
        thresholds[index] = log_odds(np.float32(_otsu_threshold(layer)))
        layer[:] = log_odds(layer)
    for _ in range(settings.steps):
        _vote(layers, thresholds, settings.vote, settings.neighbours == "cuboid")
    scaled = min_max if settings.rescale else np.asarray
    total = np.zeros(layers.shape[1:], dtype=np.float32)
    for layer in layers:
        total += scaled(sigmoid(layer))
    return scaled(total / len(layers))


def _otsu_threshold(layer: np.ndarray) -> float:
    grey = to_grey(layer)
    if grey.min() == grey.max():
        return 0.5
    level, _ = cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)
    # Any value in the gap between the classes splits them; the middle leaves both room to move.
    return (level + int(grey[grey > level].min())) / 2 / 255


@kernel()
def _vote(odds: np.ndarray, thresholds: np.ndarray, vote: float, cuboid: bool) -> None:
    layers, rows, columns = odds.shape
    tally = np.zeros((rows, columns), dtype=np.int16)
    for layer in range(layers):
        for row in range(rows):
            for column in range(columns):
                tally[row, column] += 1 if odds[layer, row, column] >= thresholds[layer] else -1
    heard = np.empty(columns, dtype=np.int16)
    for row in range(rows):
        heard[:] = tally[row]
        if cuboid:
            above, below = tally[max(row - 1, 0)], tally[min(row + 1, rows - 1)]
            for column in range(columns):
                sides = tally[row, max(column - 1, 0)] + tally[row, min(column + 1, columns - 1)]
                heard[column] += above[column] + below[column] + sides
        for layer in range(layers):
            for column in range(columns):
                own = 1 if odds[layer, row, column] >= thresholds[layer] else -1
                odds[layer, row, column] += vote * (heard[column] - own)


@stage("cca", cost_ms=2, picture="map")
def cca(settings: CcaSettings, layers: list[np.ndarray]) -> np.ndarray:
    """Fuse 8-bit maps, at the size of the largest."""
    shape = max(layers, key=np.size).shape
    for grey in layers:
        check_map(grey.shape, shape, "layers")
    return to_grey(cuboid_automaton([from_grey(resize(grey, shape)) for grey in layers], settings))
