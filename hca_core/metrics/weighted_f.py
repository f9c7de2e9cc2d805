"""The weighted F-measure (Margolin, Zelnik-Manor and Tal, CVPR 2014)."""

import cv2
import numpy as np

from hca_core.basics.compiling import kernel
from hca_core.metrics.mask_classes import IGNORED, OBJECT

REACH, SIGMA = 3, 5  # the 7 × 7 Gaussian that spreads errors
HALF_DISTANCE = 5  # a false alarm this far from the object has half of the extra weight
FAR = 24 * HALF_DISTANCE  # and one this far has all but 6e-8 of it
NEARNESS = 0.5 ** (np.sqrt(np.arange(FAR**2 + 1)) / HALF_DISTANCE)  # by squared distance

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
    distance = cv2.distanceTransform(
        (near != OBJECT).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
    )
    distance[near == IGNORED] = 0
    false_alarms = 2 * background @ levels - _excused(near_grey, levels, distance)
    recall, precision = found / area, found / (found + false_alarms + np.spacing(1))
    return 2 * recall * precision / (recall + precision + np.spacing(1))


def _around_object(mask: np.ndarray, room: int, *arrays: np.ndarray) -> list[np.ndarray]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[max(top - room, 0) : top + height + room, max(left - room, 0) : left + width + room]
    return [array[box].copy() for array in arrays]


@kernel()
def _excused(grey: np.ndarray, levels: np.ndarray, distance: np.ndarray) -> float:
    total = 0.0
    for row in range(grey.shape[0]):
        for column in range(grey.shape[1]):
            if 0 < distance[row, column] < FAR:
                # OpenCV's last digit varies from call to call, but the square is a whole number.
                total += levels[grey[row, column]] * NEARNESS[int(distance[row, column] ** 2 + 0.5)]
    return total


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
            if near[row, column]:
                for index in range(len(NEAREST_FIRST)):
                    y, x = row + NEAREST_FIRST[index, 0], column + NEAREST_FIRST[index, 1]
                    if 0 <= y < rows and 0 <= x < columns and mask[y, x]:
                        errors[row, column] = 1 - levels[grey[y, x]]
                        break
    return errors
