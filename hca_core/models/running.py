"""The stage that runs a user's network: photos in, maps of their sizes out."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field, field_validator

from hca_core.basics.file_versions import file_version
from hca_core.basics.hardware import resolve_device
from hca_core.basics.importing import module_of, resolve_reference
from hca_core.basics.scaling import to_grey
from hca_core.image.transparency import only_visible
from hca_core.models.checkpoints import ONNX
from hca_core.models.formats import (
    Network,
    external_data,
    load_built,
    load_exported,
    load_onnx,
    loading,
)
from hca_core.models.outputs import (
    Outputs,
    are_probabilities,
    as_maps,
    choose_activation,
    choose_output,
    named_outputs,
)
from hca_core.network import IMAGENET_MEAN, IMAGENET_STD
from hca_core.settings import SettingsError
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import stage
from hca_core.weights import WeightsError, WeightsSettings, hash_of_weights, locate_weights

FREE_SIDE = 320
EXTREME = 30  # times the contrast of a photo

Side = Annotated[int, Field(ge=8, le=8192)]
Positive = Annotated[float, Field(gt=0)]


class ModelSettings(WeightsSettings):
    weights: str = ""
    """The model's file or, for a builder, its state dict. Of a pattern, the newest is taken."""
    size: Literal["auto"] | Side | tuple[Side, Side] = "auto"
    """The input's side, or rows and columns. `auto` is the file's own, or 320 if it is free."""
    mean: tuple[float, ...] = Field(default=IMAGENET_MEAN, min_length=1, max_length=3)
    """Subtracted from RGB values in [0, 1]: one number, or one for each channel."""
    std: tuple[Positive, ...] = Field(default=IMAGENET_STD, min_length=1, max_length=3)
    """They are then divided by this."""
    output: int | str = "auto"
    """Which output is the map, by number or name. `auto` is the first of the largest."""
    activation: Literal["auto", "sigmoid", "none"] = "auto"
    """`sigmoid` for logits, `none` for probabilities. `auto` finds out on test inputs."""
    builder: str = ""
    """Set from `--method`: the function that makes the network."""
    data: tuple[str, ...] = ()
    """Set from the model: the hashes of an ONNX file's external weights."""

    @field_validator("size", mode="before")
    @classmethod
    def _unwrap(cls, size: Any) -> Any:
        return size[0] if isinstance(size, list) and len(size) == 1 else size

    def code(self) -> list[Callable[..., Any]]:
        return [resolve_reference(self.builder)] if self.builder else []

    def input_size(self, fixed: tuple[int | None, ...] = (None, None)) -> tuple[int, int]:
        stated = (self.size, self.size) if isinstance(self.size, int) else self.size
        if stated == "auto":
            return fixed[0] or FREE_SIDE, fixed[1] or FREE_SIDE
        if any(length not in (None, side) for length, side in zip(fixed, stated, strict=True)):
            raise SettingsError(f"model.size = {self.size}, but {self.weights} takes only {fixed}")
        return stated


def hashes_of_data(weights: str) -> tuple[str, ...]:
    path = locate_weights(weights)
    files = external_data(path) if path.suffix.lower() == ONNX else []
    return tuple(hash_of_weights(str(file)) for file in files)


@stage("model", cost_ms=100, network=True, batched=True)
def model_maps(
    settings: ModelSettings, image: list[np.ndarray], rgba: list[np.ndarray], device: str
) -> list[np.ndarray]:
    version = file_version(locate_weights(settings.weights).stat())
    model = _loaded(settings, version, resolve_device(device), os.getpid())
    small = in_stacks(model.probabilities, [{"pixels": model.resized(p)} for p in image], device)
    maps = []
    for found, photo, layer in zip(small, image, rgba, strict=True):
        if not np.isfinite(found["map"]).all():
            raise ValueError("the model's output is not finite")
        full = cv2.resize(found["map"], photo.shape[1::-1], interpolation=cv2.INTER_LINEAR)
        maps.append(only_visible(to_grey(full), layer))
    return maps


