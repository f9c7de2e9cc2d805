"""How the bytes of each kind of source become a stage's input."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from hca_core.image.transparency import flattened
from hca_core.stage import OPAQUE
from hca_storage.images.masks import decode_map, decode_mask
from hca_storage.images.photos import decode_orientation, decode_photo, may_be_transparent


def decode_image(content: bytes, at_least: int | None = None) -> np.ndarray:
    return flattened(decode_photo(content, at_least))


def decode_rgba(content: bytes) -> np.ndarray:
    pixels = decode_photo(content) if may_be_transparent(content) else OPAQUE
    return pixels if pixels.shape[2] == 4 else OPAQUE


def decode_prompts(content: bytes) -> np.ndarray:
    return np.array(json.loads(content), dtype=np.float64).reshape(-1, 6)


DECODERS: dict[str, Callable[[bytes], Any]] = {
    "image": decode_image,
    "rgba": decode_rgba,
    "orientation": decode_orientation,
    "mask": decode_mask,
    "map": decode_map,
    "prompts": decode_prompts,
}
