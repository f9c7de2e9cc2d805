"""Photos as upright 8-bit sRGB arrays."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from hca_storage.opening import open_upright, to_8_bits

STRIP_PIXELS = 200_000  # converting in strips keeps the copies of a large photo in the cache
COLOUR_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}


def decode_photo(content: bytes) -> np.ndarray:
    return to_rgb(open_upright(content))


def to_rgb(image: Image.Image) -> np.ndarray:
    """Apply the colour profile, and show transparent pixels on white."""
    profile = image.info.get("icc_profile")
    image = to_8_bits(image)
    mode = COLOUR_MODES.get(image.mode, "RGB")
    transform = _to_srgb(profile, mode) if profile else None
    rgb = np.empty((image.height, image.width, 3), dtype=np.uint8)
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        alpha = None
        if strip.has_transparency_data:
            strip = strip.convert("RGBA")
            alpha = strip.getchannel("A")
        strip = transform.apply(strip.convert(mode)) if transform else strip.convert("RGB")
        if alpha:
            strip = Image.composite(strip, Image.new("RGB", strip.size, "white"), alpha)
        rgb[top : top + rows] = np.asarray(strip)
    return rgb


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB but for rounding, or is unusable: browsers ignore those too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    cube = np.indices((6, 6, 6)).reshape(3, 1, -1).T * 51
    probe = Image.fromarray(cube.astype(np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), dtype=int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
