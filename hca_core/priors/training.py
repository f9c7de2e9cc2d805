"""Training the learned prior on our own maps. No mask is involved."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from hca_core.basics.results import dequantise
from hca_core.basics.scaling import from_grey
from hca_core.priors.learned import logits, shapes_of_head
from hca_core.resizing import resize
from hca_core.settings import Settings
from hca_core.stage import Arrays

if TYPE_CHECKING:
    import torch

STATISTICS_FROM = 64  # examples
MOST_GRADIENT = 0.25  # its norm, for each view in a batch

Example = tuple[Arrays, np.ndarray]  # stored features, and the map to learn


class FitSettings(Settings):
    """Training the prior."""

    steps: int = Field(default=3000, ge=1, le=10**6)
    """How many updates. The time grows with this, and not with the number of photos."""
    batch: int = Field(default=8, ge=1, le=256)
    """How many pictures each update learns from."""
    hidden: int = Field(default=128, ge=4, le=1024)
    """The width of the prior's network."""
    layers: int = Field(default=2, ge=0, le=8)
    """How often each patch is compared with the photo's subject and with its own neighbours."""
    cells: int = Field(default=3, ge=1, le=8)
    """The prior rates each patch on a grid with this many cells a side."""
    learning_rate: float = Field(default=0.002, gt=0, le=1)
    """The largest learning rate, which is reached early and then falls."""
    weight_decay: float = Field(default=0.05, ge=0, le=1)
    """AdamW's weight decay."""
    dropout: float = Field(default=0.2, ge=0, lt=0.3)
    """The share of features that are hidden at random in training."""
    seed: int = Field(default=0, ge=0)
    """For the first weights, the order of the photos and the dropout."""


def fit_head(examples: Iterator[Example], settings: FitSettings) -> Arrays:
    """Train on an endless stream of examples."""
    import torch
    from torch.nn.functional import dropout

    first = list(itertools.islice(examples, STATISTICS_FROM))
    grids = (dequantise(features, "tokens") for features, _ in first)
    sample = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    mean, deviation = sample.mean(axis=0), sample.std(axis=0) + 1e-6
    stream = itertools.chain(first, examples)

    torch.manual_seed(settings.seed)
    shapes = shapes_of_head(len(mean), settings.hidden, settings.layers, settings.cells)
    head = {name: _first_weights(shape).requires_grad_() for name, shape in shapes.items()}
    optimiser = torch.optim.AdamW(head.values(), weight_decay=settings.weight_decay, fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, settings.learning_rate, settings.steps + 1
    )
    for _ in range(settings.steps):
        for features, grey in itertools.islice(stream, settings.batch):
            tokens = torch.from_numpy((dequantise(features, "tokens") - mean) / deviation)
            context = dropout(tokens.mean((0, 1)), 3 * settings.dropout)
            kept = dropout(torch.ones(len(mean)), settings.dropout)
            guess = logits(head, tokens * kept, context, torch)
            _loss(guess, torch.from_numpy(resize(from_grey(grey), guess.shape))).backward()
        # Layers multiply their inputs, so without this one bad batch can wreck the head.
        torch.nn.utils.clip_grad_norm_(head.values(), settings.batch * MOST_GRADIENT)
        optimiser.step()
        optimiser.zero_grad()
        cycle.step()

    arrays = {name: tensor.detach().numpy() for name, tensor in head.items()}
    for name in "patch", "context":  # so that the head takes tokens as they are stored
        arrays[name] /= deviation[:, None]
        arrays["hidden_bias"] -= mean @ arrays[name]
    return arrays


def _first_weights(shape: tuple[int, ...]) -> "torch.Tensor":
    import torch

    return torch.randn(shape) / (3 * shape[0]) ** 0.5 if shape[1:] else torch.zeros(shape)


def _loss(guess: "torch.Tensor", wanted: "torch.Tensor") -> "torch.Tensor":
    """Cross-entropy less the soft IoU, in which a small subject counts as much as a large one."""
    from torch.nn.functional import binary_cross_entropy_with_logits

    found = guess.sigmoid()
    overlap = (found * wanted).sum()
    soft_iou = overlap / (found.sum() + wanted.sum() - overlap + 1e-6)
    return binary_cross_entropy_with_logits(guess, wanted) - soft_iou
