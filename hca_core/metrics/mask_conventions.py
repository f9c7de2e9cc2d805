"""Which of a mask's values are the object: what one mask shows, and what its folder shows.

docs/evaluation.md gives the rules.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import cv2
import numpy as np

from hca_core.metrics.mask_classes import BACKGROUND, IGNORED, OBJECT
from hca_core.settings import Settings
from hca_core.stage import Arrays, UnfitInputError

MOST_LABELS = 32  # a mask with more grey levels has soft edges, unless they count up
SMALLEST_VOTE = 1 / 16  # of white: no graded mask has so many annotators that one counts for less
NEARLY_WHITE, MOSTLY_WHITE = 0.94, 0.75
SMALL_LABEL = 0.25  # of white
VOID_COLOUR = 0xE0E0C0  # PASCAL VOC's
VOIDS = 255, 65535, 0xFFFFFF, VOID_COLOUR, 220  # the last is that colour in a grey copy

Kind = Literal["binary", "graded", "labels"]


class MaskSettings(Settings):
    foreground: Literal["auto", "bright", "dark", "nonzero"] | tuple[int, ...] = "auto"
    """Which values are the object."""
    ignore: tuple[int, ...] = ()
    """Values that count as neither object nor background."""
    orientation: Literal["auto", "upright", "stored"] = "auto"
    """Whether masks were drawn on the upright photo, or on its pixels before the EXIF rotation."""
    stretch: bool = False
    """Score maps whose proportions differ from their masks'."""


class Convention(Settings):
    """What the user stated, and what the folder shows for masks that cannot tell by themselves."""

    foreground: Literal["auto", "bright", "dark", "nonzero"] | tuple[int, ...] = "auto"
    ignore: tuple[int, ...] = ()
    folder: Kind = "binary"
    void: tuple[int, ...] = ()


class Evidence(NamedTuple):
    """What one mask shows."""

    kind: Kind | Literal["blank", "soft", "dim", "unclear"]
    """``soft`` has smooth edges; ``dim`` is labels, or a graded mask that few people marked."""
    values: list[int]
    void: tuple[int, ...] = ()


def examine(mask: Arrays, ignore: Sequence[int] = ()) -> Evidence:
    array, white = mask["values"], int(mask["white"])
    values = [value for value in _distinct(array) if value not in ignore]
    if len(values) < 2:
        return Evidence("blank", values)
    low, *_, second, top = values[0], *values
    is_full_scale = white in (255, 65535)
    is_white = top >= NEARLY_WHITE * white if is_full_scale else top == white
    is_smooth = len(values) > MOST_LABELS and (
        is_white or (white == 255 and top > 1.5 * len(values))
    )
    if is_smooth or mask["is_lossy"]:
        return Evidence("soft", values)
    if len(values) == 2 and white and low <= _half(white) < top and (is_white or low):
        return Evidence("binary", values)
    if low > 0 and not is_white:
        return Evidence("unclear", values)
    if len(values) > 2 and top in VOIDS:
        if _is_outline(array, top) or (not white and top in (255, VOID_COLOUR)):
            return Evidence("labels", values, (top,))
        if is_white and second <= SMALL_LABEL * white:
            faint, bright = (np.count_nonzero(each) for each in (array > low, array == top))
            if faint - bright > bright:
                return Evidence("labels", values, (top,))
            return Evidence("unclear" if faint - bright > bright / 20 else "graded", values)
    if is_white:
        return Evidence("graded", values)
    return Evidence("dim" if is_full_scale and top > SMALLEST_VOTE * white else "labels", values)


