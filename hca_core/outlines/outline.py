"""The stage in which SAM draws a photo's objects."""

import cv2
import numpy as np

from hca_core.backbones.sam import MaskDecoder, Prompt
from hca_core.basics.prompt_labels import BOX, INSIDE, OUTSIDE, PHOTO_SIZE
from hca_core.basics.scaling import from_grey, log_odds, sigmoid, to_grey
from hca_core.image.proportions import size_of
from hca_core.image.working_copy import inside_frame
from hca_core.outlines.choice import NOWHERE, objects_in, prompted_object, without_object_at
from hca_core.resizing import resize
from hca_core.stage import Arrays, UnfitInputError, stage
from hca_core.weights import WeightsSettings

SOFTNESS = 4  # SAM's log-odds are divided by this, to leave the guided filter an edge to move


class OutlineSettings(WeightsSettings):
    own_share: float


@stage("outline", cost_ms=90, network=True)
def outline(
    settings: OutlineSettings,
    embedding: Arrays,
    saliency: np.ndarray,
    working: Arrays,
    prompts: np.ndarray,
    device: str,
) -> Arrays:
    """The ``map``, and the ``zones``, which number each cell by the likeliest object."""
    decoder = MaskDecoder(settings, embedding, device)
    own = from_grey(resize(inside_frame(saliency, working["margins"]), decoder.shape))
    given = _by_object(prompts, saliency.shape, working["margins"])
    if wanted := [each for each in given if each.box is not None or each.is_inside.any()]:
        objects = [prompted_object(decoder, each, own) for each in wanted]
    else:
        objects = objects_in(decoder, own)
        for point in (point for each in given for point in each.points):
            objects = without_object_at(decoder, objects, point)
    each_odds = np.array([each.odds for each in objects] or [np.full(decoder.shape, 4 * NOWHERE)])
    odds = each_odds.max(axis=0) + (0 if len(prompts) else settings.own_share * log_odds(own))
    return {
        "map": to_grey(sigmoid(_decided(odds) / SOFTNESS)),
        "zones": each_odds.argmax(axis=0).astype(np.uint16),
    }


@stage("outlined", stored=False, cost_ms=0.1)
def outlined(outlines: Arrays) -> np.ndarray:
    return outlines["map"]


def _decided(odds: np.ndarray) -> np.ndarray:
    """Doubt is kept only along the outline. Elsewhere it would show as a haze."""
    shape, around = (odds > 0).view(np.uint8), np.ones((5, 5))
    low = np.where(cv2.erode(shape, around), -NOWHERE, -np.inf)
    return odds.clip(low, np.where(cv2.dilate(shape, around), np.inf, NOWHERE))


def _by_object(rows: np.ndarray, shape: tuple[int, ...], margins: np.ndarray) -> list[Prompt]:
    """From the rows of ``PROMPTS``, in the photo's pixels, to shares of the working copy."""
    size, (top, bottom, left, right) = np.array(shape[1::-1]), margins
    objects, labels, corners = rows[:, 0], rows[:, 1], rows[:, 2:].reshape(-1, 2, 2) / size
    for width, height in rows[labels == PHOTO_SIZE, 4:]:
        if (width, height) != tuple(size):
            raise UnfitInputError(
                f"its prompts are for {width:g} × {height:g} pixels, but the upright photo has "
                f"{size_of(shape)}",
                "prompts",
            )
    if (corners[:, 0] > 1).any() or (corners[:, 1] < 0).any():
        raise UnfitInputError(f"a prompt lies outside the photo of {size_of(shape)}", "prompts")
    corners = ((corners - [left, top]) / [1 - left - right, 1 - top - bottom]).clip(0, 1)
    prompts = []
    for number in np.unique(objects):
        boxes = corners[(objects == number) & (labels == BOX)]
        points = (objects == number) & np.isin(labels, [INSIDE, OUTSIDE])
        box = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)]) if len(boxes) else None
        prompts.append(Prompt(box, corners[points, 0], labels[points] == INSIDE))
    return prompts
