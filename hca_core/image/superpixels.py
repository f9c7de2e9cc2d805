"""Superpixels, the cells of the single-layer automaton."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from hca_core.image.slic import slic
from hca_core.settings import Settings
from hca_core.stage import stage


class SuperpixelSettings(Settings):
    """Superpixels: small regions of like colour."""

    scales: tuple[Annotated[int, Field(ge=16, le=3000)], ...] = Field(
        default=(200, 300, 600), min_length=1
    )
    """About how many superpixels to cut the photo into. Each number gives one map."""
    compactness: float = Field(default=20, gt=0, le=1000)
    """Higher values give squarer superpixels, and lower ones follow colour more closely."""
    iterations: int = Field(default=4, ge=1, le=100)
    """How often the superpixels' borders are adjusted."""

    def at(self, scale: int) -> Self:
        """The settings of one scale, which the other scales must not affect."""
        return self.model_copy(update={"scales": (scale,)})


@stage("superpixels", cost_ms=8, picture="labels")
def superpixels(settings: SuperpixelSettings, lab: np.ndarray) -> np.ndarray:
    """Connected regions, numbered from 0 without gaps."""
    (scale,) = settings.scales
    return slic(lab, scale, settings.compactness, settings.iterations)
