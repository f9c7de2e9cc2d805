"""Choosing among SAM's masks. Our map says what is salient, and SAM says where each object ends.

SAM answers every prompt with three masks, such as a shirt, a person and a group. They are averaged,
each by how well it fits, which is steadier than taking the best.
"""

from typing import NamedTuple

import cv2
import numpy as np

from hca_core.backbones.sam import MaskDecoder, Prompt
from hca_core.basics.scaling import log_odds
from hca_core.outlines.shapes import box_mask, box_of, cells_at, inner_points, overlaps
from hca_core.postprocess.objects import regions

NOWHERE = np.float32(-8)  # log-odds
POINTS = 5  # that go with a box
PROBES = 4  # points tried alone, to find the objects in a large region
MOST_REGIONS, SMALL_REGION, LARGE_REGION = 12, 0.02, 0.25  # the shares are of all that is salient
POOR_FIT = 0.5  # IoU; where SAM has nothing better, our own region stands
SURE = 0.8  # SAM's own guess at a mask's IoU
MOSTLY, HARDLY = 0.7, 0.4  # an object's mean saliency
NO_POINTS = np.empty((0, 2)), np.empty(0, dtype=bool)


class Drawn(NamedTuple):
    odds: np.ndarray
    """The log-odds that each cell is in the object."""
    quality: float
    """SAM's own guess at its IoU."""


def objects_in(decoder: MaskDecoder, saliency: np.ndarray, probes: int = PROBES) -> list[Drawn]:
    """Those that the map marks, each as a whole."""
    labels, kept, statistics = regions(saliency >= 0.5)
    found = []
    shares = statistics[:, cv2.CC_STAT_AREA] / max(statistics[:, cv2.CC_STAT_AREA].sum(), 1)
    for label, share in zip(kept[:MOST_REGIONS], shares, strict=False):
        if share >= SMALL_REGION:
            region = labels == label
            points = inner_points(region, probes if share >= LARGE_REGION else min(probes, 1))
            probed = [_ask(decoder, Prompt(None, point[None], np.ones(1))) for point in points]
            whole = _completed(_fitted_to(decoder, region, saliency), probed, saliency)
            found += _told_apart(whole, [each for three in probed for each in three])
    return found


def prompted_object(decoder: MaskDecoder, prompt: Prompt, saliency: np.ndarray) -> Drawn:
    """The object that a user has marked. A box may hold several, which our map then gathers."""
    inside = np.ones(saliency.shape, dtype=bool)
    candidates = _ask(decoder, prompt)
    if prompt.box is not None:
        inside = box_mask(prompt.box, saliency.shape)
    else:  # our map may tell how far the clicked object goes, but must add no other
        labels = cv2.connectedComponents((saliency >= 0.5).view(np.uint8))[1]
        clicked = labels[cells_at(prompt.points[prompt.is_inside], labels.shape)]
        saliency = saliency * np.isin(labels, clicked[clicked > 0])
    saliency = saliency * inside
    if prompt.box is not None and not len(prompt.points) and saliency.max() >= 0.5:
        boxed, own = max(candidates, key=_quality), objects_in(decoder, saliency, probes=0)
        candidates += _ask(decoder, _with_points(prompt.box, saliency >= 0.5))
        unions = [own, [*own, boxed]] if own else []
        candidates += [
            _union(each, float(np.mean(list(map(_quality, candidates))))) for each in unions
        ]
    masks = np.array([each.odds > 0 for each in candidates]) & inside
    obeyed = (masks[:, *cells_at(prompt.points, inside.shape)] == prompt.is_inside).sum(axis=1)
    fit = 19 * overlaps(masks, saliency) + 30 * obeyed
    if prompt.box is not None:  # the object should reach all four sides
        fit += 17 * overlaps(np.array([box_mask(box_of(m), m.shape) for m in masks]), inside)
    odds, quality = _blended(candidates, fit, trust=9)
    return Drawn(np.where(inside, odds, np.minimum(odds, NOWHERE)), quality)


