"""Pictures made from a photo and its map."""

import cv2
import numpy as np
from pydantic import Field

from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

RED, GREEN = (230, 30, 30), (30, 200, 60)
PREVIEW_PIXELS = 600_000


class CropSettings(Settings):
    aspect: float = Field(default=1, ge=0.01, le=100)
    """Width over height."""


@stage("binary", stored=False, cost_ms=1)
def binary_mask(saliency: np.ndarray) -> np.ndarray:
    return (saliency >= 128) * np.uint8(255)


@stage("overlay", stored=False, cost_ms=3)
def overlay(image: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    heat = cv2.applyColorMap(saliency, cv2.COLORMAP_INFERNO)
    cv2.cvtColor(heat, cv2.COLOR_BGR2RGB, dst=heat)
    return cv2.addWeighted(image, 0.5, heat, 0.5, 0, dst=heat)


@stage("preview", stored=False, cost_ms=1)
def preview(image: np.ndarray) -> np.ndarray:
    return resize(image, shape_with_area(image.shape, min(image[..., 0].size, PREVIEW_PIXELS)))


@stage("drawn", stored=False, cost_ms=2)
def draw_boxes(image: np.ndarray, boxes: Arrays) -> np.ndarray:
    """Objects in red, and their salient parts in green."""
    drawn, thickness = image.copy(), max(1, max(image.shape) // 300)
    for kind, colour, weight in ("objects", RED, 3), ("parts", GREEN, 1):
        for box in boxes[kind].tolist():
            cv2.rectangle(drawn, box, colour, thickness * weight)
    return drawn


@stage("crop", stored=False, cost_ms=2)
def crop(settings: CropSettings, image: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """The largest window of the aspect, placed to keep the most saliency, and around it."""
    rows, columns = saliency.shape
    height = min(rows, max(1, round(columns / settings.aspect)))
    width = min(columns, max(1, round(rows * settings.aspect)))
    top = _best_start(saliency.sum(axis=1, dtype=np.float64), height)
    left = _best_start(saliency.sum(axis=0, dtype=np.float64), width)
    return image[top : top + height, left : left + width]


def _best_start(profile: np.ndarray, length: int) -> int:
    totals = np.concatenate([[0], profile.cumsum()])
    kept = totals[length:] - totals[:-length]
    centre = np.average(np.arange(len(profile)) + 0.5, weights=profile + 1e-9)
    nearly_best = np.flatnonzero(kept >= 0.995 * kept.max())
    return int(nearly_best[np.abs(nearly_best + length / 2 - centre).argmin()])
