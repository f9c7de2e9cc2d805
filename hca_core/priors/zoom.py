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
    """A second pass, on a crop around the subject that the first pass found."""

    enabled: bool = False
    """Run it. Outlines are finer, and it takes over twice as long."""
    patches: int = Field(default=640, ge=64, le=4096)
    """About how many patches the crop is resized to."""
    margin: float = Field(default=0.15, ge=0, le=2)
    """How much room the crop leaves on each side, as a share of the subject's size."""
    first_weight: float = Field(default=0.2, ge=0, le=1)
    """How much the first pass, which saw the whole photo, still counts."""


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
    if not first.any():  # the photo has no subject
        return np.zeros_like(second)
    earlier = resize(inside_frame(first, working["margins"]), second.shape)
    return to_grey(
        settings.first_weight * from_grey(earlier) + (1 - settings.first_weight) * from_grey(second)
    )
