"""A second pass: the working copy cropped to what the first pass found."""

import numpy as np
from pydantic import Field

from hca_core.basics.scaling import from_grey, to_grey
from hca_core.image.working_copy import cropped, inside_frame
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

FAINT = 64  # anything that the first map rates above this stays in view
SMALLEST = 0.3  # of each side


class ZoomSettings(Settings):
    enabled: bool = False
    """Run again on the object's surroundings, where patches and superpixels are finer."""
    patches: int = Field(default=640, ge=64, le=4096)
    """For the second pass."""
    margin: float = Field(default=0.15, ge=0, le=2)
    """Room on each side of the object, as a share of its size."""
    first_weight: float = Field(default=0.2, ge=0, le=1)
    """The first pass's share of the second's prior. It knows the context."""


@stage("zoom", stored=False, cost_ms=1)
def zoomed(settings: ZoomSettings, working: Arrays, first: np.ndarray) -> Arrays:
    found = resize(inside_frame(first, working["margins"]), working["pixels"].shape) > FAINT
    spans = [_span(found.max(axis=axis), settings.margin) for axis in (1, 0)]
    return cropped(working, np.array(spans))


def _span(occupied: np.ndarray, margin: float) -> tuple[int, int]:
    if not occupied.any():
        return 0, len(occupied)
    start, end = np.flatnonzero(occupied)[[0, -1]] + [0, 1]
    room = max(margin * (end - start), (SMALLEST * len(occupied) - (end - start)) / 2)
    return max(int(start - room), 0), min(int(np.ceil(end + room)), len(occupied))


@stage("prior", cost_ms=1, picture="map")
def both_passes(
    settings: ZoomSettings, first: np.ndarray, second: np.ndarray, working: Arrays
) -> np.ndarray:
    earlier = resize(inside_frame(first, working["margins"]), second.shape)
    return to_grey(
        settings.first_weight * from_grey(earlier) + (1 - settings.first_weight) * from_grey(second)
    )
