"""The values in masks and in other methods' maps, however they were saved."""

import numpy as np
from PIL import Image

from hca_storage.errors import BadFileError
from hca_storage.images.deep import Deep, open_any, to_8_bits, white_of
from hca_storage.images.photos import decode_orientation

TINT = 16  # channels further apart than this are a colour, not a lossy format's noise
MOST_COLOURS = 64  # a mask with more has soft edges, or was compressed
LOSSY = ("JPEG", "MPO", "AVIF", "HEIF")


def decode_mask(content: bytes) -> dict[str, np.ndarray]:
    """The ``values`` that tell pixels apart, without saying yet which of them are the object.

    They are grey levels, label numbers, a colour palette's indexes, or colours as 0xRRGGBB.
    ``white`` is the top of their scale, or 0 if they cannot be levels. ``is_upright`` says that
    the file has an orientation of its own, and ``is_lossy`` that its values are not exact.
    """
    picture = open_any(content)
    values, white = _deep_values(picture) if isinstance(picture, Deep) else _values(picture)
    return {
        "values": values,
        "white": np.array(white),
        "is_upright": np.array(decode_orientation(content) != 1),
        "is_lossy": np.array(getattr(picture, "format", None) in LOSSY),
    }


def _deep_values(picture: Deep) -> tuple[np.ndarray, int]:
    samples = picture.samples
    if samples.shape[2] not in (1, 3) or np.ptp(samples.astype(np.float32), axis=2).any():
        return _values(picture.in_8_bits())
    values = samples[..., 0]
    if values.dtype.kind == "f" and not (values == np.rint(values)).all():
        return to_8_bits(values), 255
    low, high = values.min(), values.max()
    if not -1 <= low <= high < 2**31:
        raise BadFileError(f"a mask cannot have values from {low:g} to {high:g}")
    values = values.astype(np.int32)
    values[values == -1] = 255  # the two usual numbers for "ignore"
    white = white_of(values) if high <= 65535 else 0
    return values.astype(np.uint8) if white == 255 else values, white


def _values(image: Image.Image) -> tuple[np.ndarray, int]:
    grey, coloured = _brightness(image)
    if _is_label_palette(image):
        return np.array(image), 0
    if (shape := _shape_in_alpha(image)) is not None:
        return shape, 255
    if not coloured:
        return grey, 255
    rgb = image.convert("RGB")
    if rgb.getcolors(MOST_COLOURS) and image.format not in LOSSY:
        return np.asarray(rgb).astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32), 0
    if grey.min() > TINT:
        raise BadFileError("a colour picture with no black background, not a mask")
    return (grey > min(TINT * 3, grey.max() // 2)) * np.uint8(255), 255


def _is_label_palette(image: Image.Image) -> bool:
    """Whether its indexes are label numbers, and not an encoder's arbitrary order of colours."""
    if image.mode != "P":
        return False
    palette = np.zeros((256, 3), dtype=np.uint8)
    given = np.reshape(image.getpalette() or [], (-1, 3))
    palette[: len(given)] = given
    used = np.flatnonzero(image.histogram())
    if len(used) > MOST_COLOURS and image.has_transparency_data:
        return False
    alphas = image.info.get("transparency", 0)
    clear = [alphas] if isinstance(alphas, int) else [n for n, a in enumerate(alphas) if a < 255]
    colours = palette[used[used > 0]]
    is_coloured = (np.ptp(colours, axis=1) > TINT).any()
    return bool(is_coloured and colours.any(axis=1).all() and set(clear) <= {0})


def _shape_in_alpha(image: Image.Image) -> np.ndarray | None:
    """None if it is opaque, or a black and white mask with a transparent margin."""
    if not image.has_transparency_data:
        return None
    rgba = np.asarray(image.convert("RGBA"))
    alpha = rgba[..., 3]
    if alpha.min() > alpha.max() // 2 or not alpha.any():
        return None
    visible = rgba[alpha > alpha.max() // 2, :3]
    black, white = (visible.max(axis=1) < TINT).mean(), (visible.min(axis=1) > 255 - TINT).mean()
    return None if black + white > 0.95 and min(black, white) > 0.01 else alpha.copy()


def decode_map(content: bytes) -> np.ndarray:
    grey, coloured = _brightness(_in_8_bits(content))
    if coloured:
        raise BadFileError("a colour picture, not a grey saliency map")
    return grey * np.uint8(255) if grey.max() == 1 else grey


def looks_like_mask(content: bytes, named_so: bool) -> bool:
    """Whether a picture is a mask and not a photo. A folder's name for masks lowers the bar."""
    image = _in_8_bits(content, at_least=256)
    grey, coloured = _brightness(image)
    counts = np.array(Image.fromarray(grey).histogram())
    few_levels = np.count_nonzero(counts) <= 16
    if named_so:
        return bool(few_levels or not coloured or counts[0] > grey.size / 10)
    extremes = counts[:8].sum() + counts[-8:].sum()
    two_tone = np.count_nonzero(counts) == 2 and counts[0] > 0
    is_labels = few_levels and counts[0] > 0 and _is_label_palette(image)
    return bool(
        two_tone or is_labels or (not coloured and (few_levels or extremes > 0.9 * grey.size))
    )


def is_grey(content: bytes) -> bool:
    return not _brightness(_in_8_bits(content, at_least=256))[1]


def _in_8_bits(content: bytes, at_least: int | None = None) -> Image.Image:
    picture = open_any(content, at_least)
    return picture.in_8_bits() if isinstance(picture, Deep) else picture


def _brightness(image: Image.Image) -> tuple[np.ndarray, bool]:
    """The brightest channel, on black where transparent, and whether there is any colour."""
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.array(image.convert("L")), False
    red, green, blue, alpha = map(np.array, image.convert("RGBA").split())
    grey = np.maximum(np.maximum(red, green), blue)
    darkest = np.minimum(np.minimum(red, green), blue)
    if alpha.min() < alpha.max():
        visible = alpha > 0
        if not any(np.ptp(channel[visible]) for channel in (red, green, blue)):
            return alpha, False  # one colour, so the picture is in the alpha
        grey = (grey.astype(np.uint16) * alpha // 255).astype(np.uint8)
    return grey, bool((grey - np.minimum(darkest, grey)).max() > TINT)
