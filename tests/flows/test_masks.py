"""A mask gives the scores of its clean twin however it was saved, or is refused with the cause."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from containers import as_npy
from hca_core.metrics.mask_classes import IGNORED, OBJECT
from hca_core.metrics.mask_conventions import MaskSettings, agreed, classify, examine
from hca_core.metrics.scores import PER_IMAGE, scores
from hca_flows import evaluate, run
from hca_storage import InputError
from hca_storage.images.masks import decode_mask
from support import STORED, computed, hca, hca_json, save, scene

VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 0, 0, 128, *[64, 0, 0] * 251, 224, 224, 192]


def encoded(array, kind="PNG", palette=None, **options):
    image, buffer = Image.fromarray(array), io.BytesIO()
    if palette:
        image.putpalette(palette)
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def two_objects(mask, first, second, dtype=np.uint8):
    """The left half of the object has one number, and the right half another."""
    is_left = np.indices(mask.shape)[1] < np.nonzero(mask)[1].mean()
    return (mask * np.where(is_left, first, second)).astype(dtype)


def rim_of(mask):
    return (cv2.dilate(mask.view(np.uint8), np.ones((5, 5))) > 0) & ~mask


def rgba(colour, hidden, mask, opacity=255):
    return np.where(mask[..., None], [*colour, opacity], [*hidden, 0]).astype(np.uint8)


def forms_of(mask, random):
    white, (low, high) = mask * np.uint8(255), sorted(random.choice(range(1, 200), 2, False))
    colour, hidden = random.integers(0, 256, (2, 3))
    deep = two_objects(mask, *random.choice(range(256, 60_000), 2), np.uint16)
    return {
        "0/255": encoded(white),
        "1-bit": encoded(mask),
        "RGB": encoded(np.dstack([white] * 3)),
        "JPEG": encoded(white, "JPEG", quality=90),
        "dim JPEG": encoded(mask * np.uint8(100), "JPEG", quality=95),
        "soft": encoded(np.where(mask, 129, 0).astype(np.uint8) + cv2.blur(white, (9, 9)) // 3),
        "either side of 128": encoded(np.where(mask, 129, 128).astype(np.uint8)),
        "one label": encoded(mask * np.uint8(low)),
        "two labels": encoded(two_objects(mask, low, high)),
        "16-bit": encoded(mask * np.uint16(65535)),
        "16-bit 0/255": encoded(mask * np.uint16(255)),
        "16-bit small labels": encoded(two_objects(mask, 1, 2, np.uint16)),
        "16-bit labels": encoded(deep),
        "32-bit labels": encoded(two_objects(mask, 7, 100_000, np.int32), "TIFF"),
        "float": encoded(mask.astype(np.float32), "TIFF"),
        "npy": as_npy(mask),
        "npy labels": as_npy(two_objects(mask, low, high, np.int64)),
        "palette": encoded(two_objects(mask, 1, 3), palette=VOC_PALETTE),
        "palette, clear ground": encoded(
            two_objects(mask, 1, 3), palette=VOC_PALETTE, transparency=0
        ),
        "palette, purple ground": encoded(
            two_objects(mask, 1, 2), palette=[68, 1, 84, 33, 145, 140, 253, 231, 37]
        ),
        "palette, white first": encoded((~mask).view(np.uint8), palette=[255] * 3 + [0] * 3),
        "palette, red first": encoded((~mask).view(np.uint8), palette=[255, 0, 0, 0, 0, 0]),
        "dark colours": encoded(
            np.dstack([two_objects(mask, 0, 200), white * 0, two_objects(mask, 30, 0)])
        ),
        "alpha": encoded(rgba(colour, hidden, mask)),
        "alpha, black on white": encoded(rgba([0] * 3, [255] * 3, mask)),
        "alpha, half opaque": encoded(rgba(colour, hidden, mask, opacity=100)),
        "alpha of a cut-out": encoded(
            np.dstack([random.integers(0, 256, (*mask.shape, 3), np.uint8), white])
        ),
        "opaque alpha": encoded(np.dstack([white, white | 255])),
    }


def read_alone(content, **stated):
    mask = decode_mask(content)
    settings = MaskSettings().updated(stated)
    return classify(mask, agreed([examine(mask, settings.ignore)], settings))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 9999), st.integers(48, 120), st.integers(48, 120))
def test_each_form_has_its_twins_foreground(seed, rows, columns):
    mask = scene(seed, (rows, columns))[1]
    for name, content in forms_of(mask, np.random.default_rng(seed)).items():
        assert (read_alone(content) == mask).all(), name


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 9999), st.integers(1, 200))
def test_a_void_rim_is_ignored_in_any_form(seed, label):
    mask = scene(seed)[1]
    rim = rim_of(mask)
    expected, labels = mask + rim * IGNORED, np.where(rim, 255, mask * label).astype(np.uint8)
    in_colour = Image.open(io.BytesIO(encoded(labels, palette=VOC_PALETTE)))
    for content in (
        encoded(labels),
        encoded(labels, palette=VOC_PALETTE),
        encoded(np.array(in_colour.convert("RGB"))),
        encoded(np.array(in_colour.convert("L"))),
        encoded(np.where(rim, 65535, mask * label).astype(np.uint16)),
        as_npy(np.where(rim, -1, mask * label)),
    ):
        assert (read_alone(content) == expected).all()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 9999), st.integers(2, 12))
def test_graded_masks_keep_their_threshold(seed, people):
    random, mask = np.random.default_rng(seed), scene(seed)[1]
    votes = sum(np.roll(mask, random.integers(-5, 6, 2), (0, 1)).astype(int) for _ in range(people))
    graded = np.rint(votes * 255 / people).astype(np.uint8)
    for twin in graded, graded * np.uint16(257):
        assert (read_alone(encoded(twin)) == (graded > 128)).all()


def test_ignored_pixels_count_in_no_metric():
    mask = scene(0)[1]
    classes, grey = (mask + rim_of(mask) * IGNORED).astype(np.uint8), mask * np.uint8(255)
    one, other = (
        scores.function(np.where(classes == IGNORED, fill, grey).astype(np.uint8), classes)
        for fill in (0, 255)
    )
    assert one["values"] == pytest.approx(other["values"])
    values = dict(zip(PER_IMAGE, other["values"], strict=True))
    assert [values[name] for name in ("iou", "mae", "weighted_f")] == pytest.approx([1, 0, 1])
    half = np.where(np.indices(mask.shape)[0] < 36, classes, IGNORED).astype(np.uint8)
    mae = scores.function(grey * 0, half)["values"][PER_IMAGE.index("mae")]
    assert mae == pytest.approx((half == OBJECT).sum() / (half != IGNORED).sum())


def folder_of(*makers):
    """Perfect maps, and a mask from each function of the true one."""
    for number, make in enumerate(makers):
        mask = scene(number)[1]
        save(f"maps/{number}.png", mask)
        save(f"masks/{number}.png", np.asarray(make(mask), dtype=np.uint8))


def iou(**stated):
    summary = evaluate("maps", "masks", **stated)
    assert summary.failed == []
    return summary.metrics["maps"]["iou"]


def test_the_folder_settles_a_dim_mask_and_is_in_the_key():
    folder_of(lambda mask: mask * 85, lambda mask: mask * 3)
    found = hca("eval", "--maps", "maps", "--masks", "masks", "--out", "out").stderr
    assert "Masks: labels, of which all but 0 are the object." in found
    assert iou() == 1
    folder_of(lambda mask: mask * 85, *[lambda mask: mask * 255 + rim_of(mask) * 85] * 3)
    assert iou() == 3 / 4  # among graded masks, one vote in three is background


def test_a_void_that_is_no_rim_is_settled_by_the_folder_or_by_the_user():
    def with_a_block(mask):
        return np.where(np.indices(mask.shape)[0] < 12, 255, mask * 2)

    folder_of(with_a_block)
    with pytest.raises(InputError, match=r"values \(0, 2, 255\).*--mask-ignore"):
        iou()
    assert iou(mask_ignore=255) == 1
    folder_of(with_a_block, *[lambda mask: mask * 15 + rim_of(mask) * 255] * 2)
    assert iou() == 1


@pytest.mark.parametrize("ground", [1, 255])
def test_inverted_masks_are_refused_until_the_user_says(ground):
    folder_of(*[lambda mask: ~mask * ground] * 3)
    arguments = "eval", "--maps", "maps", "--masks", "masks"
    assert "look inverted" in hca(*arguments, status=2).stderr
    assert hca_json(*arguments, "--mask-foreground", "dark")["metrics"]["maps"]["iou"] == 1
    assert (iou(mask_foreground="bright"), iou(mask_foreground=0)) == (0, 1)


def test_a_trimap_needs_its_values_named():
    folder_of(lambda mask: 2 - mask + rim_of(mask))
    arguments = "eval", "--maps", "maps", "--masks", "masks"
    assert "values (1, 2, 3)" in hca(*arguments, status=2).stderr
    found = hca(*arguments, "--mask-foreground", "1", "--mask-ignore", "3")
    assert "the object is 1; 3 is ignored" in found.stderr
    assert iou(mask_foreground=1, mask_ignore=3) == 1


def test_maps_and_masks_as_arrays():
    for folder, dtype in ("maps", np.float32), ("masks", bool):
        Path(folder).mkdir()
        np.save(f"{folder}/a.npy", scene(0)[1].astype(dtype))
    assert iou() == 1


def turned_dataset(orientations, masks_are_stored):
    """Photos with the object off centre, so that any wrong turn misses it."""
    for orientation in orientations:
        photo, mask = (np.roll(each, (12, 22), (0, 1)) for each in scene(orientation))
        exif, stored = Image.Exif(), STORED[orientation]
        exif[0x0112] = orientation
        save(f"data/images/{orientation}.png", stored(photo), exif=exif)
        save(f"data/masks/{orientation}.png", stored(mask) if masks_are_stored else mask)


@pytest.mark.parametrize("masks_are_stored", [True, False])
def test_masks_follow_their_photos_rotation(masks_are_stored):
    turned_dataset(STORED, masks_are_stored)
    summary = run("data", "out", method="plugins:Contrast")
    assert (summary.scored, summary.resized_files) == (8, {})
    assert summary.metrics["plugins:Contrast"]["iou"] == 1
    stated = {"mask_orientation": "stored"} if masks_are_stored else {}
    assert evaluate("out", "data", **stated).metrics["out"]["iou"] == 1
    unstated = evaluate("out", "data")
    assert unstated.metrics["out"]["iou"] == 1
    assert len(unstated.failed) == 3 * masks_are_stored  # others' maps could lack a half turn


def test_a_half_turn_alone_is_ambiguous():
    turned_dataset([3], masks_are_stored=True)
    (failure,) = run("data", "out", method="plugins:Contrast").failed
    assert "--mask-orientation upright or stored" in failure["reason"]
    assert Path("out/3.png").exists()
    settled = run("data", "out", method="plugins:Contrast", mask_orientation="stored")
    assert (computed(settled), settled.metrics["plugins:Contrast"]["iou"]) == ({"scores": 1}, 1)


@pytest.mark.parametrize("size", [(72, 96), (64, 64), (96, 40)])
def test_other_proportions_are_never_stretched_unasked(size):
    folder_of(*[lambda mask: mask * 255] * 2)
    Image.open("maps/1.png").resize(size).save("maps/1.png")
    (failure,) = evaluate("maps", "masks").failed
    assert f"maps/1.png: a map of {size[0]} × {size[1]} and a mask of 96 × 72" in failure["reason"]
    assert iou(mask_stretch=True) > 0.95
