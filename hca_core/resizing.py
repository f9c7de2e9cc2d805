"""Sizes of the copies that stages work on."""

import math

import cv2
import numpy as np

# Thinner images are squashed, so that no grid is ever only a cell or two across.
MAX_ASPECT = 6


def shape_with_area(shape: tuple[int, ...], area: float) -> tuple[int, int]:
    """Rows and columns with about ``area`` cells and the aspect of ``shape``."""
    aspect = min(max(shape[1] / shape[0], 1 / MAX_ASPECT), MAX_ASPECT)
    return round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))


def resize(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Average where an axis shrinks, and interpolate where it grows."""
    rows, columns = shape[:2]
    shrunk = min(columns, array.shape[1]), min(rows, array.shape[0])
    if shrunk != array.shape[1::-1]:
        array = cv2.resize(array, shrunk, interpolation=cv2.INTER_AREA)
    if shrunk != (columns, rows):
        array = cv2.resize(array, (columns, rows), interpolation=cv2.INTER_LINEAR)
    return array


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For numbers that must not be averaged."""
    return cv2.resize(labels, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)
