"""Refining a map of any quality: lift a weak one, follow what it marks, keep an excellent one."""

import cv2
import numpy as np
from pydantic import Field

from hca_core.basics.scaling import from_grey, min_max, to_grey
from hca_core.image.transparency import only_visible
from hca_core.priors.marked import ignores_edges, marked_object
from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

JUDGING_PIXELS = 30_000
EDGE_BAND = 9  # pixels at that size, in which a good map may be soft


class GuideSettings(Settings):
    """How the map that is being refined steers our own."""

    sharpness: float = Field(default=4, ge=0, le=50)
    """Higher values let a marked patch speak only for patches very like it."""
    reach: float = Field(default=0.15, gt=0.01)
    """How far a marked patch's influence goes, as a share of the photo's longer side."""
    support: float = Field(default=0.2, gt=0, le=1)
    """How strongly the input map must mark an object for it to be kept, relative to its strongest
    object."""
    input_weight: float = Field(default=0.25, ge=0, le=1)
    """How much the input map itself counts in the first guess."""


class KeepInputSettings(Settings):
    """An input map that is already clean is kept. Its haze is the grey away from its outline,
    relative to its area."""

    crisp: float = Field(default=0.04, ge=0)
    """A map with at most this haze is kept as it is, unless it is a box or a scribble."""
    hazy: float = Field(default=0.15, ge=0)
    """A map with at least this haze is replaced. Between the two, it is mixed with our result."""


@stage("roughness", stored=False, cost_ms=2)
def roughness(imported: np.ndarray, lab: np.ndarray) -> np.ndarray:
    """Whether the map is a box or a scribble: a clean shape that ignores the photo's edges."""
    shape = imported >= 128
    is_clean = shape.any() and np.abs(from_grey(imported) - shape).sum() < 0.25 * shape.sum()
    return np.array(is_clean and ignores_edges(shape, lab))


@stage("prior", cost_ms=4, picture="map")
def guided_prior(
    settings: GuideSettings,
    imported: np.ndarray,
    rough: np.ndarray,
    prior: np.ndarray,
    layers: Arrays,
) -> np.ndarray:
    """Our own prior where the input supports it, and the input itself."""
    (directions,) = layers.values()
    if rough:
        return to_grey(marked_object(from_grey(imported), from_grey(prior), directions))
    grid = directions.shape[:2]
    vectors, places = (
        directions.reshape(-1, directions.shape[2]),
        np.indices(grid).reshape(2, -1) / max(grid),
    )
    apart = sum((axis[:, None] - axis) ** 2 for axis in places.astype(np.float32))
    affinity = np.exp(
        settings.sharpness * (vectors @ vectors.T - 1) - apart / (2 * settings.reach**2)
    )
    marks, own = (resize(from_grey(grey), grid).ravel() for grey in (imported, prior))
    spread = min_max(affinity @ marks / affinity.sum(axis=1))
    support = np.clip(spread / (settings.support * (spread * own).max() + 1e-6), 0, 1) ** 2
    # Where the input and our prior share nothing, the input leads.
    shared = (spread * own).max() / (own.max() + 1e-6)
    weight = max(settings.input_weight, 1 - shared / settings.support)
    ours = from_grey(prior) * resize(support.reshape(grid), prior.shape)
    return to_grey((1 - weight) * ours + weight * resize(spread.reshape(grid), prior.shape))


def haze(grey: np.ndarray) -> float:
    """How far a map is from a clean shape, away from that shape's edges, over the shape's area."""
    values = min_max(from_grey(resize(grey, shape_with_area(grey.shape, JUDGING_PIXELS))))
    shape = cv2.medianBlur((values > 0.5).view(np.uint8), 3)
    edges = cv2.morphologyEx(shape, cv2.MORPH_GRADIENT, np.ones((EDGE_BAND,) * 2, np.uint8))
    # Noise has edges everywhere, so they excuse nothing.
    if not shape.any() or edges.mean() > 0.6:
        return np.inf
    return float(np.abs(values - shape)[edges == 0].sum() / shape.sum())


@stage("spare", cost_ms=2)
def keep_input(
    settings: KeepInputSettings,
    imported: np.ndarray,
    refined: np.ndarray,
    rough: np.ndarray,
    rgba: np.ndarray,
) -> np.ndarray:
    """Give back an input that is already clean, since superpixels could only blunt it."""
    limits = settings.crisp, max(settings.hazy, settings.crisp)
    kept = float(np.interp(haze(imported), limits, [1, 0])) * (not rough)
    if not imported.any():  # it marks nothing, and we follow it
        kept = 1
    mixed = cv2.addWeighted(resize(imported, refined.shape), kept, refined, 1 - kept, 0)
    return only_visible(mixed, rgba)
