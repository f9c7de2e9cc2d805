"""Features of torchvision's VGG16, the backbone of the HCA paper."""

from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from hca_core.basics.results import dequantise
from hca_core.network import NetworkSettings, WithInt8, load_network, normalised, quantise
from hca_core.resizing import resize
from hca_core.settings import suggest
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import Arrays, stage

if TYPE_CHECKING:
    import torch

LAYERS = [
    name
    for block, convolutions in enumerate((2, 2, 3, 3, 3), start=1)
    for name in (
        *(f"{kind}{block}_{n + 1}" for n in range(convolutions) for kind in ("conv", "relu")),
        f"pool{block}",
    )
]


class VggSettings(NetworkSettings):
    """The network that describes each part of the photo."""

    weights: str = (
        "hf://timm/vgg16.tv_in1k@b8d8aa2dd860af9233c8c67385a8097fd6c35d3f/model.safetensors"
    )
    precision: WithInt8 = "auto"  # type: ignore[assignment]
    layers: tuple[str, ...] = ("pool1", "pool5")
    """Layers to store, from `conv1_1` to `pool5`. Those in `sca.weights` are added."""
    side: int = Field(default=320, ge=64, le=1024)
    """The photo is resized to this square. The paper's is 500."""
    padding: int = Field(default=0, ge=0, le=200)
    """Blank pixels around it, cropped from each layer again. The paper's is 100."""
    max_grid: int = Field(default=40, ge=4, le=128)
    """Finer layers are averaged down to this many cells a side."""

    @field_validator("layers")
    @classmethod
    def _exist(cls, layers: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(layers) - set(LAYERS):
            raise ValueError(f"VGG16 has no layer {name!r}; {suggest(name, LAYERS)}")
        return tuple(name for name in LAYERS if name in layers)


def _build(name: str) -> "torch.nn.Module":
    import torch
    import torchvision

    return torch.nn.ModuleDict({"features": torchvision.models.vgg16().features})


@stage("features", cost_ms=350, network=True, batched=True)
def vgg_features(settings: VggSettings, working: list[Arrays], device: str) -> list[Arrays]:
    network = load_network(_build, "VGG16", settings, device)
    photos = [{"pixels": resize(each["pixels"], (settings.side,) * 2)} for each in working]
    return in_stacks(partial(_activations, settings, network), photos, device)


def _activations(settings: VggSettings, network: Any, pixels: "torch.Tensor") -> Tensors:
    from torch.nn import functional

    padded_share = settings.padding / (settings.side + 2 * settings.padding)
    activations = functional.pad(normalised(pixels, network), (settings.padding,) * 4)
    deepest = LAYERS.index(settings.layers[-1])
    features: Tensors = {}
    for name, layer in zip(LAYERS[: deepest + 1], network["features"], strict=False):
        activations = layer(activations)
        if name in settings.layers:
            size = activations.shape[-1]
            crop = round(size * padded_share)
            grid = activations[..., crop : size - crop, crop : size - crop]
            grid = functional.adaptive_avg_pool2d(grid, min(settings.max_grid, grid.shape[-1]))
            features |= quantise(name, grid.permute(0, 2, 3, 1))
    return features


@stage("layers", stored=False, cost_ms=1)
def vgg_layers(features: Arrays) -> Arrays:
    return {name: dequantise(features, name) for name in LAYERS if name in features}
