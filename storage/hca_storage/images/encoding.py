"""Arrays as picture files."""

import io
import struct

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from hca_storage.errors import BadFileError
from hca_storage.images.credits import Credits

LONGEST_SIDE = {"png": 1_000_000, "jpg": 65_500}  # libpng's and libjpeg's limits
CHANNEL_ORDER = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}
PNG_HEADER_BYTES = 33
INCHES_PER_METRE = 1 / 0.0254


def encode_picture(
    array: np.ndarray, kind: str, quality: int = 92, credits: Credits | None = None
) -> bytes:
    """8-bit grey, RGB or RGBA as a ``png``, or as a ``jpg`` of that ``quality``."""
    if array.dtype != np.uint8:  # OpenCV would round a map in [0, 1] to black
        raise BadFileError(f"the method must give an 8-bit map, not {array.dtype}")
    if max(array.shape) > LONGEST_SIDE[kind]:
        raise BadFileError(f"too long for a .{kind}, which ends at {LONGEST_SIDE[kind]:,} pixels")
    credits = credits or Credits()
    return _png(array, credits) if kind == "png" else _jpeg(array, quality, credits)


def _jpeg(array: np.ndarray, quality: int, credits: Credits) -> bytes:
    file, exif = io.BytesIO(), credits.exif().tobytes() if credits.texts else b""
    Image.fromarray(array).save(file, "JPEG", quality=quality, dpi=credits.dpi or (0, 0), exif=exif)
    return file.getvalue()


def _png(array: np.ndarray, credits: Credits) -> bytes:
    """OpenCV writes the pixels in under half of Pillow's time, and Pillow adds the metadata."""
    if array.ndim == 3:
        array = cv2.cvtColor(array, CHANNEL_ORDER[array.shape[2]])
    plain, info = cv2.imencode(".png", array)[1].data, PngImagePlugin.PngInfo()
    if credits.dpi:
        per_metre = (round(dpi * INCHES_PER_METRE) for dpi in credits.dpi)
        info.add(b"pHYs", struct.pack(">IIB", *per_metre, 1))
    for name, text in credits.texts:
        info.add_text(name, text)
    if credits.texts:
        info.add(b"eXIf", credits.exif().tobytes().removeprefix(b"Exif\0\0"))
    file = io.BytesIO()
    file.write(plain[:PNG_HEADER_BYTES])
    for chunk, data, _ in info.chunks:
        PngImagePlugin.putchunk(file, chunk, data)
    file.write(plain[PNG_HEADER_BYTES:])
    return file.getvalue()
