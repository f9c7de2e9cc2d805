"""The views of a photo that a prior is trained on, and the teacher's map of each.

A view is a working copy: ``pixels``, and the ``margins`` that were cropped from the photo.
"""

import zlib

import cv2
import numpy as np

from hca_core.basics.scaling import from_grey
from hca_core.image.working_copy import cropped, inside_frame
from hca_core.resizing import resize, shape_with_area
from hca_core.stage import Arrays, stage

TARGET_PIXELS, SCENE_PIXELS = 16_000, 100_000
CROP_SIDES = 0.55, 0.85
PASTED_AREAS = 0.008, 0.12  # as shares of the scene
FAINT = 40  # anything that the teacher rates above this is no part of a scene
CELLS, FEWEST_CELLS, MOST_ASPECT = 24, 6, 2.5  # a side of the grid on which a scene is sought


def _random(working: Arrays) -> np.random.Generator:
    """Depends only on the photo, so that a view can be cached."""
    return np.random.default_rng(zlib.crc32(working["pixels"].tobytes()))


@stage("view", stored=False, cost_ms=1)
def cropped_view(working: Arrays) -> Arrays:
    """A random window. It teaches large objects, and those that the border cuts."""
    random, sizes = _random(working), np.array(working["pixels"].shape[:2])
    lengths = np.ceil(sizes * random.uniform(*CROP_SIDES)).astype(int)
    starts = random.integers(sizes - lengths + 1)
    return cropped(working, np.column_stack([starts, starts + lengths]))


@stage("view", stored=False, cost_ms=5)
def pasted_view(working: Arrays, teacher: np.ndarray) -> Arrays:
    """The subject, mirrored and made small, on a part of the photo that does not have it.

    It teaches thin outlines, and that a scene is background although the subject is small.
    Where the subject leaves no room for a scene, the view is the mirrored photo.
    """
    pixels = working["pixels"][:, ::-1].copy()
    grey = resize(inside_frame(teacher, working["margins"]), pixels.shape)[:, ::-1].copy()
    is_subject, window = grey >= 128, _empty_window(grey > FAINT)
    if not window or not is_subject.any():
        return {**working, "pixels": pixels, "target": grey}
    scene = resize(pixels[window], shape_with_area(pixels[window].shape, SCENE_PIXELS)).copy()
    left, top, width, height = cv2.boundingRect(is_subject.view(np.uint8))
    box, random = np.s_[top : top + height, left : left + width], _random(working)

    room, sizes = np.array(scene.shape[:2]), np.array([height, width])
    area = np.exp(random.uniform(*np.log(PASTED_AREAS))) * SCENE_PIXELS
    scale = min(np.sqrt(area / is_subject.sum()), *(0.9 * room / sizes))
    rows, columns = shape = tuple(np.ceil(sizes * scale).astype(int).tolist())
    top, left = random.integers(room - shape + 1)
    place, wanted = np.s_[top : top + rows, left : left + columns], np.zeros(room, np.uint8)
    wanted[place] = resize(grey[box], shape)
    alpha = from_grey(wanted[place])
    scene[place] = cv2.blendLinear(resize(pixels[box], shape), scene[place], alpha, 1 - alpha)
    return {**working, "pixels": scene, "target": wanted}


def _empty_window(occupied: np.ndarray) -> tuple[slice, slice] | None:
    """The largest one with nothing in it, if any is large enough."""
    if min(occupied.shape) < CELLS:
        return None
    sums = cv2.integral((resize(occupied * np.uint8(255), (CELLS, CELLS)) > 0).view(np.uint8))
    sides = range(FEWEST_CELLS, CELLS + 1)
    shapes = [(h, w) for h in sides for w in sides if max(h, w) <= MOST_ASPECT * min(h, w)]
    for h, w in sorted(shapes, key=lambda shape: -shape[0] * shape[1]):
        counts = sums[h:, w:] - sums[:-h, w:] - sums[h:, :-w] + sums[:-h, :-w]
        if not counts.all():
            row, column = np.argwhere(counts == 0)[0]
            corners = np.array([[row, column], [row + h, column + w]])
            (top, left), (bottom, right) = corners * occupied.shape // CELLS
            return slice(top, bottom), slice(left, right)
    return None


@stage("target", cost_ms=1)
def target(teacher: np.ndarray, view: Arrays) -> np.ndarray:
    """What the teacher's map of the whole photo says of a view."""
    grey = view["target"] if "target" in view else inside_frame(teacher, view["margins"])
    return resize(grey, shape_with_area(grey.shape, TARGET_PIXELS))
