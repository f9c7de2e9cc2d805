"""Opening an image file of any supported format, upright, or saying why not."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import pillow_heif
from PIL import Image, ImageOps, PngImagePlugin, UnidentifiedImageError

from hca_storage.errors import BadFileError

MAX_PIXELS = 250_000_000
MAX_TEXT_BYTES = 128 << 20  # an editor's history in a PNG's XMP can run to many megabytes
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "GIF", "PPM", "JPEG2000")
HEADER_BYTES = 1 << 18  # enough of a file for ``open_header``
ORIENTATION = 0x0112
END_OF_JPEG = b"\xff\xd9"

register_heif = cache(pillow_heif.register_heif_opener)


class _OurLimits:
    """Pillow's limits are global and below ours, so they are raised only while we decode."""

    OURS = {
        (Image, "MAX_IMAGE_PIXELS"): MAX_PIXELS,
        (PngImagePlugin, "MAX_TEXT_CHUNK"): MAX_TEXT_BYTES,
        (PngImagePlugin, "MAX_TEXT_MEMORY"): MAX_TEXT_BYTES,
    }

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._theirs: dict[Any, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._theirs = {place: getattr(*place) for place in self.OURS}
                self._set(self.OURS)
            self._users += 1

    def __exit__(self, *details: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._set(self._theirs)

    def _set(self, limits: dict[Any, int]) -> None:
        for (module, name), value in limits.items():
            setattr(module, name, value)


_our_limits = _OurLimits()


def open_header(content: bytes) -> Image.Image:
    """An image that is not decoded yet."""
    if not content:
        raise BadFileError("empty file")
    register_heif()
    with decoding("image"):
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    check_size(*image.size)
    return image


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadFileError(
            f"{width} × {height} is past the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def open_upright(content: bytes, at_least: int | None = None) -> Image.Image:
    """Decode the first frame. With ``at_least``, a JPEG may come out reduced to that side."""
    try:
        image = _loaded(content, at_least)
    except BadFileError as error:
        is_short_jpeg = str(error) in ("truncated JPEG", "truncated MPO")
        if not (is_short_jpeg and _lacks_only_its_end(content)):
            raise
        image = _loaded(content + END_OF_JPEG, at_least)
    # Viewers show a photo whose metadata is broken as it is stored, and so do we.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _loaded(content: bytes, at_least: int | None) -> Image.Image:
    image = open_header(content)
    with decoding(str(image.format)):
        if at_least and image.format == "JPEG":
            image.draft(None, (at_least, at_least))
        image.load()
    return image


def _lacks_only_its_end(content: bytes) -> bool:
    """Given an end marker, Pillow would paint missing pixels grey; a strict decoder refuses."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(content + END_OF_JPEG, "GRAY", min_height=1, strict=True)
    except ValueError:
        return False
    return True


def orientation_of(image: Image.Image) -> int:
    """The EXIF orientation of an image that is not upright yet; 1 if it has none."""
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        # Asked for its EXIF, a PNG would decode itself, in case that comes after the pixels.
        exif = Image.Image.getexif(image) if image.format == "PNG" else image.getexif()
        found = int(image.info.get("original_orientation") or exif.get(ORIENTATION, 1))
        return found if 1 <= found <= 8 else 1
    return 1


def is_image(head: bytes) -> bool:
    """Whether a file's first bytes are those of a supported format."""
    try:
        open_header(head)
    except BadFileError as error:
        return bool(head) and not isinstance(error.__cause__, UnidentifiedImageError)
    return True


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Under our limits, and with any decoder's error as a plain ``BadFileError``."""
    try:
        with warnings.catch_warnings(action="ignore"), _our_limits:
            yield
    except (MemoryError, ImportError, BadFileError):
        raise
    except UnidentifiedImageError as error:
        raise BadFileError(
            "not an image in a supported format, or its header is damaged"
        ) from error
    except Image.DecompressionBombError as error:
        raise BadFileError(f"past the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # each decoder has errors of its own
        if re.search("truncated|unexpected end", str(error), re.I):
            raise BadFileError(f"truncated {kind}") from error
        raise BadFileError(f"damaged {kind}: {' '.join(str(error).split())}") from error
