"""A mask as scores need it: upright, and with each pixel as object, background or ignored."""

from typing import Literal

import numpy as np

from hca_core.basics.orientation import upright
from hca_core.image.proportions import are_alike, size_of
from hca_core.metrics.mask_conventions import Convention, classify
from hca_core.settings import Settings
from hca_core.stage import Arrays, UnfitInputError, stage


class AlignmentSettings(Settings):
    orientation: Literal["unknown", "upright", "stored"] = "unknown"
    """Of the masks whose shape cannot tell."""
    stretch: bool = False


@stage("mask", stored=False, cost_ms=1)
def ground_truth(settings: Convention, mask: Arrays) -> Arrays:
    return {"classes": classify(mask, settings), "is_upright": mask["is_upright"]}


@stage("mask", stored=False, cost_ms=1)
def aligned(
    settings: AlignmentSettings,
    prediction: np.ndarray,
    truth: Arrays,
    orientation: np.ndarray | None = None,
) -> np.ndarray:
    """The mask's classes, turned as the map is. ``orientation`` is the photo's, from its EXIF."""
    classes = truth["classes"]
    if orientation is not None and orientation != 1 and not truth["is_upright"]:
        turned = upright(classes, int(orientation))
        fits_now, fits_turned = (are_alike(prediction.shape, c.shape) for c in (classes, turned))
        if fits_now != fits_turned:
            classes = turned if fits_turned else classes
        elif settings.orientation == "stored":
            classes = turned
        elif settings.orientation == "unknown" and fits_now:
            raise UnfitInputError(
                f"the photo has EXIF orientation {orientation}, and the mask fits it either way; "
                "say which it was drawn on with --mask-orientation upright or stored",
                "truth",
            )
    if not settings.stretch and not are_alike(prediction.shape, classes.shape):
        raise UnfitInputError(
            f"a map of {size_of(prediction.shape)} and a mask of {size_of(classes.shape)} differ "
            "in proportions. If the mask lacks the photo's EXIF rotation, give the photos and "
            "--mask-orientation stored; if maps were squashed on purpose, pass --mask-stretch",
            "prediction",
        )
    return np.ascontiguousarray(classes)
