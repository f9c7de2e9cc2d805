"""Lab colours on the small grid where superpixels and the automata live."""

import cv2
import numpy as np
from pydantic import Field

from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage


class GridSettings(Settings):
    """The small picture on which superpixels are drawn."""

    pixels: int = Field(default=30_000, ge=6_000, le=4_000_000)
    """How many pixels it has. More give finer outlines, and take longer."""


def to_lab(image: np.ndarray) -> np.ndarray:
    """CIE Lab of an 8-bit RGB image, with L in [0, 100]."""
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


@stage("lab", stored=False, cost_ms=1)
def lab_grid(settings: GridSettings, working: Arrays) -> np.ndarray:
    image = working["pixels"]
    return to_lab(resize(image, shape_with_area(image.shape, settings.pixels)))
