"""Whether a photo has a subject at all. A prior marks something even on a brick wall.

A subject is unlike anything on the photo's border, and it gives the photo a layout: its parts
differ. A texture has neither. The limits were set on DTD's textures and the tuning sets.
"""

import numpy as np
from pydantic import Field

from hca_core.backbones.directions import unit_length
from hca_core.basics.results import dequantise
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

NOVEL_SHARE = 0.02  # of the patches: the smallest subject that counts in full
LAYOUT_SIDE = 4  # cells
TOKENS_LIMIT, KEYS_LIMIT = 0.152, 0.155
ALIKE, UNLIKE = 10, 25  # distances in Lab


class PresenceSettings(Settings):
    """Deciding whether a photo has a subject at all."""

    least: float = Field(default=1, ge=0)
    """A photo with less evidence of a subject gets an empty map. With 0, every photo has one."""


def evidence_of_subject(features: Arrays) -> float:
    """Below 1 for a texture, a sky or a page, and far above it for most photos."""
    if "tokens" in features:
        tokens = unit_length(dequantise(features, "tokens")[..., -384:])  # the last block's
        down, across = (resize(np.eye(n, dtype="f4"), (LAYOUT_SIDE, n)) for n in tokens.shape[:2])
        cells = across @ np.tensordot(down, tokens, 1)
        return float(_novelty(tokens) * cells.var(axis=(0, 1)).sum() / TOKENS_LIMIT)
    shares = np.exp(dequantise(features, "attention"))
    shares /= shares.sum(axis=(0, 1))
    focus = (shares * np.log(shares * shares[..., 0].size)).sum(axis=(0, 1)).mean()
    return float(_novelty(unit_length(dequantise(features, "keys"))) ** 2 * focus / KEYS_LIMIT)


def _novelty(directions: np.ndarray) -> float:
    """The cosine distance from the border's nearest patch, for the patches that are furthest."""
    border = _border(directions)
    likeness = np.sort((directions.reshape(-1, border.shape[1]) @ border.T).max(axis=1))
    return 1 - likeness[: max(round(NOVEL_SHARE * len(likeness)), 2)].mean()


def _stands_on_plain_ground(prior: np.ndarray, lab: np.ndarray) -> bool:
    """A flat shape, such as a logo, is little more than a texture to a network."""
    border = _border(lab)
    ground = np.median(border, axis=0)
    marked = lab[resize(prior, lab.shape) >= 128]
    is_plain = (np.linalg.norm(border - ground, axis=1) < ALIKE).mean() > 0.6
    differing = np.linalg.norm(marked - ground, axis=1) > UNLIKE
    return bool(is_plain and len(marked) and differing.mean() > 0.7)


def _border(grid: np.ndarray) -> np.ndarray:
    return np.concatenate([grid[0], grid[-1], grid[:, 0], grid[:, -1]])


@stage("presence", stored=False, cost_ms=1)
def if_present(
    settings: PresenceSettings, prior: np.ndarray, features: Arrays, lab: np.ndarray
) -> np.ndarray:
    """The prior, or an empty map."""
    has_subject = evidence_of_subject(features) >= settings.least
    return prior * (has_subject or _stands_on_plain_ground(prior, lab))
