"""Arrays as picture files. OpenCV writes a PNG in under half of Pillow's time."""

import cv2
import numpy as np

from hca_storage.errors import BadFileError

LONGEST_SIDE = {"png": 1_000_000, "jpg": 65_500}  # libpng's and libjpeg's limits
CHANNEL_ORDER = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}


def encode_picture(array: np.ndarray, kind: str, quality: int = 92) -> bytes:
    """8-bit grey, RGB or RGBA as a ``png``, or as a ``jpg`` of that ``quality``."""
    if array.dtype != np.uint8:  # OpenCV would round a map in [0, 1] to black
        raise BadFileError(f"the method must give an 8-bit map, not {array.dtype}")
    if max(array.shape) > LONGEST_SIDE[kind]:
        raise BadFileError(f"too long for a .{kind}, which ends at {LONGEST_SIDE[kind]:,} pixels")
    if array.ndim == 3:
        array = cv2.cvtColor(array, CHANNEL_ORDER[array.shape[2]])
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if kind == "jpg" else []
    return cv2.imencode(f".{kind}", array, options)[1].tobytes()
