"""Whether there is a subject, how sure we are of it, and finding the one that a user marks."""

import cv2
import numpy as np
import pytest
import skimage.data

from hca_core import predict
from hca_core.methods import configure
from hca_core.stage import IMAGE, Source, evaluate
from support import iou, pair, scene

MAP = Source("map", "map")


def page_of_text():
    page, random = np.full((500, 380, 3), 250, np.uint8), np.random.default_rng(0)
    for top in range(40, 480, 16):
        line = "".join(random.choice(list("etaoinshrdlu   "), 44))
        cv2.putText(
            page, line, (24, top), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (20, 20, 20), 1, cv2.LINE_AA
        )
    return page


def sky():
    shades = np.linspace([70, 120, 210], [180, 205, 240], 240)[:, None]
    return (shades + np.random.default_rng(0).normal(0, 1.5, (240, 320, 3))).astype(np.uint8)


@pytest.mark.parametrize(
    ("method", "quality"),
    [("hca-self", "balanced"), ("hca-self", "best"), ("hca-dino", "balanced"), ("hca-sam", "fast")],
)
def test_a_wall_a_sky_and_a_page_have_no_subject(method, quality):
    plain = [skimage.data.brick(), sky(), page_of_text()]
    logo = cv2.circle(np.full((300, 400, 3), 255, np.uint8), (200, 150), 70, (200, 0, 0), -1)
    *empty, flat_shape, person = predict(
        [*plain, logo, skimage.data.camera()], method, quality=quality
    )
    assert [(e.has_subject, e.objects, e.map.max(), e.confidence) for e in empty] == [
        (False, [], 0, 0)
    ] * 3
    assert flat_shape.has_subject and person.has_subject


def test_the_check_for_a_subject_can_be_turned_off():
    assert predict([skimage.data.brick()], settings={"presence.least": 0})[0].has_subject


def test_a_small_subject_by_the_border_is_a_subject():
    head = cv2.resize(skimage.data.chelsea()[:, 60:360], (44, 44), interpolation=cv2.INTER_AREA)
    photo = np.dstack([skimage.data.gravel()[:240, :320]] * 3)
    is_head = cv2.circle(np.zeros((44, 44), np.uint8), (22, 22), 21, 1, -1) > 0
    photo[190:234, 6:50][is_head] = head[is_head]
    found = predict([photo])[0].map > 0.5
    assert found[190:234, 6:50][is_head].mean() > 0.8 and found.sum() < 1.5 * is_head.sum()


def test_confidence_is_near_the_iou_and_falls_for_a_faint_subject():
    photo, mask = scene(0, (240, 320))
    noise = np.random.default_rng(0).normal(0, 25, photo.shape)
    faint = (100 + 0.12 * photo + noise).clip(0, 255).astype(np.uint8)
    clear, doubtful = predict([photo, faint], settings={"presence.least": 0})
    assert clear.confidence == pytest.approx(iou(clear.map > 0.5, mask), abs=0.1)
    assert doubtful.confidence < clear.confidence - 0.1
    assert clear.objects[0].score == pytest.approx(clear.confidence, abs=0.02)


def test_each_object_has_its_own_score():
    (found,) = predict([pair(gap=60)[0]])
    first, second = (each.score for each in found.objects)
    assert first != second and 0.6 < min(first, second) <= max(first, second) < 1


def marks_of(mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    x, y, blank = left + width // 2, top + height // 2, np.zeros(mask.shape, np.uint8)
    return {
        "tight box": cv2.rectangle(blank.copy(), (left, top, width, height), 255, -1),
        "loose box": cv2.rectangle(
            blank.copy(), (left - 12, top - 9, width + 20, height + 22), 255, -1
        ),
        "loop": cv2.ellipse(
            blank.copy(), (x, y), (width * 2 // 3, height * 3 // 5), 0, 0, 360, 255, -1
        ),
        "scribble": cv2.line(blank.copy(), (x - 20, y - 10), (x + 20, y + 15), 255, 5),
    }


@pytest.mark.parametrize("kind", ["tight box", "loose box", "loop", "scribble"])
def test_refine_turns_a_rough_mark_into_its_object(kind):
    photo, _, wanted = pair(gap=60)
    refined = evaluate(configure().refine(MAP), {IMAGE: photo, MAP: marks_of(wanted)[kind]})
    assert iou(refined > 127, wanted) > 0.88


def test_refine_keeps_the_true_outline_of_a_rectangle():
    photo, mask = scene(0, (200, 260))[0] // 4, np.zeros((200, 260), np.uint8)
    photo[50:150, 60:200], mask[50:150, 60:200] = (240, 220, 40), 255
    assert (evaluate(configure().refine(MAP), {IMAGE: photo, MAP: mask}) == mask).all()