def agreed(seen: Sequence[Evidence], stated: MaskSettings) -> Convention:
    """The convention of a folder with these masks."""
    convention = Convention(foreground=stated.foreground, ignore=stated.ignore)
    if stated.foreground != "auto":
        return convention
    kinds = Counter(each.kind for each in seen)
    labelled = kinds["labels"] + kinds["dim"]
    if kinds["graded"] > kinds["labels"] and kinds["graded"] >= kinds["dim"]:
        return convention.model_copy(update={"folder": "graded"})
    if labelled > kinds["binary"] + kinds["soft"]:
        void = tuple(sorted({value for each in seen for value in each.void}))
        return convention.model_copy(update={"folder": "labels", "void": void})
    return convention


def classify(mask: Arrays, convention: Convention) -> np.ndarray:
    """BACKGROUND, OBJECT or IGNORED for each pixel."""
    array, white = mask["values"], int(mask["white"])
    foreground, ignored = convention.foreground, convention.ignore
    seen = examine(mask, ignored)
    top = max(seen.values, default=0)
    if foreground == "auto":
        threshold, void = _settled(seen, white, convention)
        marked, ignored = array > threshold, ignored + void
    elif isinstance(foreground, tuple):
        marked = np.isin(array, foreground)
    elif foreground == "nonzero":
        marked = array > 0
    else:
        is_scaled = white and top > SMALLEST_VOTE * white
        is_bright = array > _half(white) if is_scaled else array >= max(top, 1)
        marked = is_bright if foreground == "bright" else ~is_bright
    classes = marked.view(np.uint8)
    if ignored:
        classes[np.isin(array, ignored)] = IGNORED
        if (classes == IGNORED).all():
            raise UnfitInputError("every pixel of the mask is ignored", "mask")
    return classes


def _settled(seen: Evidence, white: int, convention: Convention) -> tuple[int, tuple[int, ...]]:
    """The highest background value and the void, with the folder's word where they are in doubt."""
    top = max(seen.values, default=0)
    if seen.kind == "labels":
        return 0, seen.void or convention.void
    if convention.folder == "graded" and white:
        return _half(white) if top > 1 else 0, ()
    if seen.kind == "soft":
        return _half(white) if top > MOSTLY_WHITE * white else top // 2, ()
    if seen.kind == "dim" or (convention.folder == "labels" and seen.kind != "unclear"):
        return 0, convention.void
    if seen.kind == "unclear":
        if convention.folder != "labels" or (top in VOIDS and top not in convention.void):
            raise UnfitInputError(doubt_about(seen), "mask")
        return 0, convention.void
    return _half(white) if white and top > 1 else 0, ()


def doubt_about(seen: Evidence) -> str:
    values = ", ".join(f"0x{v:06x}" if v > 65535 else str(v) for v in seen.values[:8])
    return (
        f"cannot tell which of the mask's values ({values}) are the object; name them with "
        "--mask-foreground, and any to leave out with --mask-ignore"
    )


def looks_inverted(classes: np.ndarray) -> bool:
    """Objects seldom line the picture's border, and backgrounds nearly always do."""
    border = np.concatenate([classes[0], classes[-1], classes[:, 0], classes[:, -1]])
    return bool((border == OBJECT).mean() > 0.5 and (classes == BACKGROUND).any())


def _distinct(array: np.ndarray) -> list[int]:
    if array.dtype != np.uint8:
        return np.unique(array).tolist()
    return np.flatnonzero(cv2.calcHist([array], [0], None, [256], [0, 256])).tolist()


def _half(white: int) -> int:
    """Level 128 of 255, at any depth."""
    return 129 * (white + 1) // 256 - 1


def _is_outline(array: np.ndarray, value: int) -> bool:
    """Whether ``value`` lies between the background and other values, which fill a real area.

    In a graded mask it is the other way round: the lesser values lie outside the highest.
    """
    band = array == value
    inside = (array > 0) & ~band
    beside_background = cv2.dilate((array == 0).view(np.uint8), None) > 0  # type: ignore[call-overload]
    touching, shielded = (np.count_nonzero(each & beside_background) for each in (inside, band))
    return bool(touching < shielded / 10 and np.count_nonzero(inside) > np.count_nonzero(band) / 2)
