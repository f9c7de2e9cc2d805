"""From a small map to the photo's size, along the photo's edges.

He and Sun's fast guided filter: fit the map as a linear function of colour in small windows of a
small copy, then apply those functions to every pixel of the photo.
"""

import cv2
import numpy as np
from pydantic import Field

from hca_core.basics.compiling import kernel
from hca_core.basics.scaling import from_grey, min_max, sigmoid, to_grey
from hca_core.image.transparency import only_visible
from hca_core.image.working_copy import inside_frame
from hca_core.resizing import resize, shape_with_area
from hca_core.settings import Settings
from hca_core.stage import Arrays, stage

FLAT = 2  # grey levels: JPEG's rounding can move a flat colour by this much
TONES = 4096


class FinishSettings(Settings):
    """Enlarging a small map to the photo's size along the photo's edges, with a guided filter."""

    pixels: int = Field(default=30_000, ge=6_000, le=4_000_000)
    """The filter is fitted on a copy with this many pixels."""
    radius: int = Field(default=4, ge=0, le=100)
    """How far an outline may move to meet an edge, in that copy's pixels. 0 turns the filter
    off."""
    smoothness: float = Field(default=0.0003, ge=1e-6, le=10)
    """Higher values make the filter ignore faint edges."""
    steepness: float = Field(default=12, ge=0, le=200)
    """Higher values make the map more nearly black and white. 0 leaves it as it is."""
    midpoint: float = Field(default=0.5, gt=0, lt=1)
    """The value that becomes mid-grey. Lower values give larger objects."""


@stage("finish", cost_ms=4)
def finish(
    settings: FinishSettings,
    coarse: np.ndarray,
    working: Arrays,
    image: np.ndarray,
    rgba: np.ndarray,
) -> np.ndarray:
    """The 8-bit map at the photo's size. A flat photo has no salient object."""
    result = np.zeros(image.shape[:2], dtype=np.uint8)
    if all(np.ptp(channel) <= FLAT for channel in cv2.split(working["pixels"])):
        return result
    if settings.radius:
        shape = shape_with_area(working["pixels"].shape, settings.pixels)
        guide = from_grey(resize(working["pixels"], shape))
        lines = _fit_lines(guide, resize(from_grey(coarse), shape), settings)
    else:
        lines = np.zeros((*coarse.shape, 4), dtype=np.float32)
        lines[..., 3] = from_grey(coarse)
    tones = np.linspace(0, 1, TONES)
    if settings.steepness:
        tones = min_max(sigmoid(settings.steepness * (tones - settings.midpoint)))
    photo = np.ascontiguousarray(inside_frame(image, working["margins"]))
    inside_frame(result, working["margins"])[:] = _apply_lines(lines, photo, to_grey(tones))
    return only_visible(result, rgba)


def _fit_lines(guide: np.ndarray, values: np.ndarray, settings: FinishSettings) -> np.ndarray:
    """Three slopes and an offset for each pixel."""
    window = (2 * settings.radius + 1,) * 2
    moments = cv2.blur(_products(guide, values), window)
    return cv2.blur(_regress(moments, settings.smoothness), window)


@kernel()
def _products(guide: np.ndarray, values: np.ndarray) -> np.ndarray:
    products = np.empty((values.shape[0], values.shape[1], 13), dtype=np.float32)
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            r, g, b = guide[row, column]
            v = values[row, column]
            terms = r, g, b, v, r * r, r * g, r * b, g * g, g * b, b * b, r * v, g * v, b * v
            for index, term in enumerate(terms):
                products[row, column, index] = term
    return products


@kernel(error_model="numpy")
def _regress(moments: np.ndarray, ridge: float) -> np.ndarray:
    lines = np.empty((moments.shape[0], moments.shape[1], 4), dtype=np.float32)
    for row in range(moments.shape[0]):
        for column in range(moments.shape[1]):
            r, g, b, v, rr, rg, rb, gg, gb, bb, rv, gv, bv = moments[row, column]
            rr, gg, bb = rr - r * r + ridge, gg - g * g + ridge, bb - b * b + ridge
            rg, rb, gb = rg - r * g, rb - r * b, gb - g * b
            rv, gv, bv = rv - r * v, gv - g * v, bv - b * v
            # Cramer's rule, with the cofactors of the symmetric covariance matrix.
            c_rr, c_rg, c_rb = gg * bb - gb * gb, gb * rb - rg * bb, rg * gb - gg * rb
            c_gg, c_gb, c_bb = rr * bb - rb * rb, rb * rg - rr * gb, rr * gg - rg * rg
            determinant = rr * c_rr + rg * c_rg + rb * c_rb
            slope_r = (c_rr * rv + c_rg * gv + c_rb * bv) / determinant
            slope_g = (c_rg * rv + c_gg * gv + c_gb * bv) / determinant
            slope_b = (c_rb * rv + c_gb * gv + c_bb * bv) / determinant
            line = lines[row, column]
            line[0], line[1], line[2] = slope_r / 255, slope_g / 255, slope_b / 255
            line[3] = v - slope_r * r - slope_g * g - slope_b * b
    return lines


@kernel()
def _between(index: int, size: int, small_size: int) -> tuple[int, int, float]:
    """The two small pixels around a large pixel's centre, and the second one's share."""
    position = min(max((index + 0.5) * small_size / size - 0.5, 0.0), small_size - 1.0)
    return int(position), min(int(position) + 1, small_size - 1), position - int(position)


@kernel(fastmath=True)
def _apply_lines(lines: np.ndarray, photo: np.ndarray, tones: np.ndarray) -> np.ndarray:
    # Interpolating row by row needs one byte a pixel, where resizing the lines would need 16.
    rows, columns = photo.shape[:2]
    result = np.empty((rows, columns), dtype=np.uint8)
    values, wide = np.empty(columns, dtype=np.int32), np.empty((2, 4, columns), dtype=np.float32)
    widened, scale = -1, np.float32(len(tones) - 1)
    for row in range(rows):
        above, below, lower_share = _between(row, rows, lines.shape[0])
        if above != widened:
            _widen(lines[above], wide[0])
            _widen(lines[below], wide[1])
            wide[1] -= wide[0]
            widened = above
        share, colours = np.float32(lower_share), photo[row].ravel()
        for n in range(columns):
            value = wide[0, 3, n] + share * wide[1, 3, n]
            for channel in range(3):
                slope = wide[0, channel, n] + share * wide[1, channel, n]
                value += slope * np.float32(colours[3 * n + channel])
            values[n] = np.int32(min(max(value * scale, np.float32(0)), scale) + np.float32(0.5))
        for n in range(columns):  # apart, so that the loop above can be vectorised
            result[row, n] = tones[np.uint32(values[n])]
    return result


@kernel(fastmath=True)
def _widen(line: np.ndarray, wide: np.ndarray) -> None:
    for column in range(wide.shape[1]):
        left, right, share = _between(column, wide.shape[1], len(line))
        for n in range(4):
            wide[n, column] = line[left, n] + share * (line[right, n] - line[left, n])
