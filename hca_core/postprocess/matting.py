"""Soft edges: how much of a pixel is the subject, and what colour the subject has there.

Near the outline, a pixel is a mix of the subject's and the background's colours, which are known a
little further in and out. As in Bayesian matting (Chuang et al., CVPR 2001), each mix is weighed by
how well it explains the pixel. Lightness and hue are kept apart, as shading varies only one.
"""

import cv2
import numpy as np

from hca_core.basics.compiling import kernel
from hca_core.resizing import resize

# A rotation of RGB to lightness and two axes of hue.
AXES = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(np.float32)
ALPHAS = np.linspace(0, 1, 13, dtype=np.float32)
NOISE = np.float32(3**2)  # the variance of a flat colour, in 8-bit levels
DOUBT, SETTLED = 0.22, 0.2  # the spread of alpha: on the map's outline, and once it is refined
PURE = 8  # how much likelier an unmixed pixel is than any one mix
CELL = 2  # the known colours' grid has this many cells across the band
VIVID, SAME = 50, 12  # distances in RGB: from grey, and from the background


def known_colours(photo: np.ndarray, shape: np.ndarray, band: float) -> np.ndarray:
    """On a coarse grid: (subject or background, rows, columns, mean and variance on each axis).

    ``shape`` is a binary mask, whose outline may be off by ``band`` pixels.
    """
    shrink = max(band / CELL, 1)
    grid = tuple(max(round(side / shrink), 1) for side in shape.shape)
    colours = cv2.transform(resize(photo, grid).astype(np.float32), AXES)
    share, sure, sides = resize(shape * np.uint8(255), grid), 1.3 * band / shrink, []
    for inside in share > 240, share < 15:
        depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3)
        # A thin part has no sure pixel, so its middle must do.
        weights = (np.minimum(depth, sure) / sure) ** 6
        mean, square = _spread(colours, weights), _spread(colours**2, weights)
        sides.append(np.dstack([mean, np.maximum(square - mean**2, 0)]))
    return np.array(sides)


