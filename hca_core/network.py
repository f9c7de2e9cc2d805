"""What the backbones share: their settings, loading, input and 8-bit output."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np

from hca_core.basics.file_versions import file_version
from hca_core.basics.hardware import fit_precisions, resolve_device
from hca_core.stacks import Tensors
from hca_core.weights import WeightsError, WeightsSettings, locate_weights

if TYPE_CHECKING:
    import torch

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEXT_BEST = {"int8-bfloat16": "bfloat16"}

WithInt8 = Literal["auto", "float32", "bfloat16", "int8"]
"""The precisions of a network that has been checked in integers too."""


class NetworkSettings(WeightsSettings):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The kind of numbers that the network computes in. `auto` takes the fastest that this machine
    has, unless the store already holds most results in another."""

    def on_hardware(self, best: str) -> Self:
        """With the ``best`` precision that the hardware has, or the next that this network has."""
        allowed = get_args(type(self).model_fields["precision"].annotation)
        while best not in allowed:
            best = NEXT_BEST.get(best, "float32")
        return self.model_copy(update={"precision": best})

    def on_device(self, device: str) -> Self:
        """With ``auto`` settled. In a job, the planner has done that."""
        return self.on_hardware(fit_precisions(device)[0]) if self.precision == "auto" else self


def load_network(
    build: Callable[[str], "torch.nn.Module"],
    name: str,
    settings: NetworkSettings,
    device: str,
    check: Callable[[Any], None] | None = None,
) -> Any:
    """``build(name)`` with the settings' weights and precision, kept for the next image.

    ``check`` is given the network once, while it is still in float32 on the CPU.
    """
    path = locate_weights(settings.weights)
    precision = settings.on_device(device).precision
    version, place = file_version(path.stat()), resolve_device(device)
    return _load(build, name, path, version, precision, place, check)


@lru_cache(maxsize=4)
def _load(
    build: Callable[[str], "torch.nn.Module"],
    name: str,
    path: Path,
    version: object,
    precision: str,
    device: str,
    check: Callable[[Any], None] | None,
) -> "torch.nn.Module":
    import torch

    from hca_core.basics.int8 import use_int8

    try:
        with torch.device("meta"):
            network = build(name)
        network.load_state_dict(_read_tensors(path, list(network.state_dict())), assign=True)
    except Exception as error:  # each file format has errors of its own
        cause = " ".join(str(error).split())[:200]
        raise WeightsError(f"{path}: not weights of {name} ({cause})") from error
    if check:
        check(network.float().eval())
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    network.to(device, dtype).eval()
    if precision.startswith("int8"):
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
    """8-bit (images, rows, columns, 3) normalised by timm's figures, or by ImageNet's."""
    import torch

    given = getattr(network, "pretrained_cfg", {})
    figures = [given.get("mean", IMAGENET_MEAN), given.get("std", IMAGENET_STD)]
    mean, deviation = torch.tensor(figures, device=pixels.device) * 255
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
