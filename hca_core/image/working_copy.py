"""The bounded copy of a photo that every stage but the last works on."""

import numpy as np
from pydantic import Field

from hca_core.image.frames import frame_widths
from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage


class ImageSettings(Settings):
    """The working copy: the reduced photo that every stage but the last reads."""

    max_pixels: int = Field(default=250_000, ge=10_000, le=4_000_000)
    """A photo with more pixels than this is reduced to that many."""
    remove_frame: bool = False
    """Look for a picture frame around the photo, and treat it as background."""


@stage("image", stored=False, cost_ms=2)
def working_copy(settings: ImageSettings, image: np.ndarray) -> Arrays:
    """``pixels``, and the ``margins`` cropped at the top, bottom, left and right, as shares."""
    if image.shape[0] * image.shape[1] > settings.max_pixels:
        image = resize(image, shape_with_area(image.shape, settings.max_pixels))
    rows, columns = image.shape[:2]
    top, bottom, left, right = frame_widths(image) if settings.remove_frame else (0, 0, 0, 0)
    return {
        "pixels": np.ascontiguousarray(image[top : rows - bottom, left : columns - right]),
        "margins": np.array([top / rows, bottom / rows, left / columns, right / columns]),
    }


def cropped(working: Arrays, spans: np.ndarray) -> Arrays:
    """A window, from the start to the end of each axis. Its margins are of the whole photo."""
    pixels, outer = working["pixels"], working["margins"].reshape(2, 2)
    (top, bottom), (left, right), sizes = *spans, np.array(pixels.shape[:2])
    inner = np.column_stack([spans[:, 0], sizes - spans[:, 1]]) / sizes[:, None]
    return {
        "pixels": np.ascontiguousarray(pixels[top:bottom, left:right]),
        "margins": (outer + inner * (1 - outer.sum(axis=1, keepdims=True))).ravel(),
    }


def inside_frame(array: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """A view of the part of a photo or map, of any size, that the working copy shows."""
    rows, columns = array.shape[:2]
    top, bottom, left, right = np.rint(margins * [rows, rows, columns, columns]).astype(int)
    return array[top : rows - bottom, left : columns - right]