def _spread(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean around each pixel, from further away where nothing near has weight."""
    levels = [cv2.GaussianBlur(np.dstack([values * weights[..., None], weights]), (0, 0), 1.5)]
    while min(levels[-1].shape[:2]) > 4:
        levels.append(cv2.pyrDown(levels[-1]))
    total = levels[-1].sum(axis=(0, 1), keepdims=True)
    result = total / (total[..., 3:] + np.float32(1e-12))
    for level in reversed(levels):
        result = cv2.scaleAdd(resize(result, level.shape), 0.01, level)
        result = result / (result[..., 3:] + np.float32(1e-12))
    return result[..., :3]


def backdrop(photo: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The pixels that have just the colour of a flat, vivid background, such as a green screen.

    They are background even between a subject's legs. White or grey could be the subject's own.
    """
    mean, variance = known[1, ..., :3], known[1, ..., 3:].sum(axis=2)
    is_flat = (np.hypot(mean[..., 1], mean[..., 2]) > VIVID) & (variance < (SAME / 2) ** 2)
    if not is_flat.any():
        return np.zeros(photo.shape[:2], dtype=bool)
    behind = resize(cv2.transform(np.ascontiguousarray(mean), AXES.T), photo.shape)
    is_same = ((photo - behind) ** 2).sum(axis=2) < SAME**2
    found = (is_same & (resize(is_flat * np.uint8(255), photo.shape) > 127)).view(np.uint8)
    return (
        cv2.morphologyEx(found, cv2.MORPH_OPEN, np.ones((2, 2)), borderValue=0).view(bool) & is_same
    )


@kernel()
def with_alpha(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """RGBA, and black where it is invisible."""
    layer = np.empty((*alpha.shape, 4), dtype=np.uint8)
    for row in range(alpha.shape[0]):
        for column in range(alpha.shape[1]):
            opacity = layer[row, column, 3] = alpha[row, column]
            for channel in range(3):
                layer[row, column, channel] = colours[row, column, channel] if opacity else 0
    return layer


@kernel(fastmath=True, error_model="numpy")
def unmix(layer: np.ndarray, near: np.ndarray, known: np.ndarray, keeps_alpha: bool) -> None:
    """Give each RGBA pixel along the outline the subject's own colour, and a better alpha.

    ``near`` is the outline blurred: grey only where alpha is in doubt. It may be smaller.
    """
    (rows, columns, _), at = layer.shape, np.empty((2, 6), dtype=np.float32)
    seen, own = np.empty(3, dtype=np.float32), np.empty(3, dtype=np.float32)
    across = np.arange(columns) * near.shape[1] // columns
    for row in range(rows):
        blurred = near[row * near.shape[0] // rows]
        for column in range(columns if ((blurred > 0) & (blurred < 255)).any() else 0):
            level = blurred[across[column]]
            if level == 0 or level == 255 or (keeps_alpha and layer[row, column, 3] in (0, 255)):
                continue
            pixel, closeness = layer[row, column], level / 255
            _look_up(known, row, column, (rows, columns), at)
            for n in range(3):
                seen[n] = AXES[n, 0] * pixel[0] + AXES[n, 1] * pixel[1] + AXES[n, 2] * pixel[2]
            expected, leeway = pixel[3] / 255, SETTLED**2
            if not keeps_alpha:
                expected = (expected + closeness) / 2
                leeway = DOUBT**2 * np.sqrt(4 * closeness * (1 - closeness))
            alpha = _explain(seen, at, expected, leeway, own)
            for n in range(3):
                colour = AXES[0, n] * own[0] + AXES[1, n] * own[1] + AXES[2, n] * own[2]
                pixel[n] = int(min(max(colour, 0), 255) + 0.5)
            if not keeps_alpha:
                pixel[3] = int(255 * alpha + 0.5)


@kernel(fastmath=True, error_model="numpy")
def _explain(
    seen: np.ndarray, at: np.ndarray, expected: float, leeway: float, own: np.ndarray
) -> float:
    """The mean alpha over all mixes. The subject's mean colour goes into ``own``."""
    total, alpha = 1e-300, 0.0
    shown, sums = 1e-300, (0.0, 0.0, 0.0)
    for share in ALPHAS:
        volume, miss, colour = 1.0, 0.0, (0.0, 0.0, 0.0)
        for n in range(3):
            mine = share**2 * at[0, 3 + n] + share * NOISE
            variance = mine + (1 - share) ** 2 * at[1, 3 + n] + (1 - share) * NOISE
            rest = seen[n] - share * at[0, n] - (1 - share) * at[1, n]
            volume, miss = volume * variance, miss + rest**2 / variance
            # What the mix leaves unexplained goes to each side by how much that side varies.
            colour = colour[1], colour[2], at[0, n] + rest * mine / variance / max(share, 0.01)
        # Heavy tails, since a few nearby colours are a poor model of either side.
        weight = (
            np.exp(-((share - expected) ** 2) / (2 * leeway))
            / np.sqrt(volume)
            / (1 + miss / 5) ** 4
        )
        weight *= PURE if share in (0, 1) else 1
        total, alpha, part = total + weight, alpha + weight * share, weight * (share + 0.001)
        shown += part
        sums = sums[0] + part * colour[0], sums[1] + part * colour[1], sums[2] + part * colour[2]
    own[0], own[1], own[2] = sums[0] / shown, sums[1] / shown, sums[2] / shown
    return alpha / total


@kernel(fastmath=True)
def _look_up(
    known: np.ndarray, row: int, column: int, shape: tuple[int, int], at: np.ndarray
) -> None:
    """Interpolate both sides' colours at a pixel.

    The guided filter has a like helper, but numba's cache would miss an edit in another file.
    """
    _, rows, columns, _ = known.shape
    y = min(max((row + 0.5) * rows / shape[0] - 0.5, 0.0), rows - 1.0)
    x = min(max((column + 0.5) * columns / shape[1] - 0.5, 0.0), columns - 1.0)
    top, left, down, right = int(y), int(x), y - int(y), x - int(x)
    bottom, beside = min(top + 1, rows - 1), min(left + 1, columns - 1)
    for side in range(2):
        for n in range(6):
            upper = known[side, top, left, n] * (1 - right) + known[side, top, beside, n] * right
            lower = (
                known[side, bottom, left, n] * (1 - right) + known[side, bottom, beside, n] * right
            )
            at[side, n] = upper * (1 - down) + lower * down
