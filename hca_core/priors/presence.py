"""Whether a photo has a subject at all. A prior marks something even on a brick wall.

A subject is unlike anything on the photo's border, it gives the photo a layout, and it stands apart
from the rest. A texture does none of these. The limits were set on the tuning sets.
"""

import numpy as np
from pydantic import Field

from hca_core.backbones.directions import unit_length
from hca_core.basics.results import dequantise
from hca_core.basics.scaling import from_grey
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

NOVEL_SHARE = 0.02  # of the patches: the smallest subject that counts in full
LAYOUT_SIDE = 4  # cells
TOKENS_LIMIT, KEYS_LIMIT = 0.164, 0.155
ALIKE, UNLIKE = 10, 25  # distances in Lab


class PresenceSettings(Settings):
    """Deciding whether a photo has a subject at all."""

    least: float = Field(default=1, ge=0)
    """A photo with less evidence of a subject gets an empty map. With 0, every photo has one."""


@stage("evidence", stored=False, cost_ms=1)
def evidence_in_tokens(features: Arrays, prior: np.ndarray) -> np.ndarray:
    """From DINOv2: below 1 for a texture, a sky or a page, and far above it for most photos."""
    tokens = unit_length(dequantise(features, "tokens")[..., -384:])  # the last block's
    down, across = (resize(np.eye(n, dtype="f4"), (LAYOUT_SIDE, n)) for n in tokens.shape[:2])
    layout = (across @ np.tensordot(down, tokens, 1)).var(axis=(0, 1)).sum()
    # A small subject, or one along the border, shows mostly in this.
    marks = resize(from_grey(prior), tokens.shape)
    marked, rest = unit_length(np.tensordot([marks**2, 1 - marks], tokens, 2))
    apartness = (1 - marked @ rest) * (marks <= 0.5).mean()
    return np.array(_novelty(tokens) * layout * (1 + apartness) / TOKENS_LIMIT)


@stage("evidence", stored=False, cost_ms=1)
def evidence_in_attention(features: Arrays) -> np.ndarray:
    """The same from DINO, whose attention is spread evenly where there is no subject."""
    shares = np.exp(dequantise(features, "attention"))
    shares /= shares.sum(axis=(0, 1))
    focus = (shares * np.log(shares * shares[..., 0].size)).sum(axis=(0, 1)).mean()
    return np.array(_novelty(unit_length(dequantise(features, "keys"))) ** 2 * focus / KEYS_LIMIT)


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
    settings: PresenceSettings, prior: np.ndarray, evidence: np.ndarray, lab: np.ndarray
) -> np.ndarray:
    """The prior, or an empty map."""
    return prior * bool(evidence >= settings.least or _stands_on_plain_ground(prior, lab))
