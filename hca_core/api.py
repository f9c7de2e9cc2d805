"""One image, in memory, with no store."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hca_core.basics.scaling import from_grey
from hca_core.image.arrays import as_pixels
from hca_core.image.transparency import flattened
from hca_core.methods import DEFAULT_METHOD, configure
from hca_core.stage import IMAGE, OPAQUE, RGBA, evaluate


def saliency(
    image: np.ndarray,
    method: str = DEFAULT_METHOD,
    *,
    settings: Mapping[str, Any] | None = None,
    quality: str = "balanced",
    device: str = "auto",
) -> np.ndarray:
    """The saliency of each pixel, as a float32 map in [0, 1].

    Parameters
    ----------
    image
        (rows, columns), or (rows, columns, channels) with grey, RGB or RGBA: uint8, uint16, or
        float in [0, 1]. ``hca_storage.read_image`` makes one from a file or a PIL image.
    settings
        Overrides, such as ``{"sca.steps": 10}``.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> saliency(astronaut(), "bsca").shape
    (512, 512)
    """
    graph = configure(method, settings, quality).graph()
    pixels = as_pixels(image)
    sources = {IMAGE: flattened(pixels), RGBA: pixels if pixels.shape[2] == 4 else OPAQUE}
    return from_grey(evaluate(graph, sources, device))
