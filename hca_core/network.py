"""What the backbones share: their settings, loading, input and 8-bit output."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hca_core.hardware import best_precision, resolve_device
from hca_core.stage import Arrays
from hca_core.weights import WeightsError, WeightsSettings, locate_weights, version_of

if TYPE_CHECKING:
    import torch

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32) * 255
IMAGENET_STD = np.array([0.229, 0.224, 0.225], dtype=np.float32) * 255


class NetworkSettings(WeightsSettings):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is chosen by the hardware, once for each store and set of weights."""


def load_network(
    build: Callable[[str], "torch.nn.Module"], name: str, settings: NetworkSettings, device: str
) -> Any:
    """``build(name)`` with the settings' weights and precision, kept for the next image."""
    path = locate_weights(settings.weights)
    precision = best_precision(device) if settings.precision == "auto" else settings.precision
    return _load(build, name, path, version_of(path), precision, device)


@lru_cache(maxsize=2)
def _load(
    build: Callable[[str], "torch.nn.Module"],
    name: str,
    path: Path,
    version: object,
    precision: str,
    device: str,
) -> "torch.nn.Module":
    import torch

    try:
        with torch.device("meta"):
            network = build(name)
        network.load_state_dict(_read_tensors(path, list(network.state_dict())), assign=True)
    except Exception as error:  # each file format has errors of its own
        cause = " ".join(str(error).split())[:200]
        raise WeightsError(f"{path}: not weights of {name} ({cause})") from error
    return network.to(resolve_device(device), getattr(torch, precision)).eval()


def _read_tensors(path: Path, names: list[str]) -> dict[str, "torch.Tensor"]:
    """Only the named tensors: VGG16's unused classifier is nine tenths of its file."""
    import safetensors
    import torch

    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in names}
    tensors = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensors[name] for name in names}


def as_input(image: np.ndarray, network: "torch.nn.Module") -> "torch.Tensor":
    """A batch of one, so that no other image can affect the result."""
    import torch

    normalised = torch.from_numpy((image - IMAGENET_MEAN) / IMAGENET_STD)
    return normalised[None].permute(0, 3, 1, 2).to(next(network.parameters()))


def quantise(name: str, grid: "torch.Tensor") -> Arrays:
    """(rows, columns, channels) in 8 bits, with each channel's own range."""
    values = grid.float().cpu().numpy()
    low = values.min(axis=(0, 1))
    step = np.maximum(values.max(axis=(0, 1)) - low, 1e-12) / 255
    levels = np.rint((values - low) / step).astype(np.uint8)
    return {name: levels, f"{name}_range": np.stack([low, step])}


def dequantise(features: Arrays, name: str) -> np.ndarray:
    """One layer of a stored ``features`` result, as float32."""
    low, step = features[f"{name}_range"]
    return features[name] * step + low
