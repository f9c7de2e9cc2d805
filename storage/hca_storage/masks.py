"""Masks and other methods' maps, however they were saved."""

import numpy as np
from PIL import Image

from hca_storage.errors import BadFileError
from hca_storage.opening import open_upright, to_8_bits

FOREGROUND_ABOVE = 128
TINT = 16  # channels further apart than this are a colour, not a lossy format's noise


def decode_mask(content: bytes) -> np.ndarray:
    """True above 128 of 255. In a mask of 0 and 1, or in colour, black alone is background."""
    grey, coloured = _brightness(open_upright(content))
    if coloured:
        return grey > min(TINT * 3, grey.max() // 2)
    return grey > (0 if grey.max() == 1 else FOREGROUND_ABOVE)


def decode_map(content: bytes) -> np.ndarray:
    grey, coloured = _brightness(open_upright(content))
    if coloured:
        raise BadFileError("a colour picture, not a grey saliency map")
    return grey * np.uint8(255) if grey.max() == 1 else grey


def looks_like_mask(content: bytes, named_so: bool) -> bool:
    """Whether a picture is a mask and not a photo. A folder's name for masks lowers the bar."""
    grey, coloured = _brightness(open_upright(content, at_least=256))
    counts = np.array(Image.fromarray(grey).histogram())
    few_levels = np.count_nonzero(counts) <= 16
    if named_so:
        return bool(few_levels or not coloured)
    extremes = counts[:8].sum() + counts[-8:].sum()
    two_tone = np.count_nonzero(counts) == 2 and counts[0] > 0
    return bool(two_tone or (not coloured and (few_levels or extremes > 0.9 * grey.size)))


def _brightness(image: Image.Image) -> tuple[np.ndarray, bool]:
    """The brightest channel, on black where transparent, and whether there is any colour."""
    image = to_8_bits(image, small_values_are_8_bit=True)
    if image.mode in ("1", "L") and not image.has_transparency_data:
        return np.array(image.convert("L")), False
    red, green, blue, alpha = map(np.array, image.convert("RGBA").split())
    grey = np.maximum(np.maximum(red, green), blue)
    if alpha.min() < alpha.max():
        if grey.min() == grey.max():
            return alpha, False
        grey = (grey.astype(np.uint16) * alpha // 255).astype(np.uint8)
    darkest = np.minimum(np.minimum(red, green), blue)
    return grey, bool((grey - np.minimum(darkest, grey)).max() > TINT)
