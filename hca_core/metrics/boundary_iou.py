"""Boundary IoU (Cheng, Girshick, Dollár, Berg and Kirillov, CVPR 2021)."""

import math

import cv2
import numpy as np

BAND = 0.02  # of the picture's diagonal


def boundary_iou(found: np.ndarray, mask: np.ndarray) -> float:
    """The IoU of two boolean masks' rims: their pixels within the band of their own outline.

    The picture's edge is an outline too. As for IoU, two empty masks score 0.
    """
    width = max(round(BAND * math.hypot(*mask.shape)), 1)
    one, other = _rim(found, width), _rim(mask, width)
    return float(np.count_nonzero(one & other) / (np.count_nonzero(one | other) or 1))


def _rim(mask: np.ndarray, width: int) -> np.ndarray:
    # Counting in a window is an erosion whose cost does not grow with the window.
    side = 2 * width + 1
    inside = cv2.boxFilter(
        mask.view(np.uint8), cv2.CV_32S, (side, side), None, (-1, -1), False, cv2.BORDER_CONSTANT
    )
    return mask & (inside < side**2)
