"""Pictures with more than 8 bits a sample, which Pillow would cut short or misread."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from hca_core.basics.orientation import upright
from hca_storage.errors import BadFileError
from hca_storage.images.opening import (
    ORIENTATION,
    check_size,
    decoding,
    open_header,
    open_upright,
    orientation_of,
)

DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
TIFF_STARTS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
SIXTEEN_BIT_PNG = slice(24, 25), b"\x10"
SENSOR_BITS = 8, 10, 12, 14, 16
OVERSHOOT = 0.05  # rounding and resampling leave floats a little outside their range


class Deep(NamedTuple):
    samples: np.ndarray
    """Upright (rows, columns, channels), as the file has them: grey or RGB, and perhaps alpha."""
    profile: bytes | None = None

    def in_8_bits(self) -> Image.Image:
        """Colour and alpha are scaled apart, since only one may have been widened."""
        has_alpha = self.samples.shape[2] in (2, 4)
        parts = np.split(self.samples, [-1], axis=2) if has_alpha else [self.samples]
        pixels = np.concatenate([to_8_bits(part) for part in parts], axis=2)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.info["icc_profile"] = self.profile
        return image


def open_any(content: bytes, at_least: int | None = None) -> Image.Image | Deep:
    """The upright picture in an image or ``.npy`` file."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_npy(content)
    if content.startswith(TIFF_STARTS) and (deep := _from_tiff(content)):
        return deep
    place, mark = SIXTEEN_BIT_PNG
    if content.startswith(b"\x89PNG") and content[place] == mark:
        return _from_png(content)
    return from_pillow(open_upright(content, at_least))


def from_pillow(image: Image.Image) -> Image.Image | Deep:
    if image.mode not in DEEP_MODES:
        return image
    return Deep(np.asarray(image)[..., None], image.info.get("icc_profile"))


def white_of(samples: np.ndarray) -> int:
    """The value of white. Sensors put 10, 12 or 14 bits in a 16-bit file, and nothing says so."""
    low, high = float(samples.min()), float(samples.max())
    if samples.dtype.kind in "fb":
        if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
            return 1
        if low >= -OVERSHOOT * 255 and 64 <= high <= 255 * (1 + OVERSHOOT):
            return 255
    elif low >= 0 and high <= 65535:
        is_widened = high > 255 and not (samples % 257).any()  # from 8 bits, however dark
        return 65535 if is_widened else next(2**n - 1 for n in SENSOR_BITS if high < 2**n)
    hint = "; if they are logits, apply a sigmoid" if samples.dtype.kind == "f" else ""
    raise BadFileError(f"values from {low:g} to {high:g} have no clear black and white{hint}")


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    white = white_of(samples)
    if samples.dtype.kind in "fb":
        return np.rint(samples * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    return (samples >> (white.bit_length() - 8)).astype(np.uint8)


def _from_npy(content: bytes) -> Deep:
    with decoding(".npy file"):
        array = np.load(io.BytesIO(content), allow_pickle=False)
    if array.ndim > 2:
        array = array.squeeze()  # a batch or channel axis of one
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        raise BadFileError(f"an array of {array.dtype} {array.shape} is not one grey picture")
    check_size(*array.shape[::-1])
    return Deep(array[..., None])


def _from_png(content: bytes) -> Deep:
    import imagecodecs

    header = open_header(content)
    with decoding("PNG"):
        samples = np.atleast_3d(imagecodecs.png_decode(content))
    return Deep(upright(samples, orientation_of(header)), header.info.get("icc_profile"))


def _from_tiff(content: bytes) -> Deep | None:
    """None for the forms that Pillow reads well."""
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with decoding("TIFF"), tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.bitspersample <= 8 or page.photometric > kinds.RGB:
            return None
        check_size(page.imagewidth, page.imagelength)
        if page.samplesperpixel > 8 or page.imagedepth > 1:
            raise BadFileError("a stack of many bands or slices, not one picture")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        orientation, profile = page.tags.valueof(ORIENTATION, 1), page.iccprofile
    colours = 3 if page.photometric == kinds.RGB else 1
    has_alpha = any(page.extrasamples[:1])  # others, such as infrared, are "unspecified"
    samples = np.concatenate(planes, axis=2)[..., : colours + has_alpha]
    if page.photometric == kinds.MINISWHITE:
        samples[..., 0] = white_of(samples[..., 0]) - samples[..., 0]
    return Deep(upright(samples, orientation), profile)
