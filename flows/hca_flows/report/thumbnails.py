"""Small pictures for pages."""

import warnings
from functools import partial

import cv2
import numpy as np

from hca_core.resizing import resize
from hca_flows.report.page import data_uri
from hca_flows.steps import DECODERS
from hca_storage.concurrency import in_threads
from hca_storage.encoding import encode_picture
from hca_storage.errors import BadFileError
from hca_storage.folders import File
from hca_storage.opening import open_upright
from hca_storage.photos import to_rgb
from hca_storage.sampling import contents

DECODING_THREADS = 2  # each may hold a whole mask
SIDE = 200
OUTLINE = np.array([255, 214, 64], dtype=np.uint8)


def shrink(array: np.ndarray) -> np.ndarray:
    scale = SIDE / max(array.shape[:2])
    return resize(array, tuple(max(1, round(length * scale)) for length in array.shape[:2]))


def read_small(files: list[File | None], kind: str) -> list[np.ndarray | None]:
    """None for a file that is missing or bad: a picture in a report is not worth a failure."""
    raw = contents([file.url if file else "" for file in files])
    with warnings.catch_warnings():  # the threads may restore each other's filters
        return list(in_threads(partial(_decode_small, kind), raw, DECODING_THREADS))


def _decode_small(kind: str, content: bytes) -> np.ndarray | None:
    try:
        if kind == "image":
            return shrink(to_rgb(open_upright(content, at_least=SIDE // 2)))
        array = DECODERS[kind](content)
        return shrink(array * np.uint8(255) if kind == "mask" else array)
    except BadFileError:
        return None


def outline(labels: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """Superpixels' borders on the small photo."""
    labels = cv2.resize(labels, photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    borders = np.zeros(labels.shape, dtype=bool)
    borders[1:] |= labels[1:] != labels[:-1]
    borders[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return np.where(borders[..., None], photo // 2 + OUTLINE // 2, photo)


def as_uri(small: np.ndarray | None) -> str | None:
    return None if small is None else data_uri("image/jpeg", encode_picture(small, "jpg", 75))
