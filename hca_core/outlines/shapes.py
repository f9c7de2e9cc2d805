"""Boxes, points and overlaps of masks. Positions are (x, y), as shares of the width and height."""

import cv2
import numpy as np


def box_of(mask: np.ndarray) -> np.ndarray:
    """Its two corners.

    Examples
    --------
    >>> box_of(np.array([[0, 1, 1, 0], [0, 0, 0, 0]], dtype=bool)).tolist()
    [[0.25, 0.0], [0.75, 0.5]]
    """
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([[left, top], [left + width, top + height]]) / mask.shape[::-1]


def box_mask(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The cells that the box touches."""
    (left, top), (right, bottom) = np.floor(box[0] * shape[::-1]), np.ceil(box[1] * shape[::-1])
    mask = np.zeros(shape, dtype=bool)
    mask[int(top) : int(bottom), int(left) : int(right)] = True
    return mask


def cells_at(points: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and columns."""
    columns, rows = np.minimum(points * shape[::-1], np.array(shape[::-1]) - 1).astype(int).T
    return rows, columns


def inner_points(mask: np.ndarray, count: int) -> np.ndarray:
    """Points deep inside the mask, and far from each other. The first is the deepest."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1][mask]
    cells = np.argwhere(mask)
    chosen, apart = [], np.full(len(cells), float(sum(mask.shape)) ** 2)
    for _ in range(min(count, len(cells))):
        chosen.append(cells[np.argmax(depth * apart)])
        apart = np.minimum(apart, ((cells - chosen[-1]) ** 2).sum(axis=1))
    return (np.reshape(chosen, (-1, 2))[:, ::-1] + 0.5) / mask.shape[::-1]


def overlaps(masks: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The IoU of each mask with a target, which may be soft."""
    shared = (masks * target).sum(axis=(-2, -1))
    return shared / np.maximum(masks.sum(axis=(-2, -1)) + target.sum() - shared, 1e-6)
