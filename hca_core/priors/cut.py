"""A prior from normalised cuts of DINO's patches.

The cut is TokenCut's (Wang et al., CVPR 2022). We keep it soft, average several thresholds, and
let attention and contrast with the border say which side is the object.
"""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from hca_core.backbones.directions import unit_length
from hca_core.basics.results import dequantise
from hca_core.basics.scaling import min_max, to_grey
from hca_core.settings import Settings
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import Arrays, stage

if TYPE_CHECKING:
    from torch import Tensor

LANCZOS_STEPS = 16
WEAK_LINK = 1e-5  # keeps the graph connected
ROUNDING = 1e-4


class CutPriorSettings(Settings):
    """The prior: a first, rough map from cutting the patches into two groups."""

    thresholds: tuple[Annotated[float, Field(gt=-1, lt=1)], ...] = Field(
        default=(0.1, 0.2, 0.3), min_length=1
    )
    """Patches more similar than this (by cosine) are linked. Each value gives one cut."""
    steepness: float = Field(default=6, gt=0, le=100)
    """Higher values make each cut more nearly black and white."""
    cue_weight: float = Field(default=0.4, ge=0, le=1)
    """How much the cue counts beside the cuts. The cue is where the network attends, and what is
    unlike the border."""
    cue_neighbours: int = Field(default=10, ge=1, le=50)
    """The cue is smoothed over this many of the most similar patches."""


@stage("prior", cost_ms=8, batched=True, picture="map")
def cut_prior(settings: CutPriorSettings, features: list[Arrays], device: str) -> list[np.ndarray]:
    grids = [
        {
            "keys": unit_length(dequantise(each, "keys")),
            "attention": dequantise(each, "attention").mean(axis=2),
        }
        for each in features
    ]
    share = settings.cue_weight
    return [
        to_grey((1 - share) * found["cuts"] + share * min_max(found["cue"]))
        for found in in_stacks(partial(_cuts_and_cue, settings), grids, device)
    ]


def _cuts_and_cue(settings: CutPriorSettings, keys: "Tensor", attention: "Tensor") -> Tensors:
    """``keys`` is (images, rows, columns, channels), and ``attention`` lacks the last axis."""
    keys = keys.flatten(1, 2)
    similarity = keys @ keys.mT
    border = attention.new_ones(attention.shape)
    border[:, 1:-1, 1:-1] = 0
    like_border = (border.flatten(1)[:, None] @ similarity)[:, 0]
    cue = _standardised(attention.flatten(1)) - _standardised(like_border)

    linked = similarity[:, None] > similarity.new_tensor(settings.thresholds)[:, None, None]
    sides = _standardised(normalised_cuts(linked, start=cue[:, None]))
    sides = sides.where(sides @ cue[..., None] >= 0, -sides)
    nearest = similarity.topk(settings.cue_neighbours, sorted=False).indices
    return {
        "cuts": (settings.steepness * sides).sigmoid().mean(dim=1).view_as(attention),
        "cue": cue.gather(1, nearest.flatten(1)).view_as(nearest).mean(dim=2).view_as(attention),
    }


def _standardised(values: "Tensor") -> "Tensor":
    deviation = values.std(dim=-1, correction=0, keepdim=True)
    return (values - values.mean(dim=-1, keepdim=True)) / (deviation + 1e-12)


def normalised_cuts(linked: "Tensor", start: "Tensor") -> "Tensor":
    """For each graph in (..., nodes, nodes), the second eigenvector of (D − W) y = λ D y.

    Lanczos iteration from ``start``. Unlike the libraries' solvers it takes a set number of steps,
    so that graphs advance together, and a GPU is never asked whether they have converged.
    """
    import torch
    from torch.nn.functional import normalize

    affinity = linked.float().add_(WEAK_LINK)
    root_degree = affinity.sum(dim=-1).sqrt()[..., None, :]
    # With the known first eigenvector in the basis, the one that we want is the largest left.
    basis, products = normalize(root_degree, dim=-1), []
    vector = normalize(start[..., None, :] * root_degree, dim=-1)
    for _ in range(LANCZOS_STEPS):
        for _ in range(2):  # one pass leaves too much in float32
            vector = vector - vector @ basis.mT @ basis
        length = vector.norm(dim=-1, keepdim=True)
        # A plain graph runs out of directions, and what is then left is rounding.
        vector = (vector / length).where(length > ROUNDING, 0)
        basis = torch.cat([basis, vector], dim=-2)
        vector = (vector / root_degree) @ affinity / root_degree
        products.append(vector)
    basis = basis[..., 1:, :]
    values, vectors = torch.linalg.eigh(basis @ torch.cat(products, dim=-2).mT)
    cuts = (vectors[..., -1:].mT @ basis / root_degree)[..., 0, :]
    return cuts * (values[..., -1:] > ROUNDING)  # a complete graph has none