class _Model:
    """A network, and what test inputs have shown of its outputs."""

    def __init__(self, network: Network, settings: ModelSettings, device: str) -> None:
        import torch

        self.network, self.settings = network, settings
        self.size = settings.input_size(network.shape[2:])
        if {len(settings.mean), len(settings.std)} - {1, 3}:
            raise SettingsError("model.mean and model.std each need one number, or three")
        self._mean, self._std = (
            torch.tensor(each, device=device)[:, None, None]
            for each in (settings.mean, settings.std)
        )
        what = f"{settings.builder or settings.weights} fails at model.size = {list(self.size)}"
        with loading(what, module_of(settings.builder)), torch.inference_mode():
            tests = [self._forward(each[None].to(device)) for each in _test_inputs(self.size)]
        self.output = choose_output(tests[0], settings.output)
        values = torch.cat([each[self.output].float().flatten() for each in tests])
        if not len(values := values[values.isfinite()]):
            raise WeightsError(f"{settings.weights} gives only NaN or infinite values")
        low, high = map(float, values.aminmax())
        self.activation = choose_activation(low, high, settings.activation)

    def resized(self, photo: np.ndarray) -> np.ndarray:
        """As Pillow and torchvision do it, which is what most networks were trained on."""
        import torch

        pixels = torch.from_numpy(photo.copy())[None].permute(0, 3, 1, 2)
        small = torch.nn.functional.interpolate(pixels, self.size, mode="bilinear", antialias=True)
        return small[0].permute(1, 2, 0).numpy()

    def probabilities(self, pixels: Any) -> Tensors:
        given = (pixels.permute(0, 3, 1, 2) / 255 - self._mean) / self._std
        maps: Any = as_maps(self._forward(given)[self.output])
        if self.activation == "sigmoid":
            return {"map": maps.sigmoid()}
        low, high = map(float, maps.nan_to_num(0).aminmax())
        if not are_probabilities(low, high):
            raise SettingsError(
                f"the model's output runs from {low:.3g} to {high:.3g}, so it is not a "
                "probability; set model.activation = 'sigmoid' if it is logits"
            )
        return {"map": maps.clamp(0, 1)}

    def _forward(self, given: Any) -> Outputs:
        """A network with a fixed batch gets batches of that size, filled up with copies."""
        import torch

        count, parts = self.network.shape[0] or len(given), []
        for part in given.split(count):
            filled = part if len(part) == count else part[torch.arange(count) % len(part)]
            outputs = named_outputs(self.network.forward(filled))
            parts.append({k: v[: len(part)] for k, v in outputs.items() if v.ndim})
        return {name: torch.cat([each[name] for each in parts]) for name in parts[0]}


def _test_inputs(size: tuple[int, int]) -> list[Any]:
    """A disc on a grainy ground, as it is and at extremes of contrast."""
    import torch

    rows, columns = (np.linspace(-1, 1, length) for length in size)
    disc = np.hypot(rows[:, None], columns) < 0.5
    grain = np.random.default_rng(0).normal(0, 0.2, (3, *size))
    scene = np.where(disc, np.array([2, 0.5, -1.5])[:, None, None], -0.8) + grain
    return [torch.tensor(scene * gain, dtype=torch.float32) for gain in (1, EXTREME, -EXTREME)]


@lru_cache(maxsize=2)
def _loaded(settings: ModelSettings, version: str, device: str, process: int) -> _Model:
    """Once for each ``process``, since a runtime's threads do not survive a fork."""
    path = locate_weights(settings.weights)
    if settings.builder:
        network = load_built(settings.builder, path, device)
    else:
        network = (load_onnx if path.suffix.lower() == ONNX else load_exported)(path, device)
    if hashes_of_data(settings.weights) != settings.data:
        raise WeightsError(f"the weights beside {path} changed during the run")
    return _Model(network, settings, device)
