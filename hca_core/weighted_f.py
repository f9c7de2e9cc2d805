"""The weighted F-measure (Margolin, Zelnik-Manor and Tal, CVPR 2014)."""

import cv2
import numpy as np
from numba import njit

REACH, SIGMA = 3, 5  # the 7 × 7 Gaussian that spreads errors
HALF_DISTANCE = 5  # a false alarm this far from the object has half of the extra weight

# Offsets in the order in which the reference's distance transform breaks ties.
NEAREST_FIRST = np.array(
    sorted(
        ((down, across) for down in range(-4, 5) for across in range(-4, 5)),
        key=lambda offset: (offset[0] ** 2 + offset[1] ** 2, offset[1], offset[0]),
    )
)


def weighted_f(grey: np.ndarray, levels: np.ndarray, mask: np.ndarray) -> float:
    """Score the map ``levels[grey]`` against a boolean mask."""
    area = np.count_nonzero(mask)
    if not area:
        return 0.0
    window = (2 * REACH + 1,) * 2
    near = cv2.dilate(mask.view(np.uint8), np.ones(window, dtype=np.uint8))
    errors = _errors_of_nearest_object(grey, levels, mask, near)
    spread = cv2.GaussianBlur(errors, window, SIGMA, borderType=cv2.BORDER_CONSTANT)
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    closeness = np.exp(distance * np.float32(np.log(0.5) / HALF_DISTANCE))
    missed, false_alarms = _totals(grey, levels, mask, spread, closeness)
    found = area - missed
    recall, precision = found / area, found / (found + false_alarms + np.spacing(1))
    return 2 * recall * precision / (recall + precision + np.spacing(1))


@njit(nogil=True, cache=True)
def _errors_of_nearest_object(
    grey: np.ndarray, levels: np.ndarray, mask: np.ndarray, near: np.ndarray
) -> np.ndarray:
    # The blur is read on the object only, so pixels beyond its reach need no value.
    rows, columns = mask.shape
    errors = np.zeros((rows, columns), dtype=np.float32)
    for row in range(rows):
        for column in range(columns):
            if near[row, column]:
                for index in range(len(NEAREST_FIRST)):
                    y, x = row + NEAREST_FIRST[index, 0], column + NEAREST_FIRST[index, 1]
                    if 0 <= y < rows and 0 <= x < columns and mask[y, x]:
                        errors[row, column] = 1 - levels[grey[y, x]]
                        break
    return errors


@njit(nogil=True, cache=True)
def _totals(
    grey: np.ndarray,
    levels: np.ndarray,
    mask: np.ndarray,
    spread: np.ndarray,
    closeness: np.ndarray,
) -> tuple[float, float]:
    missed = false_alarms = 0.0
    for row in range(mask.shape[0]):
        for column in range(mask.shape[1]):
            value = levels[grey[row, column]]
            if mask[row, column]:
                missed += min(1 - value, spread[row, column])
            else:
                false_alarms += value * (2 - closeness[row, column])
    return missed, false_alarms
