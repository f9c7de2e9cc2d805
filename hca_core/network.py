"""What the backbones share: their settings, loading, input and 8-bit output."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from hca_core.hardware import best_precision, resolve_device
from hca_core.stacks import Tensors
from hca_core.stage import Arrays
from hca_core.weights import WeightsError, WeightsSettings, locate_weights, version_of

if TYPE_CHECKING:
    import torch

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class NetworkSettings(WeightsSettings):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is chosen by the hardware, once for each store and set of weights."""

    def on_hardware(self, best: str) -> Self:
        """With the ``best`` precision that the hardware has, if this network is fit for it."""
        allowed = get_args(type(self).model_fields["precision"].annotation)
        return self.model_copy(update={"precision": best if best in allowed else "float32"})


def load_network(
    build: Callable[[str], "torch.nn.Module"], name: str, settings: NetworkSettings, device: str
) -> Any:
    """``build(name)`` with the settings' weights and precision, kept for the next image."""
    path = locate_weights(settings.weights)
    if settings.precision == "auto":
        settings = settings.on_hardware(best_precision(device))
    return _load(build, name, path, version_of(path), settings.precision, device)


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

    from hca_core.int8 import use_int8

    try:
        with torch.device("meta"):
            network = build(name)
        network.load_state_dict(_read_tensors(path, list(network.state_dict())), assign=True)
    except Exception as error:  # each file format has errors of its own
        cause = " ".join(str(error).split())[:200]
        raise WeightsError(f"{path}: not weights of {name} ({cause})") from error
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    network.to(resolve_device(device), dtype).eval()
    if precision == "int8":
        use_int8(network)
    return network


def _read_tensors(path: Path, names: list[str]) -> dict[str, "torch.Tensor"]:
    """Only the named tensors: VGG16's unused classifier is nine tenths of its file."""
    import safetensors
    import torch

    if path.suffix == ".safetensors":
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in names}
    tensors = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensors[name] for name in names}


def normalised(pixels: "torch.Tensor", network: "torch.nn.Module") -> "torch.Tensor":
    """8-bit (images, rows, columns, 3) as the network takes it."""
    import torch

    mean, deviation = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], device=pixels.device) * 255
    return ((pixels - mean) / deviation).permute(0, 3, 1, 2).to(next(network.parameters()))


def as_input(image: np.ndarray, network: "torch.nn.Module") -> "torch.Tensor":
    """One photo as a stack of one, for a stage that is not ``batched``."""
    import torch

    return normalised(torch.from_numpy(image.copy())[None], network)


def quantise(name: str, grids: "torch.Tensor") -> Tensors:
    """(images, rows, columns, channels) in 8 bits, with a range for each image and channel."""
    import torch

    values = grids.float()
    low = values.amin(dim=(1, 2))
    step = (values.amax(dim=(1, 2)) - low).clamp(min=1e-12) / 255
    levels = (values - low[:, None, None]).div_(step[:, None, None]).round_().to(torch.uint8)
    return {name: levels.contiguous(), f"{name}_range": torch.stack([low, step], dim=1)}


def dequantise(features: Arrays, name: str) -> np.ndarray:
    """One layer of a stored ``features`` result, as float32."""
    low, step = features[f"{name}_range"]
    return features[name] * step + low
