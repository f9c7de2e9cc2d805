"""Photos as upright 8-bit sRGB arrays."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from hca_storage.errors import BadFileError
from hca_storage.images import colour_tags
from hca_storage.images.deep import Deep, open_any
from hca_storage.images.opening import open_header, orientation_of

STRIP_PIXELS = 200_000  # converting in strips keeps the copies of a large photo in the cache
COLOUR_MODES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}


def decode_photo(content: bytes, at_least: int | None = None) -> np.ndarray:
    """RGB, or RGBA if any pixel is transparent. With ``at_least``, a JPEG may come out reduced."""
    image = open_any(content, at_least)
    if isinstance(image, Image.Image) and image.format == "AVIF":
        image.info["nclx_profile"] = colour_tags.tags_of_avif(content)
    return to_srgb(image)


def may_be_transparent(content: bytes) -> bool:
    """From the header alone."""
    try:
        return open_header(content).has_transparency_data
    except BadFileError:  # Pillow does not know every deep TIFF
        return True


def decode_orientation(content: bytes) -> np.ndarray:
    """The EXIF orientation, from the header alone."""
    try:
        return np.array(orientation_of(open_header(content)))
    except BadFileError:
        return np.array(1)


def to_srgb(picture: Image.Image | Deep) -> np.ndarray:
    """Apply the colour profile or, without one, the colour tags."""
    image = picture.in_8_bits() if isinstance(picture, Deep) else picture
    profile, tags = image.info.get("icc_profile"), image.info.get("nclx_profile")
    mode = COLOUR_MODES.get(image.mode, "RGB")
    transform = _from_profile(profile, mode) if profile else None
    convert = colour_tags.to_srgb(tags) if tags and not profile else None
    has_alpha = image.has_transparency_data
    pixels = np.empty((image.height, image.width, 3 + has_alpha), dtype=np.uint8)
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        if has_alpha:
            strip = strip.convert("RGBA")
            pixels[top : top + rows, :, 3] = np.asarray(strip.getchannel("A"))
        strip = transform.apply(strip.convert(mode)) if transform else strip
        rgb = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
        pixels[top : top + rows, :, :3] = convert(rgb) if convert else rgb
    is_opaque = has_alpha and pixels[..., 3].min() == 255
    return np.ascontiguousarray(pixels[..., :3]) if is_opaque else pixels


@lru_cache(maxsize=16)
def _from_profile(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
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
