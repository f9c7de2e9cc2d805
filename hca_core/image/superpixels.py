"""SLIC superpixels (Achanta et al.), the cells of the single-layer automaton."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from hca_core.settings import Settings
from hca_core.stage import stage


class SuperpixelSettings(Settings):
    scales: tuple[Annotated[int, Field(ge=16, le=3000)], ...] = Field(
        default=(200, 300, 600), min_length=1
    )
    """How many superpixels to aim for, at each scale."""
    compactness: float = Field(default=20, gt=0, le=1000)
    """Higher values give squarer cells."""
    iterations: int = Field(default=4, ge=1, le=100)
    """Rounds of k-means."""

    def at(self, scale: int) -> Self:
        """The settings of one scale, which the other scales must not affect."""
        return self.model_copy(update={"scales": (scale,)})


@stage("superpixels", cost_ms=8, picture="labels")
def superpixels(settings: SuperpixelSettings, lab: np.ndarray) -> np.ndarray:
    """Connected regions, numbered from 0 without gaps."""
    from skimage.segmentation import slic

    (scale,) = settings.scales
    # slic stretches its input to [0, 1], so compactness must shrink by as much to be in Lab units.
    span = float(np.ptp(lab)) or 1.0
    labels = slic(
        lab,
        n_segments=scale,
        compactness=settings.compactness / span,
        max_num_iter=settings.iterations,
        convert2lab=False,
        start_label=0,
    )
    return labels.astype(np.uint16)
