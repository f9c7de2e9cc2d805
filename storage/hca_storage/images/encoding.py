"""Arrays as picture files."""

import io
import math
import struct

import numpy as np
from isal import isal_zlib
from PIL import Image, PngImagePlugin

from hca_storage.errors import BadFileError
from hca_storage.images.credits import Credits

LONGEST_SIDE = {"png": 1_000_000, "jpg": 65_500}  # libpng's and libjpeg's limits
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
STRIP_BYTES = 1 << 19
INCHES_PER_METRE = 1 / 0.0254


def encode_picture(
    array: np.ndarray, kind: str, quality: int = 92, credits: Credits | None = None
) -> bytes:
    """8-bit grey, RGB or RGBA as a ``png``, or as a ``jpg`` of that ``quality``."""
    if array.dtype != np.uint8:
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
    """Pillow writes the chunks, and ISA-L compresses the pixels, four times as fast as libpng."""
    (rows, columns, channels), info = np.atleast_3d(array).shape, PngImagePlugin.PngInfo()
    info.add(b"IHDR", struct.pack(">IIBB3x", columns, rows, 8, COLOUR_TYPES[channels]))
    if credits.dpi:
        per_metre = (round(dpi * INCHES_PER_METRE) for dpi in credits.dpi)
        info.add(b"pHYs", struct.pack(">IIB", *per_metre, 1))
    for name, text in credits.texts:
        info.add_text(name, text)
    if credits.texts:
        info.add(b"eXIf", credits.exif().tobytes().removeprefix(b"Exif\0\0"))
    info.add(b"IDAT", _compressed_rows(array.reshape(rows, -1)))
    info.add(b"IEND", b"")
    file = io.BytesIO()
    file.write(PNG_SIGNATURE)
    for chunk, data, _ in info.chunks:
        PngImagePlugin.putchunk(file, chunk, data)
    return file.getvalue()


def _compressed_rows(rows: np.ndarray) -> bytes:
    """Each as its difference from the row above, which is PNG's filter 2."""
    compressor, parts, above = isal_zlib.compressobj(1), [], np.zeros_like(rows[:1])
    for strip in np.array_split(rows, min(math.ceil(rows.size / STRIP_BYTES), len(rows))):
        filtered = np.full((len(strip), 1 + strip.shape[1]), 2, dtype=np.uint8)
        np.subtract(strip[:1], above, out=filtered[:1, 1:])
        np.subtract(strip[1:], strip[:-1], out=filtered[1:, 1:])
        parts.append(compressor.compress(filtered.data))
        above = strip[-1:]
    return b"".join([*parts, compressor.flush()])
