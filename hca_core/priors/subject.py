"""Choosing the subject: what a prior is unsure of stays only if it resembles what it is sure of.

A prior tends to rate the wall or the sofa beside a person as salient too, but less surely.
"""

import numpy as np
from pydantic import Field

from hca_core.basics.scaling import from_grey, log_odds, sigmoid, to_grey
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

PENALTY = 20  # log-odds for each unit of cosine similarity that a patch lacks
TOP_PATCHES, NEAREST_SEEDS = 3, 2


class SubjectSettings(Settings):
    """Dropping what lies beside the subject, such as a sofa or a wall."""

    seeds: float = Field(default=0.55, ge=0, le=1)
    """How sure the prior must be of a patch, relative to its surest, for that patch to count as the
    subject."""
    likeness: float = Field(default=0.35, ge=-1, le=1)
    """Other patches fade unless they are at least this similar to the subject (by cosine). With -1,
    every object is kept."""


@stage("subject", cost_ms=1, picture="map")
def subject(settings: SubjectSettings, prior: np.ndarray, layers: Arrays) -> np.ndarray:
    """The prior, without what is unlike its seeds."""
    (directions,) = layers.values()
    grid, vectors = directions.shape[:2], directions.reshape(-1, directions.shape[2])
    odds = log_odds(from_grey(prior))
    by_patch = resize(odds, grid).ravel()
    ranked = np.sort(by_patch)
    level = min(settings.seeds * ranked[-TOP_PATCHES:].mean(), ranked[-NEAREST_SEEDS])
    likeness = np.sort(vectors @ vectors[by_patch >= level].T)[:, -NEAREST_SEEDS:].mean(axis=1)
    lack = np.maximum(settings.likeness - likeness, 0).reshape(grid)
    return to_grey(sigmoid(odds - PENALTY * resize(lack, prior.shape)))
