"""The subject without its background."""

import cv2
import numpy as np
from pydantic import Field

from hca_core.postprocess.matting import backdrop, known_colours, unmix, with_alpha
from hca_core.postprocess.objects import SPECK, regions, salient_objects
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

MATTING_PIXELS = 750_000  # a larger photo's alpha is found at this size, which keeps edges smooth
BAND, THINNEST_BAND = 0.007, 2.5  # how far an outline may be off: a share of the diagonal; pixels
BUSY = 30  # the spread of a background's colour, in 8-bit levels
WITHOUT_SPECKLE, WITHOUT_HAZE, NARROWED = (
    np.interp(np.arange(256), ends, [0, 255]).round().astype(np.uint8)
    for ends in ([20, 235], [40, 215], [75, 190])
)


class CutoutSettings(Settings):
    main_object: bool = False
    """Keep only the largest object."""
    trim: float | None = Field(default=None, ge=0, le=1)
    """Crop to what is kept, with this margin as a share of its longer side."""
    background: tuple[int, int, int] | None = None
    """An RGB colour to put it on. Without one, the background is transparent."""


@stage("cutout", stored=False, cost_ms=15)
def cutout(
    settings: CutoutSettings,
    image: np.ndarray,
    rgba: np.ndarray,
    saliency: np.ndarray,
    assessed: Arrays | None = None,
) -> np.ndarray:
    """RGBA in which invisible pixels are black, or RGB on the ``background``."""
    shrink = max((saliency.size / MATTING_PIXELS) ** 0.5, 1)
    shape = tuple(max(round(side / shrink), 1) for side in saliency.shape)
    rough = _rough_alpha(_reduced(saliency, shape), settings.main_object, assessed)
    if rgba.size:  # it was cut out before, and what was behind it is unknown
        layer = with_alpha(rgba, np.minimum(resize(rough, saliency.shape), rgba[..., 3]))
    else:
        layer = _matted(image, rough)
    if settings.trim is not None:
        layer = _trimmed(layer, settings.trim)
    return layer if settings.background is None else _on_colour(layer, settings.background)


def _reduced(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """By way of twice the size, which is much quicker than averaging every pixel."""
    if array.shape[:2] == shape:
        return array
    return resize(cv2.resize(array, (2 * shape[1], 2 * shape[0])), shape)


def _rough_alpha(saliency: np.ndarray, main_object: bool, assessed: Arrays | None) -> np.ndarray:
    """The map on its objects alone: without specks, pinholes or haze."""
    kept = np.zeros(saliency.shape, dtype=bool)
    for each in salient_objects(saliency, assessed)[: 1 if main_object else None]:
        left, top, width, height = each.box
        kept[top : top + height, left : left + width] |= each.mask
    dropped = (saliency >= 128) & ~kept
    reach = np.ones((2 * round(_band(saliency.shape)) + 1,) * 2, dtype=np.uint8)
    alpha = cv2.LUT(saliency, WITHOUT_HAZE) * (cv2.dilate(kept.view(np.uint8), reach) & ~dropped)
    alpha[cv2.erode(kept.view(np.uint8), reach) > 0] = 255
    labels, gaps, _ = regions(~kept, least=SPECK / 8)
    is_pinhole = ~kept & np.isin(labels, gaps, invert=True)
    alpha[cv2.dilate(is_pinhole.view(np.uint8), np.ones((3, 3))) > 0] = 255
    return alpha


def _band(shape: tuple[int, ...]) -> float:
    return max(BAND * (2 * shape[0] * shape[1]) ** 0.5, THINNEST_BAND)


def _matted(image: np.ndarray, rough: np.ndarray) -> np.ndarray:
    photo, band = _reduced(image, rough.shape), _band(rough.shape)
    known = known_colours(photo, rough >= 128, band)
    if (gaps := backdrop(photo, known) & (rough > 0)).any():
        rough = rough * ~gaps
        known = known_colours(photo, rough >= 128, band)
    near = cv2.GaussianBlur(rough, (0, 0), band / 2)
    layer = np.dstack([photo, rough])
    unmix(layer, near, known, keeps_alpha=False)
    alpha = _smoothed(np.ascontiguousarray(layer[..., 3]), known, band)
    if photo.shape == image.shape:
        return with_alpha(layer, alpha)
    near[cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0] = 0  # it is settled
    layer = with_alpha(image, resize(alpha, image.shape))
    unmix(layer, near, known, keeps_alpha=True)
    return layer


def _smoothed(alpha: np.ndarray, known: np.ndarray, band: float) -> np.ndarray:
    """The busier the background, the less one pixel's colour says, so the more it is smoothed."""
    fine = cv2.LUT(cv2.GaussianBlur(alpha, (0, 0), min(band / 7, 1)), WITHOUT_SPECKLE)
    broad = cv2.LUT(cv2.GaussianBlur(alpha, (0, 0), band / 2.5), NARROWED)
    busy = resize(np.minimum(np.sqrt(known[1, ..., 3:].sum(axis=2)) / BUSY, 1), alpha.shape)
    return cv2.blendLinear(broad, fine, busy, 1 - busy)


def _trimmed(layer: np.ndarray, margin: float) -> np.ndarray:
    """The margin is transparent, so it is as wide where the subject touches the photo's edge."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(layer[..., 3]))
    if not width:
        return layer
    room = round(margin * max(width, height))
    return np.pad(layer[top : top + height, left : left + width], [(room, room)] * 2 + [(0, 0)])


def _on_colour(layer: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    shown = cv2.cvtColor(layer, cv2.COLOR_RGBA2mRGBA)[..., :3]
    behind = np.outer(np.arange(255, -1, -1) / 255, colour).round().astype(np.uint8)
    return cv2.add(shown, behind[layer[..., 3]])
