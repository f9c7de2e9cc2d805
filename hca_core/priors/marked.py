"""Boxes and scribbles: telling them from outlines, and finding the object that they mark."""

import itertools

import cv2
import numpy as np

from hca_core.basics.scaling import log_odds, sigmoid
from hca_core.resizing import resize

SHIFT = 3  # pixels of the colour grid
# A true outline has about twice the contrast of one beside it, and a box or a scribble the same.
ON_EDGES, FAINT = 1.3, 2
STROKE = 1.3  # patches; a mark that is nowhere deeper than this is a scribble


def ignores_edges(shape: np.ndarray, lab: np.ndarray) -> bool:
    """Whether the outline of a binary mask has no more contrast than lines beside it."""
    outline, colours = _gradients(resize(shape.astype(np.float32), lab.shape)), _gradients(lab)
    *_, width, height, area = cv2.connectedComponentsWithStats(shape.view(np.uint8))[2][1:].T
    # A tight box touches its object's edges here and there, so a rectangle must show more.
    are_rectangles = area.sum() > 0.99 * (width * height).sum()
    pool = np.median if are_rectangles else np.mean
    is_outline = np.hypot(*outline) > 1
    if not is_outline.any():
        return False

    def contrast(shift: tuple[int, ...]) -> float:
        beneath = np.roll(colours, shift, axis=(1, 2))[:, is_outline]
        return float(pool(np.linalg.norm((outline[:, is_outline, None] * beneath).sum(0), axis=1)))

    beside = np.mean([contrast(shift) for shift in itertools.product((-SHIFT, SHIFT), repeat=2)])
    return bool(contrast((0, 0)) <= (2 if are_rectangles else 1) * ON_EDGES * beside + FAINT)


def _gradients(array: np.ndarray) -> np.ndarray:
    smooth = cv2.GaussianBlur(array, (0, 0), 0.7)
    return np.array([cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)])


def marked_object(marks: np.ndarray, prior: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The object inside each box or loop, and under each scribble. All values are in [0, 1].

    Where our own prior has found it, that leads. Elsewhere the patches' features must tell.
    """
    shape = tuple(3 * side for side in directions.shape[:2])
    count, labels = cv2.connectedComponents((resize(marks, shape) > 0.1).view(np.uint8))
    marks, prior, found = resize(marks, shape), resize(prior, shape), np.zeros(shape, np.float32)
    vectors = directions.reshape(-1, directions.shape[2])
    similarity, grid = vectors @ vectors.T, directions.shape[:2]
    for label in np.argsort(-np.bincount(labels.ravel()))[: min(count, 20)]:
        if label:
            mark = marks * (labels == label)
            depth = cv2.distanceTransform(np.pad(mark > 0.5, 1).view(np.uint8), cv2.DIST_L2, 3)
            rule = _inside if depth.max() > 3 * STROKE else _under
            found = np.maximum(found, rule(mark, prior, similarity, grid))
    return found


def _likeness(similarity: np.ndarray, chosen: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Of each patch to the two most alike of the ``chosen``."""
    nearest = np.sort(similarity[:, chosen.ravel()])[:, -2:].mean(axis=1)
    return resize(nearest.reshape(chosen.shape), shape)


def _inside(
    mark: np.ndarray, prior: np.ndarray, similarity: np.ndarray, grid: tuple[int, ...]
) -> np.ndarray:
    outside, trust = resize(mark, grid) < 0.1, min(np.average(prior, weights=mark) / 0.15, 1)
    if not outside.any():
        return prior * mark
    # What is also found just outside the box is its background.
    around = outside & (cv2.dilate((~outside).view(np.uint8), np.ones((7, 7))) > 0)
    likeness = _likeness(similarity, around, prior.shape)
    level = np.percentile(likeness[mark > 0.5], 55)
    return sigmoid(trust * log_odds(prior) + (1 - trust) * 30 * (level - likeness)) * mark


def _under(
    mark: np.ndarray, prior: np.ndarray, similarity: np.ndarray, grid: tuple[int, ...]
) -> np.ndarray:
    covered, trust = resize(mark, grid), np.average(prior, weights=mark)
    likeness = _likeness(similarity, covered >= covered.max() / 2, prior.shape)
    unlike = 20 * np.maximum(0.2 - likeness, 0)
    odds = trust * (log_odds(prior) - unlike) + (1 - trust) * 20 * (likeness - 0.4) + 4 * mark
    labels = cv2.connectedComponents((odds > 0).view(np.uint8))[1]
    reached = np.isin(labels, np.setdiff1d(labels[mark > 0], [0]))
    return sigmoid(odds) * cv2.dilate(reached.view(np.uint8), np.ones((3, 3)))
