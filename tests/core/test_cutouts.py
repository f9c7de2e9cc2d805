"""Cut-outs from known maps."""

import cv2
import numpy as np
import pytest
import skimage.data

from hca_core.postprocess.cutouts import CutoutSettings, cutout
from hca_core.postprocess.objects import regions
from hca_core.resizing import resize
from hca_core.stage import OPAQUE


def cut(photo, saliency, **settings):
    return cutout.function(CutoutSettings(**settings), photo, OPAQUE, saliency)


def disc(shape, centre, radius):
    """Alpha, with an edge one pixel wide."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.clip(radius + 0.5 - np.hypot(rows - centre[0], columns - centre[1]), 0, 1)


def over_green(subject, alpha):
    return (
        (alpha[..., None] * subject + (1 - alpha[..., None]) * [0, 200, 0]).round().astype(np.uint8)
    )


@pytest.mark.parametrize("too_large_by", [-1, 0, 2])
def test_no_green_stays_on_the_rim(too_large_by):
    fur = skimage.data.chelsea()
    alpha = cv2.GaussianBlur(disc(fur.shape, (150, 220), 100), (0, 0), 0.8)
    saliency = cv2.GaussianBlur(disc(fur.shape, (150, 220), 100 + too_large_by), (0, 0), 1.5)
    layer = cut(over_green(fur, alpha), (saliency * 255).astype(np.uint8)).astype(int)
    red, green, _, opacity = np.moveaxis(layer, 2, 0)
    own = np.maximum(fur[..., 1].astype(int) - fur[..., 0], 0)
    assert ((green - red - own) * opacity / 255).max() < 15  # of the screen's 200
    assert np.abs(opacity / 255 - alpha).sum() < 0.01 * alpha.sum()
    assert (layer[alpha > 0.9999][:, :3] == fur[alpha > 0.9999]).mean() > 0.99
    assert not layer[opacity == 0].any()


def test_the_edge_of_a_large_photo_is_smooth():
    shape, random = (3000, 4000), np.random.default_rng(0)
    photo = over_green(np.array([200, 40, 40]), disc(shape, (1500, 2000), 900).astype(np.float32))
    photo = cv2.add(photo, random.integers(0, 40, (*shape, 3), dtype=np.uint8))
    blocky = resize((disc((150, 200), (74.5, 99.5), 45) * 255).astype(np.uint8), shape)
    inside = cut(photo, blocky)[..., 3] >= 128
    (outline,), _ = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    radii = np.hypot(*(outline[:, 0] - [2000, 1500]).T)
    assert (radii.mean(), radii.std()) == (pytest.approx(900, abs=2), pytest.approx(0, abs=1))


def test_options_keep_the_main_object_trim_it_and_put_it_on_a_colour():
    large, small, speck = (
        disc((200, 300), *each) for each in (((100, 90), 50), ((60, 230), 25), ((170, 250), 2))
    )
    alpha = large + small + speck
    photo, saliency = over_green(np.array([200, 0, 0]), alpha), (alpha * 255).astype(np.uint8)
    every = cut(photo, saliency)[..., 3]
    assert (every[100, 90], every[60, 230], every[170, 250]) == (255, 255, 0)
    assert not cut(photo, saliency, main_object=True)[:, 160:].any()
    tile = cut(photo, saliency, main_object=True, trim=0.1, background=(0, 0, 255))
    assert tile.shape == pytest.approx((122, 122, 3), abs=2)
    assert (tile[0, 0].tolist(), tile[60, 60].tolist()) == ([0, 0, 255], [200, 0, 0])
    assert tile[..., 1].max() < 12


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (700, 2), (30, 40)])
@pytest.mark.parametrize("level", [0, 255])
def test_any_size_and_an_empty_or_full_map(shape, level):
    layer = cut(np.full((*shape, 3), 90, np.uint8), np.full(shape, level, np.uint8), trim=0)
    assert (layer == ([90, 90, 90, 255] if level else 0)).all() and layer.shape == (*shape, 4)


@pytest.mark.parametrize("seed", range(6))
def test_regions_have_the_boxes_and_areas_that_opencv_gives(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 40, 2)) < seed / 5
    expected = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:]
    assert sorted(regions(mask, least=0)[2].tolist()) == sorted(expected.tolist())
