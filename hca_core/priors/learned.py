"""A prior learnt without labels: a small network on the patches, the head that ``hca fit`` trains.

Each patch starts from its own tokens and the photo's mean token. In each layer it is compared with
the photo's subject, and then with its neighbours. Last, it rates a few cells within itself.
"""

import itertools
import json
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import safetensors.numpy

from hca_core.basics.file_versions import file_version
from hca_core.basics.results import dequantise
from hca_core.basics.scaling import sigmoid, to_grey
from hca_core.stage import Arrays, stage
from hca_core.weights import WeightsError, WeightsSettings, locate_weights

METADATA_KEY = "hca-saliency prior"
POOLS = 4
NEIGHBOURS = list(itertools.product(range(3), repeat=2))


class LearnedPriorSettings(WeightsSettings):
    """The prior: a small network that makes the first, rough map."""

    weights: str = "shipped://duts.safetensors"
    """The file that holds it: one that we ship, or one that `hca fit` made."""


def shapes_of_head(
    channels: int, hidden: int, layers: int, cells: int
) -> dict[str, tuple[int, ...]]:
    layer = {
        "attention": (hidden, POOLS),
        "subject": (POOLS * hidden, 2 * hidden),
        "compare": (hidden, hidden),
        "compare_bias": (hidden,),
        "after_subject": (hidden, hidden),
        "kernel": (len(NEIGHBOURS), hidden),
        "kernel_bias": (hidden,),
        "after_neighbours": (hidden, hidden),
    }
    return {
        "patch": (channels, hidden),
        "context": (channels, hidden),
        "hidden_bias": (hidden,),
        **{f"{number}.{name}": shape for number in range(layers) for name, shape in layer.items()},
        "output": (hidden, cells**2),
        "output_bias": (cells**2,),
    }


def logits(head: dict[str, Any], tokens: Any, context: Any, xp: ModuleType = np) -> Any:
    """(rows, columns, channels) to (rows × k, columns × k). ``xp`` is numpy, or torch to train."""
    (rows, columns), side = tokens.shape[:2], round(len(head["output_bias"]) ** 0.5)
    start = context @ head["context"] + head["hidden_bias"]
    hidden = (tokens.reshape(rows * columns, -1) @ head["patch"] + start).clip(min=0)
    for number in range(sum(name.endswith(".kernel") for name in head)):
        layer = {name.removeprefix(f"{number}."): array for name, array in head.items()}
        hidden = hidden + _beside_subject(layer, hidden, xp)
        hidden = hidden + _beside_neighbours(layer, hidden.reshape(rows, columns, -1), xp)
    cells = hidden @ head["output"] + head["output_bias"]
    return cells.reshape(rows, columns, side, side).swapaxes(1, 2).reshape(rows * side, -1)


def _beside_subject(layer: dict[str, Any], patches: Any, xp: ModuleType) -> Any:
    """Attention pools what stands out in the photo, and that scales and shifts every patch."""
    scores = patches @ layer["attention"]
    shares = xp.exp(scores - xp.amax(scores, 0))
    pooled = (shares / shares.sum(0)).T @ patches
    gain, shift = (pooled.reshape(-1) @ layer["subject"]).reshape(2, -1)
    compared = (patches @ layer["compare"] + layer["compare_bias"]) * (1 + gain) + shift
    return compared.clip(min=0) @ layer["after_subject"]


def _beside_neighbours(layer: dict[str, Any], grid: Any, xp: ModuleType) -> Any:
    """A 3 × 3 convolution of each channel alone, and then a mix of the channels."""
    rows, columns, channels = grid.shape
    padded = xp.zeros((rows + 2, columns + 2, channels), dtype=grid.dtype)
    padded[1:-1, 1:-1] = grid
    heard = layer["kernel_bias"]
    for (top, left), weights in zip(NEIGHBOURS, layer["kernel"], strict=True):
        heard = heard + padded[top : top + rows, left : left + columns] * weights
    return heard.clip(min=0).reshape(-1, channels) @ layer["after_neighbours"]


def encode_prior(head: Arrays, description: dict[str, Any]) -> bytes:
    # One key, since safetensors writes several in no set order and the digest would vary.
    return safetensors.numpy.save(head, {METADATA_KEY: json.dumps(description, sort_keys=True)})


def read_prior(name: str) -> tuple[Arrays, dict[str, Any]]:
    """The head's arrays, and the description of what it was fitted on."""
    path = locate_weights(name)
    return _read(path, file_version(path.stat()))


@lru_cache(maxsize=4)
def _read(path: Path, version: object) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "np") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
        return safetensors.numpy.load_file(path), description
    except (safetensors.SafetensorError, KeyError, OSError) as error:
        raise WeightsError(f"{path} is not a prior made by `hca fit`") from error


@stage("prior", cost_ms=4, picture="map")
def learned_prior(settings: LearnedPriorSettings, features: Arrays) -> np.ndarray:
    head, _ = read_prior(settings.weights)
    tokens = dequantise(features, "tokens")
    return to_grey(sigmoid(logits(head, tokens, tokens.mean(axis=(0, 1)))))
