"""Saliency Filters (Perazzi et al., CVPR 2012): salient colours are rare and compact."""

import numpy as np
from pydantic import Field

from hca_core.basics.compiling import kernel
from hca_core.basics.scaling import min_max, to_grey
from hca_core.image.cells import cell_centres, cell_means, neighbour_pairs
from hca_core.settings import Settings
from hca_core.stage import stage

PAPER_SIDE = 400  # the paper measures positions in pixels of photos this long


class SaliencyFilterSettings(Settings):
    """Saliency Filters: colours that are rare and lie close together are salient."""

    position_sigma: float = Field(default=0.25, gt=0.01)
    """How far around a superpixel its colour must be rare, as a share of the longer side."""
    colour_sigma: float = Field(default=8, gt=0.1)
    """Colours closer than this, in Lab, count as one. The paper's value is 20."""
    contrast_power: float = Field(default=0.5, gt=0, le=4)
    """Differences in colour are raised to this power. The paper's is 2."""
    compactness_weight: float = Field(default=6, ge=0, le=100)
    """Higher values darken colours that are scattered over the photo."""
    pixel_spread: float = Field(default=300, gt=0)
    """Higher values smooth the map over more distant and more different pixels."""
    white_at: float = Field(default=6, ge=1)
    """Superpixels above this multiple of the mean are white, so that objects are evenly bright."""


@stage("sf", cost_ms=8, picture="map")
def saliency_filters(
    settings: SaliencyFilterSettings, labels: np.ndarray, lab: np.ndarray
) -> np.ndarray:
    colours, centres = cell_means(labels, lab).astype(np.float64), cell_centres(labels)
    cells = cell_saliency(colours, centres, settings)
    cells = np.minimum(cells, settings.white_at * cells.mean())
    pairs = neighbour_pairs(labels, np.zeros(len(cells), dtype=bool), join_border_first=False)
    itself = np.arange(len(cells)).repeat(2).reshape(-1, 2)
    heard = np.concatenate([pairs, pairs[:, ::-1], itself])
    heard = heard[np.argsort(heard[:, 0], kind="stable")]
    starts = np.searchsorted(heard[:, 0], np.arange(len(cells) + 1))
    sources = np.column_stack([colours, centres * PAPER_SIDE, cells])[heard[:, 1]]
    return to_grey(min_max(_to_pixels(labels, lab, sources, starts, settings.pixel_spread)))


def cell_saliency(
    colours: np.ndarray, centres: np.ndarray, settings: SaliencyFilterSettings
) -> np.ndarray:
    """Uniqueness × exp(−k × distribution), for cells with Lab colours and centres in [0, 1]."""
    from scipy.spatial.distance import cdist

    contrast = cdist(colours, colours, "sqeuclidean")
    near = _gaussian_weights(cdist(centres, centres, "sqeuclidean"), settings.position_sigma)
    alike = _gaussian_weights(contrast, settings.colour_sigma)
    uniqueness = (near * contrast ** (settings.contrast_power / 2)).sum(axis=1)
    distribution = (alike * cdist(alike @ centres, centres, "sqeuclidean")).sum(axis=1)
    return min_max(uniqueness) * np.exp(-settings.compactness_weight * min_max(distribution))


def _gaussian_weights(squared_distances: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-squared_distances / (2 * sigma**2))
    return weights / weights.sum(axis=1, keepdims=True)


@kernel(fastmath=True)
def _to_pixels(
    labels: np.ndarray, lab: np.ndarray, sources: np.ndarray, starts: np.ndarray, spread: float
) -> np.ndarray:
    """``sources[starts[cell]:starts[cell + 1]]`` are the cells that a pixel of ``cell`` hears."""
    result = np.empty(labels.shape, dtype=np.float32)
    scale = PAPER_SIDE / max(labels.shape)
    distances = np.empty(len(sources))
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            lightness, a, b = lab[row, column]
            pixel = (
                np.float64(lightness),
                np.float64(a),
                np.float64(b),
                (row + 0.5) * scale,
                (column + 0.5) * scale,
            )
            first, last = starts[labels[row, column]], starts[labels[row, column] + 1]
            for source in range(first, last):
                distances[source] = 0
                for axis in range(5):
                    distances[source] += (sources[source, axis] - pixel[axis]) ** 2
            nearest = distances[first:last].min()
            total = weights = 0.0
            for source in range(first, last):
                if distances[source] - nearest < 8 * spread:  # the rest weigh under 0.0004
                    weight = np.exp((nearest - distances[source]) / spread)
                    total += weight * sources[source, 5]
                    weights += weight
            result[row, column] = total / weights
    return result
