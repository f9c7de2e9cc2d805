"""A prior from normalised cuts of DINO's patches.

The cut is TokenCut's (Wang et al., CVPR 2022). We keep it soft, average several thresholds, and
let attention and contrast with the border say which side is the object.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from hca_core.directions import unit_length
from hca_core.network import dequantise
from hca_core.scaling import min_max, sigmoid, standardised, to_grey
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

WEAK_LINK = 1e-5  # keeps the graph connected


class CutPriorSettings(Settings):
    thresholds: tuple[Annotated[float, Field(gt=-1, lt=1)], ...] = Field(
        default=(0.1, 0.2, 0.3), min_length=1
    )
    """One cut for each: patches whose keys have a higher cosine similarity are linked."""
    steepness: float = Field(default=6, gt=0, le=100)
    """Slope of the sigmoid that softens a cut."""
    cue_weight: float = Field(default=0.4, ge=0, le=1)
    """Share of the cue (attention and contrast with the border); the cuts have the rest."""
    cue_neighbours: int = Field(default=10, ge=1, le=50)
    """The cue is averaged over this many most similar patches."""


@stage("prior", cost_ms=8, picture="map")
def cut_prior(settings: CutPriorSettings, features: Arrays) -> np.ndarray:
    keys = unit_length(dequantise(features, "keys"))
    shape = keys.shape[:2]
    keys = keys.reshape(-1, keys.shape[2])
    similarity = keys @ keys.T

    border = np.ones(shape, dtype=bool)
    border[1:-1, 1:-1] = False
    attention = dequantise(features, "attention").mean(axis=2).ravel()
    cue = standardised(attention) - standardised(similarity[border.ravel()].mean(axis=0))

    cuts = []
    for threshold in settings.thresholds:
        side = standardised(normalised_cut(similarity > threshold, start=cue))
        cuts.append(sigmoid(settings.steepness * (side if side @ cue >= 0 else -side)))
    nearest = np.argpartition(similarity, -settings.cue_neighbours)[:, -settings.cue_neighbours :]
    smooth_cue = min_max(cue[nearest].mean(axis=1))
    prior = (1 - settings.cue_weight) * np.mean(cuts, axis=0) + settings.cue_weight * smooth_cue
    return to_grey(prior).reshape(shape)


def normalised_cut(linked: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The second eigenvector of (D − W) y = λ D y, found iteratively from ``start``."""
    from scipy.sparse.linalg import eigsh

    if linked.all() or not start.any():
        return np.zeros_like(start)
    affinity = linked.astype(np.float32) + np.float32(WEAK_LINK)
    root_degree = np.sqrt(affinity.sum(axis=1))
    first = root_degree / np.linalg.norm(root_degree)
    # With the known first eigenvector taken out, the one that we want is the largest.
    deflated = affinity / np.outer(root_degree, root_degree) - np.outer(first, first)
    _, vectors = eigsh(deflated, k=1, which="LA", v0=start * root_degree, ncv=12, tol=1e-4)
    return vectors[:, 0] / root_degree
