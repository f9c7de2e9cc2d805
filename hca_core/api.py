"""Images in memory, with no store."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hca_core.basics.scaling import from_grey
from hca_core.image.arrays import as_pixels
from hca_core.image.transparency import flattened
from hca_core.methods import DEFAULT_METHOD, MethodName, configure
from hca_core.postprocess.objects import SalientObject, salient_objects
from hca_core.stacks import images_per_call
from hca_core.stage import IMAGE, OPAQUE, RGBA, Node, Source, stepwise


@dataclass(frozen=True)
class Prediction:
    map: np.ndarray = field(repr=False)
    """float32 in [0, 1], of the image's size."""
    confidence: float | None
    """From 0 to 1, or None if the method does not rate its maps. Ours estimate the IoU."""
    objects: list[SalientObject]
    """The largest first."""

    @property
    def has_subject(self) -> bool:
        return bool(self.objects)


def saliency(
    image: Any,
    method: MethodName = DEFAULT_METHOD,
    *,
    settings: Mapping[str, Any] | None = None,
    quality: str = "balanced",
    device: str = "auto",
) -> np.ndarray:
    """The saliency of each pixel, as a float32 map in [0, 1].

    Parameters
    ----------
    image
        A PIL image; an array of (rows, columns) or (rows, columns, channels); or a tensor of
        (channels, rows, columns). Grey, RGB or RGBA, as uint8, uint16, or float in [0, 1].
    settings
        Overrides, such as ``{"sca.steps": 10}``.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> saliency(astronaut(), "bsca").shape
    (512, 512)
    """
    ((grey,),) = _computed([configure(method, settings, quality).graph()], [image], device)
    return from_grey(grey)


def predict(
    images: Iterable[Any],
    method: MethodName = DEFAULT_METHOD,
    *,
    settings: Mapping[str, Any] | None = None,
    quality: str = "balanced",
    device: str = "auto",
) -> list[Prediction]:
    """The map, confidence and objects of each image. The network stays loaded between calls.

    Parameters
    ----------
    images
        A list of what ``saliency`` takes, or an (images, 3, rows, columns) tensor.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> predict([astronaut()], "bsca")[0].has_subject
    True
    """
    if getattr(images, "ndim", 4) != 4 or hasattr(images, "getbands"):
        raise ValueError("expected a list or a batch of images; for one, pass [image]")
    chosen = configure(method, settings, quality)
    nodes = {"map": chosen.graph(), "rating": chosen.confidence(), "assessed": chosen.assessment()}
    targets = {name: node for name, node in nodes.items() if node}
    predictions = []
    for values in _computed(list(targets.values()), images, device):
        found = dict(zip(targets, values, strict=True))
        confidence = float(found["rating"]) if "rating" in found else None
        objects = salient_objects(found["map"], found.get("assessed"))
        predictions.append(Prediction(from_grey(found["map"]), confidence, objects))
    return predictions


def _computed(targets: list[Node], images: Iterable[Any], device: str) -> Iterator[tuple[Any, ...]]:
    """Each image's result of each target."""
    if device == "auto" and _is_data_loader_worker():
        device = "cpu"  # a forked process cannot use CUDA
    waiting, size = map(_sources, images), images_per_call(device)
    while group := list(itertools.islice(waiting, size)):
        results = dict(stepwise(targets, group, device))
        yield from zip(*(results[target] for target in targets), strict=True)


def _sources(image: Any) -> dict[Source, np.ndarray]:
    if hasattr(image, "getbands"):  # a PIL image, whose rotation and colour profile count too
        from hca_storage.images.reading import read_image

        image = read_image(image, alpha=True)
    pixels = as_pixels(image)
    return {IMAGE: flattened(pixels), RGBA: pixels if pixels.shape[2] == 4 else OPAQUE}


def _is_data_loader_worker() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].utils.data.get_worker_info() is not None
