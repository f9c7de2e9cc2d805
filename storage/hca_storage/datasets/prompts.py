"""Prompts: boxes and points that say which objects are wanted, and the photo of each."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hca_core.basics.prompt_labels import BOX, INSIDE, OUTSIDE, PHOTO_SIZE
from hca_storage.datasets.listing import PICTURES
from hca_storage.errors import InputError
from hca_storage.files.hashing import digest
from hca_storage.files.locations import File
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import redact

NONE = File("", "", "", digest=digest(b"[]"), content=b"[]")


class Mark(NamedTuple):
    label: int
    corners: tuple[float, ...]
    """x and y, twice. A point's are the same."""
    group: str = ""
    """Marks of one object have the same, if the user has said so."""


@dataclass
class Prompts:
    url: str = ""
    marks: dict[str, list[Mark]] = field(default_factory=dict)
    """By the name that the file gives the photo."""

    def files_for(self, photos: Sequence[File | None]) -> list[File | None]:
        """Each photo's prompts as a small file of its own, so that each has its own hash."""
        marks: dict[int, list[Mark]] = defaultdict(list)
        for name, item in self.matched(photos).items():
            marks[item] += self.marks[name]
        files: list[File | None] = [NONE] * len(photos)
        for item, own in marks.items():
            content = json.dumps(_rows(own)).encode()
            files[item] = File(
                *posixpath.split(self.url), "", digest=digest(content), content=content
            )
        return files

    def matched(self, photos: Sequence[File | None]) -> dict[str, int]:
        """The photo that each name stands for. A name may have more folders, or fewer."""
        by_stem = defaultdict(list)
        for item, photo in enumerate(photos if self.marks else ()):
            if photo:
                by_stem[posixpath.basename(_bare(photo.name))].append((item, photo))
        found = {}
        for name in self.marks:
            namesakes = by_stem[posixpath.basename(_bare(name))]
            fits = {item: fit for item, photo in namesakes if (fit := _fit(name, photo))}
            best = [item for item in fits if fits[item] == max(fits.values())]
            if len(best) > 1:
                several = ", ".join(photo.url for item, photo in namesakes if item in best[:4])
                raise InputError(redact(f"{self.url}: {name} fits several photos: {several}"))
            if best:
                found[name] = best[0]
        return found


def _bare(path: str) -> str:
    stem, extension = split_extension(path)
    return fold(stem if extension in PICTURES else path).replace("\\", "/").removeprefix("./")


def _fit(name: str, photo: File) -> tuple[bool, ...]:
    """Higher for a closer fit, and empty for none."""
    given, own, whole = (
        f"/{_bare(name)}".replace("//", "/"),
        f"/{_bare(photo.name)}",
        _bare(photo.url),
    )
    if not whole.endswith(given) and not given.endswith(own):
        return ()
    same_kind = split_extension(name)[1] == split_extension(photo.name)[1]
    return whole.endswith(given), given == own, same_kind


def _rows(marks: list[Mark]) -> list[list[float]]:
    """Each box is an object. A point belongs to the smallest box around it, or to one more object.

    A point outside, with no group, counts for every object.
    """
    objects: dict[Any, list[Mark]] = defaultdict(list)
    boxes = [mark for mark in marks if mark.label == BOX]

    def key_of(mark: Mark) -> Any:
        if mark.label != INSIDE or mark.group:
            return mark.group or mark
        x, y, *_ = mark.corners
        around = [
            b
            for b in boxes
            if b.corners[0] <= x <= b.corners[2] and b.corners[1] <= y <= b.corners[3]
        ]
        return key_of(min(around, key=_area)) if around else None

    everywhere = [m for m in marks if m.label == PHOTO_SIZE or (m.label == OUTSIDE and not m.group)]
    for mark in marks:
        if mark not in everywhere:
            objects[key_of(mark)].append(mark)
    groups = sorted(sorted(each + everywhere) for each in list(objects.values()) or [[]])
    return [[n, mark.label, *mark.corners] for n, group in enumerate(groups) for mark in group]


def _area(box: Mark) -> float:
    left, top, right, bottom = box.corners
    return (right - left) * (bottom - top)
