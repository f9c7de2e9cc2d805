"""The colour tags of HEIC and AVIF files (ITU-T H.273), which stand in for an ICC profile."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pillow_heif

from hca_storage.errors import BadFileError

Tags = dict[str, Any]

SRGB_PRIMARIES = 1, 2  # 2 is "unspecified"
LIKE_SRGB = 1, 2, 6, 13, 14, 15  # viewers show video's standard curves as sRGB's
GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
PQ, HLG = 16, 18
SRGB_CORNERS = [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06), (0.3127, 0.3290)]
PAPER_WHITE_NITS = 203  # ITU-R BT.2408
KNEE = 0.9  # of paper white; brighter light is compressed into the rest of the range
LEVELS = 4096


def tags_of_avif(content: bytes) -> Tags | None:
    """Pillow decodes AVIF but drops its tags, which libheif can read."""
    with suppress(ValueError, OSError, RuntimeError, SyntaxError, EOFError):
        return pillow_heif.open_heif(io.BytesIO(content)).info.get("nclx_profile")
    return None


def to_srgb(tags: Tags) -> Callable[[np.ndarray], np.ndarray] | None:
    """A conversion of 8-bit RGB, or None if it is sRGB already."""
    primaries, curve = tags["color_primaries"], tags["transfer_characteristics"]
    if primaries in SRGB_PRIMARIES and curve in LIKE_SRGB:
        return None
    corners = SRGB_CORNERS
    if primaries not in SRGB_PRIMARIES:
        names = "red", "green", "blue", "white"
        corners = [(tags[f"color_primary_{n}_x"], tags[f"color_primary_{n}_y"]) for n in names]
    if not all(y for _, y in corners):
        raise BadFileError(f"its colour primaries ({primaries} of H.273) are not supported")
    to_xyz, light_of = _to_xyz(corners), _linear(np.arange(256) / 255, curve).astype(np.float32)
    matrix = np.linalg.solve(_to_xyz(SRGB_CORNERS), to_xyz)
    matrix = (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)  # white stays white
    steps = _linear((np.arange(255) + 0.5) / 255, LIKE_SRGB[0])
    encoded = np.searchsorted(steps, np.linspace(0, 1, LEVELS)).astype(np.uint8)

    def convert(pixels: np.ndarray) -> np.ndarray:
        light = light_of[pixels]
        if curve == HLG:  # as a screen of 1,000 nits shows it
            light *= 1000 / PAPER_WHITE_NITS * (light @ to_xyz[1])[..., None] ** 0.2
        light = light @ matrix.T
        if curve in (PQ, HLG):
            excess = np.maximum(light - KNEE, 0)
            light += (1 - KNEE) * np.tanh(excess / (1 - KNEE)) - excess
        return encoded[np.rint(light.clip(0, 1) * (LEVELS - 1)).astype(np.uint16)]

    return convert


def _linear(signal: np.ndarray, curve: int) -> np.ndarray:
    if curve in LIKE_SRGB:
        return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    if curve in GAMMAS:
        return signal ** GAMMAS[curve]
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        share = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        return share ** (1 / 0.1593017578125) * 10_000 / PAPER_WHITE_NITS
    if curve == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright)
    raise BadFileError(f"its colour transfer curve ({curve} of H.273) is not supported")


def _to_xyz(corners: list[tuple[float, float]]) -> np.ndarray:
    """From the chromaticities of red, green, blue and white."""
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in corners]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])
