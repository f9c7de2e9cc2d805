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
    missed = _missed(grey, levels, mask)
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    distance = distance * np.float32(np.log(0.5) / HALF_DISTANCE)
    # Far away the exponent is floored, since subnormal results are slow and weigh nothing.
    weights = 2 - np.exp(np.maximum(distance, -40, out=distance), out=distance)
    values = cv2.LUT(grey, levels.astype(np.float32))
    false_alarms = float(np.sum(values * weights * ~mask))
    found = area - missed
    recall, precision = found / area, found / (found + false_alarms + np.spacing(1))
    return 2 * recall * precision / (recall + precision + np.spacing(1))


def _missed(grey: np.ndarray, levels: np.ndarray, mask: np.ndarray) -> float:
    """The object's errors, each eased to the mean error around it."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[
        max(top - REACH, 0) : top + height + REACH, max(left - REACH, 0) : left + width + REACH
    ]
    grey, mask, window = grey[box].copy(), mask[box].copy(), (2 * REACH + 1,) * 2
    near = cv2.dilate(mask.view(np.uint8), np.ones(window, dtype=np.uint8))
    errors = _errors_of_nearest_object(grey, levels, mask, near)
    spread = cv2.GaussianBlur(errors, window, SIGMA, borderType=cv2.BORDER_CONSTANT)
    return float(np.sum(np.minimum(errors, spread) * mask))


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