def without_object_at(decoder: MaskDecoder, objects: list[Drawn], point: np.ndarray) -> list[Drawn]:
    """Less the clearest thing at the point that is not most of the subject."""
    if not objects:
        return objects
    subject = _union(objects, 0).odds > 0
    candidates = _ask(decoder, Prompt(None, point[None], np.ones(1)))
    lesser = [each for each in candidates if (each.odds > 0)[subject].sum() < subject.sum() / 2]
    unwanted = max(lesser or candidates, key=lambda each: each.quality + _area(each) / subject.size)
    return [Drawn(np.minimum(each.odds, -unwanted.odds - 2), each.quality) for each in objects]


def _ask(decoder: MaskDecoder, prompt: Prompt) -> list[Drawn]:
    return list(map(Drawn, *decoder(prompt)))


def _with_points(box: np.ndarray, region: np.ndarray) -> Prompt:
    points = inner_points(region, POINTS)
    return Prompt(box, points, np.ones(len(points)))


def _fitted_to(decoder: MaskDecoder, region: np.ndarray, saliency: np.ndarray) -> Drawn:
    box = box_of(region)
    candidates = _ask(decoder, Prompt(box, *NO_POINTS)) + _ask(decoder, _with_points(box, region))
    fit = overlaps(np.array([each.odds > 0 for each in candidates]), region)
    if fit.max() >= POOR_FIT:
        return _blended(candidates, 25 * fit, trust=5)
    near = cv2.dilate(region.view(np.uint8), np.ones((3, 3))) > 0
    return Drawn(np.where(near, log_odds(saliency), NOWHERE), float(fit.max()))


def _completed(whole: Drawn, probed: list[list[Drawn]], saliency: np.ndarray) -> Drawn:
    """A clear object that is mostly salient comes in whole, and one that hardly is goes out."""
    odds = whole.odds
    for three in probed:
        clear = sorted((each for each in three if each.quality > SURE and _area(each)), key=_area)
        means = [saliency[each.odds > 0].mean() for each in clear]
        if salient := [each for each, mean in zip(clear, means, strict=True) if mean > MOSTLY]:
            odds = np.maximum(odds, salient[-1].odds)
        elif clear and max(means) < HARDLY:
            odds = np.minimum(odds, -clear[-1].odds)
    return Drawn(odds, whole.quality)


def _told_apart(whole: Drawn, probed: list[Drawn]) -> list[Drawn]:
    """Objects that touch, if SAM is surer of each than of them as one. Otherwise just the whole."""
    inside, parts = whole.odds > 0, list[Drawn]()
    taken = np.zeros_like(inside)
    for each in sorted(probed, key=_area, reverse=True):
        mask = each.odds > 0
        is_part = mask.sum() > 0.15 * inside.sum() and inside[mask].mean() > 0.75
        if is_part and each.quality > POOR_FIT and taken[mask].mean() < 0.1:
            parts.append(each)
            taken |= mask
    if (
        len(parts) < 2
        or taken[inside].mean() < 0.75
        or min(map(_quality, parts)) < whole.quality - 0.1
    ):
        return [whole]
    nearest = np.argmax([cv2.GaussianBlur(each.odds, (0, 0), 1) for each in parts], axis=0)
    return [
        Drawn(np.where(nearest == number, whole.odds, NOWHERE - 1), each.quality)
        for number, each in enumerate(parts)
    ]


def _blended(candidates: list[Drawn], fit: np.ndarray, trust: float) -> Drawn:
    """``trust`` is how much SAM's own guesses count beside ``fit``."""
    odds, qualities = map(np.array, zip(*candidates, strict=True))
    scores = fit + trust * qualities
    weights = np.exp(scores - scores.max()).astype(np.float32)
    weights /= weights.sum()
    return Drawn(np.tensordot(weights, odds, 1), float(weights @ qualities))


def _union(objects: list[Drawn], quality: float) -> Drawn:
    return Drawn(np.max([each.odds for each in objects], axis=0), quality)


def _area(drawn: Drawn) -> int:
    return int(np.count_nonzero(drawn.odds > 0))


def _quality(drawn: Drawn) -> float:
    return drawn.quality
