"""The weighted F-measure (Margolin, Zelnik-Manor and Tal, CVPR 2014)."""

import cv2
import numpy as np

from hca_core.basics.compiling import kernel
from hca_core.metrics.mask_classes import BACKGROUND, OBJECT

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
    false_alarms = 2 * background @ levels - _excused(near_grey, levels, near)
    recall, precision = found / area, found / (found + false_alarms + np.spacing(1))
    return 2 * recall * precision / (recall + precision + np.spacing(1))


def _around_object(mask: np.ndarray, room: int, *arrays: np.ndarray) -> list[np.ndarray]:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[max(top - room, 0) : top + height + room, max(left - room, 0) : left + width + room]
    return [array[box].copy() for array in arrays]


@kernel(error_model="numpy")
def _excused(grey: np.ndarray, levels: np.ndarray, classes: np.ndarray) -> float:
    """Distances are exact, by Felzenszwalb and Huttenlocher: OpenCV's take twice as long."""
    rows, columns = grey.shape
    upright = np.where(classes == OBJECT, np.int32(0), np.int32(FAR))  # distances within a column
    for row in range(1, rows):
        np.minimum(upright[row], upright[row - 1] + np.int32(1), upright[row])
    for row in range(rows - 2, -1, -1):
        np.minimum(upright[row], upright[row + 1] + np.int32(1), upright[row])
    total, owners, starts = 0.0, np.empty(columns, np.int64), np.empty(columns + 1)
    for row in range(rows):
        heights, count, left, right = upright[row], 0, columns, 0
        for column in range(columns):
            if classes[row, column] == BACKGROUND and levels[grey[row, column]]:
                left, right = min(left, column), column + 1
        # The lower envelope of each column's parabola. Those deep in the object are never on it.
        for column in range(columns if right else 0):
            beside = heights[max(column - 1, 0)] + heights[min(column + 1, columns - 1)]
            if heights[column] < FAR and heights[column] + beside:
                start, own = -np.inf, heights[column] ** 2 + column**2
                while count:
                    other = owners[count - 1]
                    start = (own - heights[other] ** 2 - other**2) / (2 * (column - other))
                    if start > starts[count - 1]:
                        break
                    count -= 1
                owners[count], starts[count], count = column, start, count + 1
        starts[count], number = np.inf, 0
        for column in range(left, right if count else 0):
            while starts[number + 1] < column:
                number += 1
            square = (column - owners[number]) ** 2 + heights[owners[number]] ** 2
            if square < FAR**2 and classes[row, column] == BACKGROUND:
                total += levels[grey[row, column]] * NEARNESS[square]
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
