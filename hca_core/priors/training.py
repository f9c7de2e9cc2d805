"""Training the learned prior on our own maps. No mask is involved."""

import itertools
import zlib
from collections.abc import Iterator

import numpy as np
from pydantic import Field

from hca_core.basics.results import dequantise
from hca_core.basics.scaling import from_grey
from hca_core.priors.learned import logits
from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

TARGET_PIXELS = 16_000
CROP_SIDES = 0.55, 0.85
STATISTICS_FROM = 64  # examples

Example = tuple[Arrays, np.ndarray]  # stored features, and the map to learn


class FitSettings(Settings):
    steps: int = Field(default=1200, ge=1, le=10**6)
    """Updates of the head. Time grows with this, and not with the collection."""
    batch: int = Field(default=8, ge=1, le=256)
    """Views of photos in an update."""
    hidden: int = Field(default=256, ge=4, le=1024)
    """Units in the hidden layer."""
    cells: int = Field(default=3, ge=1, le=8)
    """The head rates this many cells a side within each patch."""
    learning_rate: float = Field(default=0.002, gt=0, le=1)
    """At the peak of one cycle."""
    weight_decay: float = Field(default=0.05, ge=0, le=1)
    """AdamW's."""
    dropout: float = Field(default=0.2, ge=0, lt=0.3)
    """Share of a patch's channels dropped; three times as many of the mean token's are."""
    seed: int = Field(default=0, ge=0)
    """Of the first weights, the order of the photos and the dropout."""


def _crop(array: np.ndarray, working: Arrays) -> np.ndarray:
    """A mirrored window that depends only on the photo. Cutting objects teaches the border."""
    random = np.random.default_rng(zlib.crc32(working["pixels"].tobytes()))
    side = random.uniform(*CROP_SIDES)
    (top, left), size = random.uniform(0, 1 - side, 2) * array.shape[:2], np.array(array.shape[:2])
    rows, columns = np.ceil(size * side).astype(int)
    return array[int(top) : int(top) + rows, int(left) : int(left) + columns][:, ::-1].copy()


@stage("view", stored=False, cost_ms=1)
def cropped_view(working: Arrays) -> Arrays:
    return {**working, "pixels": _crop(working["pixels"], working)}


@stage("target", cost_ms=1)
def target(teacher: np.ndarray, cropped_like: Arrays | None = None) -> np.ndarray:
    grey = teacher if cropped_like is None else _crop(teacher, cropped_like)
    return resize(grey, shape_with_area(grey.shape, TARGET_PIXELS))


def fit_head(examples: Iterator[Example], settings: FitSettings) -> Arrays:
    """Train on an endless stream of examples, with cross-entropy plus the Jaccard loss."""
    import torch
    from torch.nn import functional

    first = list(itertools.islice(examples, STATISTICS_FROM))
    grids = (dequantise(features, "tokens") for features, _ in first)
    sample = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    mean, deviation = sample.mean(axis=0), sample.std(axis=0) + 1e-6
    stream = itertools.chain(first, examples)

    torch.manual_seed(settings.seed)
    channels, hidden, cells = len(mean), settings.hidden, settings.cells
    shapes = {
        "patch": (channels, hidden),
        "context": (channels, hidden),
        "output": (hidden, cells**2),
    }
    head = {name: torch.randn(shape) / (3 * shape[0]) ** 0.5 for name, shape in shapes.items()}
    head |= {"hidden_bias": torch.zeros(hidden), "output_bias": torch.zeros(cells**2)}
    parameters = [tensor.requires_grad_() for tensor in head.values()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=settings.weight_decay)
    cycle = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, settings.learning_rate, settings.steps + 1
    )
    for _ in range(settings.steps):
        for features, grey in itertools.islice(stream, settings.batch):
            tokens = torch.from_numpy((dequantise(features, "tokens") - mean) / deviation)
            context = functional.dropout(tokens.mean((0, 1)), 3 * settings.dropout)
            guess = logits(
                head, tokens * functional.dropout(torch.ones(channels), settings.dropout), context
            )
            wanted = torch.from_numpy(resize(from_grey(grey), guess.shape))
            overlap = (guess.sigmoid() * wanted).sum()
            jaccard = overlap / (guess.sigmoid().sum() + wanted.sum() - overlap + 1e-6)
            (functional.binary_cross_entropy_with_logits(guess, wanted) - jaccard).backward()
        optimiser.step()
        optimiser.zero_grad()
        cycle.step()

    arrays = {name: tensor.detach().numpy() for name, tensor in head.items()}
    for name in "patch", "context":  # so that the head takes tokens as they are stored
        arrays[name] /= deviation[:, None]
        arrays["hidden_bias"] -= mean @ arrays[name]
    return arrays
