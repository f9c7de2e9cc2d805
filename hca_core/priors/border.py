"""BSCA's prior: contrast with clusters of the border's colours (Qin et al., CVPR 2015)."""

import warnings

import numpy as np
from pydantic import Field

from hca_core.basics.scaling import min_max, to_grey
from hca_core.image.cells import border_cells, cell_centres, cell_means
from hca_core.settings import Settings
from hca_core.stage import stage


class BackgroundPriorSettings(Settings):
    """The prior: a first, rough map of what differs in colour from the border."""

    clusters: int = Field(default=3, ge=1, le=10)
    """The border's superpixels are split into this many groups by colour."""
    colour_sigma: float = Field(default=0.2, gt=0.01)
    """Higher values let more colours count as like the border."""
    position_sigma: float = Field(default=1.3, gt=0.1)
    """How far each group's influence goes, as a share of the photo's longer side."""
    offset: float = Field(default=10, gt=0)
    """Higher values soften the contrast (the paper's β)."""


@stage("prior", cost_ms=3, picture="map")
def background_prior(
    settings: BackgroundPriorSettings, labels: np.ndarray, lab: np.ndarray
) -> np.ndarray:
    from scipy.cluster.vq import kmeans2
    from scipy.spatial.distance import cdist

    colours = min_max(cell_means(labels, lab)).astype(np.float64)
    centres = cell_centres(labels)
    border = np.flatnonzero(border_cells(labels, margin=0))
    clusters = min(settings.clusters, len(np.unique(colours[border], axis=0)))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster is simply not used
        _, membership = kmeans2(colours[border], clusters, minit="++", rng=0)
    prior = np.zeros(len(colours))
    for cluster in np.unique(membership):
        members = border[membership == cluster]
        likeness = np.exp(-cdist(colours, colours[members]) / (2 * settings.colour_sigma**2))
        contrast = min_max((1 / (likeness + settings.offset)).mean(axis=1))
        distances = cdist(centres, centres[members], "sqeuclidean")
        prior += contrast * np.exp(-distances / (2 * settings.position_sigma**2)).mean(axis=1)
    return to_grey(min_max(prior))[labels]
