"""Prompts: boxes and points that say which objects are wanted, from a CSV or COCO file."""

import csv
import io
import json
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hca_storage.datasets.listing import PICTURES
from hca_storage.datasets.lists import PHOTO_COLUMNS, delimiter_of, read_text
from hca_storage.errors import InputError
from hca_storage.files.folders import File, Location, to_url
from hca_storage.files.hashing import digest
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import redact, unreadable

SIZE, BOX, OUTSIDE, INSIDE = -2, -1, 0, 1  # a row's label, as in ``hca_core.stage.PROMPTS``
LABELS = dict.fromkeys(["", "1", "in", "inside", "true"], INSIDE)
LABELS |= dict.fromkeys(["0", "out", "outside", "false"], OUTSIDE)
CORNER_COLUMNS = "xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom"
MOST_FOR_A_PHOTO = 200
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

    everywhere = [m for m in marks if m.label == SIZE or (m.label == OUTSIDE and not m.group)]
    for mark in marks:
        if mark not in everywhere:
            objects[key_of(mark)].append(mark)
    groups = sorted(sorted(each + everywhere) for each in list(objects.values()) or [[]])
    return [[n, mark.label, *mark.corners] for n, group in enumerate(groups) for mark in group]


def _area(box: Mark) -> float:
    left, top, right, bottom = box.corners
    return (right - left) * (bottom - top)


def read_prompts(location: Location) -> Prompts:
    """Raises ``InputError``, with the line or annotation at fault."""
    url, marks = to_url(location), defaultdict(list)
    try:
        text = read_text(url)
        for name, mark in (_from_coco if text.lstrip()[:1] in ("{", "[") else _from_csv)(text):
            marks[name].append(mark)
            if len(marks[name]) > MOST_FOR_A_PHOTO:
                raise ValueError(f"{name} has more than {MOST_FOR_A_PHOTO} boxes and points")
        drawn = [mark for each in marks.values() for mark in each if mark.label != SIZE]
        if drawn and 0 < max(max(mark.corners) for mark in drawn) <= 1:
            raise ValueError("no position is above 1; give pixels, and not shares of the photo")
    except OSError as error:
        raise InputError(redact(f"{url} {unreadable(error)}")) from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(redact(f"{url}: {error}")) from None
    return Prompts(url, dict(marks))


def _from_csv(text: str) -> Iterator[tuple[str, Mark]]:
    table = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter_of(text))
    header = [cell.strip().lower() for cell in next(filter(any, table), ["image"])]
    if not (photo := next((name for name in PHOTO_COLUMNS if name in header), None)):
        raise ValueError("it needs a header, such as image,x,y,width,height,label")
    for cells in table:
        row = defaultdict(str, zip(header, map(str.strip, cells), strict=False))
        try:
            if any(map(str.strip, cells[len(header) :])):
                raise ValueError("it has more cells than the header")
            if any(row.values()) and not row[photo]:
                raise ValueError("it names no photo")
            if row[photo]:
                yield row[photo], _mark_of(row)
        except ValueError as error:
            raise ValueError(f"line {table.line_num}: {error}") from None


def _mark_of(row: dict[str, str]) -> Mark:
    def numbers(names: str) -> list[float]:
        return [_number(row[name].replace(",", "."), name) for name in names.split()]

    for names in CORNER_COLUMNS:
        if all(row[name] for name in names.split()):
            left, top, right, bottom = numbers(names)
            return _box(left, top, right - left, bottom - top, row["object"])
    for size in "width height", "w h":
        if any(row[name] for name in size.split()):
            left, top, width, height = numbers(f"x y {size}")
            return _box(left, top, width, height, row["object"])
    if row["label"].lower() not in LABELS:
        raise ValueError(f"a point's label must be in or out, not {row['label']!r}")
    return Mark(LABELS[row["label"].lower()], tuple(numbers("x y") * 2), row["object"])


def _from_coco(text: str) -> Iterator[tuple[str, Mark]]:
    coco, where = json.loads(text), "its lists"
    try:
        images = {image["id"]: image for image in coco["images"]}
        sized = set()
        for number, annotation in enumerate(coco["annotations"], start=1):
            where, image = f"annotation {number}", images[annotation["image_id"]]
            left, top, width, height = (_number(each, "bbox") for each in annotation["bbox"])
            yield (name := str(image["file_name"])), _box(left, top, width, height)
            if name not in sized and image.get("width") and image.get("height"):
                sized.add(name)
                yield name, Mark(SIZE, (0, 0, *(_number(image[k], k) for k in ("width", "height"))))
    except (KeyError, TypeError, AttributeError):
        raise ValueError(
            f"cannot read {where}; COCO needs images with an id and a file_name, and annotations "
            "with an image_id and a bbox"
        ) from None
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a number, not {value!r}")


def _box(left: float, top: float, width: float, height: float, group: str = "") -> Mark:
    if width <= 0 or height <= 0:
        raise ValueError(f"a box of {width:g} × {height:g} pixels is empty")
    return Mark(BOX, (left, top, left + width, top + height), group)
