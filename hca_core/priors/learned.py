"""A prior learnt without labels: a small perceptron on each patch, which ``hca fit`` trains.

It sees a patch's tokens and the photo's mean token, and rates a few cells within the patch.
"""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hca_core.basics.file_versions import file_version
from hca_core.basics.results import dequantise
from hca_core.basics.scaling import sigmoid, to_grey
from hca_core.stage import Arrays, stage
from hca_core.weights import WeightsError, WeightsSettings, locate_weights

METADATA_KEY = "hca-saliency prior"


class LearnedPriorSettings(WeightsSettings):
    weights: str = "shipped://msra.safetensors"
    """A file made by `hca fit`. Its content is in the key."""


def logits(head: dict[str, Any], tokens: Any, context: Any) -> Any:
    """(rows, columns, channels) to (rows × k, columns × k), in numpy or in torch."""
    hidden = (tokens @ head["patch"] + context @ head["context"] + head["hidden_bias"]).clip(min=0)
    cells = hidden @ head["output"] + head["output_bias"]
    (rows, columns), side = tokens.shape[:2], round(cells.shape[2] ** 0.5)
    return cells.reshape(rows, columns, side, side).swapaxes(1, 2).reshape(rows * side, -1)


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


@stage("prior", cost_ms=2, picture="map")
def learned_prior(settings: LearnedPriorSettings, features: Arrays) -> np.ndarray:
    head, _ = read_prior(settings.weights)
    tokens = dequantise(features, "tokens")
    return to_grey(sigmoid(logits(head, tokens, tokens.mean(axis=(0, 1)))))
