"""Opening an image file of any supported format, upright, or saying why not."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from hca_storage.errors import BadFileError

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "PPM", "JPEG2000")
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

pillow_heif.register_heif_opener(thumbnails=False)
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below what phones now take
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def open_header(content: bytes) -> Image.Image:
    """An image that is not decoded yet."""
    if not content:
        raise BadFileError("empty file")
    with _plain_errors("image"):
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        size = f"{image.width} × {image.height}"
        raise BadFileError(f"{size} is past the limit of {MAX_PIXELS // 10**6} megapixels")
    return image


def open_upright(content: bytes, at_least: int | None = None) -> Image.Image:
    """Decode the first frame. With ``at_least``, a JPEG may come out reduced to that side."""
    image = open_header(content)
    with _plain_errors(str(image.format)):
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
    # Viewers show a photo whose metadata is broken as it is stored, and so do we.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def is_image(head: bytes) -> bool:
    """Whether a file's first bytes are those of a supported format."""
    try:
        open_header(head)
    except BadFileError as error:
        return bool(head) and not isinstance(error.__cause__, UnidentifiedImageError)
    return True


@contextmanager
def _plain_errors(kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise BadFileError(
            "not an image in a supported format, or its header is damaged"
        ) from error
    except Image.DecompressionBombError as error:
        raise BadFileError(f"past the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # each of Pillow's decoders has errors of its own
        if re.search("truncated|unexpected end", str(error), re.I):
            raise BadFileError(f"truncated {kind}") from error
        raise BadFileError(f"damaged {kind}: {' '.join(str(error).split())}") from error


def to_8_bits(image: Image.Image, small_values_are_8_bit: bool = False) -> Image.Image:
    """Reduce 16-bit and floating-point grey, which Pillow's ``convert`` would clip."""
    if image.mode not in DEEP_MODES:
        return image
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F" and low >= 0 and high <= 1:
        values = np.rint(values * 255)
    elif small_values_are_8_bit and low >= 0 and high <= 255:
        pass
    elif image.mode != "F" and low >= 0 and high <= 65535:
        values = values >> 8
    else:
        raise BadFileError(f"values from {low:g} to {high:g} have no clear black and white")
    return Image.fromarray(values.astype(np.uint8))
