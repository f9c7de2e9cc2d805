"""The weighted F-measure (Margolin, Zelnik-Manor and Tal, CVPR 2014)."""

import cv2
import numpy as np

from hca_core.basics.compiling import kernel
from hca_core.metrics.mask_classes import BACKGROUND, OBJECT

REACH, SIGMA = 3, 5  # the 7 × 7 Gaussian that spreads errors
HALF_DISTANCE = 5  # a false alarm this far from the object has half of the extra weight
FAR = 24 * HALF_DISTANCE  # and one this far has all but 6e-8 of it
NEARNESS = np.append(0.5 ** (np.sqrt(np.arange(FAR**2)) / HALF_DISTANCE), 0)  # by squared distance
BLOCK, STEPS = 2048, 8  # pixels searched together, and columns between checks; it divides FAR

# Offsets in the order in which the reference's distance transform breaks ties.
NEAREST_FIRST = np.array(
    sorted(
        ((down, across) for down in range(-4, 5) for across in range(-4, 5)),
        key=lambda offset: (offset[0] ** 2 + offset[1] ** 2, offset[1], offset[0]),
    )
)


def weighted_f(
    grey: np.ndarray, levels: np.ndarray, classes: np.ndarray, background: np.ndarray
) -> float:
    """Score the map ``levels[grey]``, whose histogram on the background is ``background``."""
    mask = classes == OBJECT
    area = np.count_nonzero(mask)
    if not area:
        return 0.0
    found = area - _missed(levels, *_around_object(mask, REACH, grey, mask))
    # Each false alarm counts twice, less a share that fades with the distance from the object.
    near_grey, near = _around_object(mask, FAR, grey, classes)
    false_alarms = 2 * background @ levels - _excused(near_grey, levels, near)
    recall, precision = found / area, found / (found + false_alarms + np.spacing(1))
    return 2 * recall * precision / (recall + precision + np.spacing(1))


def _around_object(mask: np.ndarray, room: int, *arrays: np.ndarray) -> list[np.ndarray]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[max(top - room, 0) : top + height + room, max(left - room, 0) : left + width + room]
    return [array[box].copy() for array in arrays]


def _excused(grey: np.ndarray, levels: np.ndarray, classes: np.ndarray) -> float:
    alarms, upright = grey * (classes == BACKGROUND), _distances_within_columns(classes == OBJECT)
    by_column = (cv2.transpose(each).ravel() for each in (alarms, upright))
    return _sum_by_nearness(levels, len(grey), *by_column)


@kernel()
def _distances_within_columns(mask: np.ndarray) -> np.ndarray:
    rows, columns = mask.shape
    distances = np.full((rows + 1, columns), FAR, dtype=np.int16)  # the extra row is also row -1
    for row in range(rows):
        here, above = distances[row], distances[row - 1]
        for column in range(columns):
            here[column] = 0 if mask[row, column] else min(np.int16(above[column] + 1), FAR)
    for row in range(rows - 1, -1, -1):
        here, below = distances[row], distances[row + 1]
        for column in range(columns):
            here[column] = min(np.int16(below[column] + 1), here[column])
    return distances[:-1]


@kernel(fastmath=True)
def _sum_by_nearness(
    levels: np.ndarray, rows: int, alarms: np.ndarray, upright: np.ndarray
) -> float:
    """Pixels come column by column. Each alarm tries ever farther columns for a nearer object.

    That is exact, and in 16 bits it is several times as fast as OpenCV's distance transform.
    """
    padded = np.full(len(upright) + 2 * FAR * rows, FAR**2, dtype=np.int16)
    for pixel in range(len(upright)):
        padded[np.uint64(FAR * rows + pixel)] = upright[pixel] * upright[pixel]
    total = 0.0
    for start in range(0, len(alarms), BLOCK):
        greys, middle = alarms[start : start + BLOCK], start + FAR * rows
        squares, across = padded[middle : middle + len(greys)] * (greys > 0), 1
        while across**2 < _largest(squares):
            for _ in range(STEPS):
                left, right = padded[middle - across * rows :], padded[middle + across * rows :]
                for pixel in range(len(squares)):
                    aslant = np.int16(min(left[pixel], right[pixel]) + across**2)
                    squares[pixel] = min(squares[pixel], aslant)
                across += 1
        for pixel in range(len(squares)):
            total += levels[greys[pixel]] * NEARNESS[np.uint16(squares[pixel])]
    return total


@kernel()
def _largest(squares: np.ndarray) -> int:
    """numba's own ``max`` takes one value at a time."""
    largest = np.int16(0)
    for pixel in range(len(squares)):
        largest = max(largest, squares[pixel])
    return int(largest)


def _missed(levels: np.ndarray, grey: np.ndarray, mask: np.ndarray) -> float:
    """The object's errors, each eased to the mean error around it."""
    window = (2 * REACH + 1,) * 2
    near = cv2.dilate(mask.view(np.uint8), np.ones(window, dtype=np.uint8))
    errors = _errors_of_nearest_object(grey, levels, mask, near)
    spread = cv2.GaussianBlur(errors, window, SIGMA, borderType=cv2.BORDER_CONSTANT)
    return float(np.sum(np.minimum(errors, spread) * mask))


@kernel()
def _errors_of_nearest_object(
    grey: np.ndarray, levels: np.ndarray, mask: np.ndarray, near: np.ndarray
) -> np.ndarray:
    # The blur is read on the object only, so pixels beyond its reach need no value.
    rows, columns = mask.shape
    errors = np.zeros((rows, columns), dtype=np.float32)
    for row in range(rows):
        for column in range(columns):
            if mask[row, column]:
                errors[row, column] = 1 - levels[grey[row, column]]
            elif near[row, column]:
                for index in range(len(NEAREST_FIRST)):
                    y, x = row + NEAREST_FIRST[index, 0], column + NEAREST_FIRST[index, 1]
                    if 0 <= y < rows and 0 <= x < columns and mask[y, x]:
                        errors[row, column] = 1 - levels[grey[y, x]]
                        break
    return errors
