"""Small pictures for pages."""

import io

import cv2
import numpy as np
from PIL import Image

from hca_core.resizing import resize
from hca_flows.report.page import data_uri
from hca_flows.steps import DECODERS
from hca_storage.errors import BadFileError
from hca_storage.folders import File, read_bytes
from hca_storage.opening import open_upright
from hca_storage.photos import to_rgb

SIDE = 200
OUTLINE = np.array([255, 214, 64], dtype=np.uint8)


def shrink(array: np.ndarray) -> np.ndarray:
    scale = SIDE / max(array.shape[:2])
    return resize(array, tuple(max(1, round(length * scale)) for length in array.shape[:2]))


def read_small(file: File | None, kind: str) -> np.ndarray | None:
    """None if the file is missing or bad: a picture in a report is not worth a failure."""
    try:
        if file is None:
            return None
        content = read_bytes(file.url)
        if kind == "image":
            return shrink(to_rgb(open_upright(content, at_least=SIDE // 2)))
        array = DECODERS[kind](content)
        return shrink(array * np.uint8(255) if kind == "mask" else array)
    except (BadFileError, OSError):
        return None


def outline(labels: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """Superpixels' borders on the small photo."""
    labels = cv2.resize(labels, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    borders = np.zeros(labels.shape, dtype=bool)
    borders[1:] |= labels[1:] != labels[:-1]
    borders[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return np.where(borders[..., None], photo // 2 + OUTLINE // 2, photo)


def as_uri(small: np.ndarray | None) -> str | None:
    if small is None:
        return None
    buffer = io.BytesIO()
    Image.fromarray(small).save(buffer, "JPEG", quality=75)
    return data_uri("image/jpeg", buffer.getvalue())
