"""A transformer's features as unit vectors, whose distances stand for cosine similarity."""

import numpy as np

from hca_core.basics.results import dequantise
from hca_core.stage import Arrays, stage


def unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...c,...c->...", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[..., None]


@stage("layers", stored=False, cost_ms=1)
def directions(features: Arrays) -> Arrays:
    """What SCA compares: ``keys`` or ``tokens`` without their mean, at unit length."""
    grids = {name: dequantise(features, name) for name in ("keys", "tokens") if name in features}
    return {name: unit_length(grid - grid.mean(axis=(0, 1))) for name, grid in grids.items()}
