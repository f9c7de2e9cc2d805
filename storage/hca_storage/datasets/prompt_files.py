"""Reading prompts from a CSV or COCO file."""

import csv
import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from hca_core.basics.prompt_labels import BOX, INSIDE, OUTSIDE, PHOTO_SIZE
from hca_storage.datasets.lists import PHOTO_COLUMNS, delimiter_of, read_text
from hca_storage.datasets.prompts import Mark, Prompts
from hca_storage.errors import InputError
from hca_storage.files.locations import Location, to_url
from hca_storage.files.redaction import redact, unreadable

LABELS = dict.fromkeys(["", "1", "in", "inside", "true"], INSIDE)
LABELS |= dict.fromkeys(["0", "out", "outside", "false"], OUTSIDE)
CORNER_COLUMNS = "xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom"
MOST_FOR_A_PHOTO = 200


def read_prompts(location: Location) -> Prompts:
    """Raises ``InputError``, with the line or annotation at fault."""
    url, marks = to_url(location), defaultdict(list)
    try:
        text = read_text(url)
        for name, mark in (_from_coco if text.lstrip()[:1] in ("{", "[") else _from_csv)(text):
            marks[name].append(mark)
            if len(marks[name]) > MOST_FOR_A_PHOTO:
                raise ValueError(f"{name} has more than {MOST_FOR_A_PHOTO} boxes and points")
        drawn = [mark for each in marks.values() for mark in each if mark.label != PHOTO_SIZE]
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
                yield (
                    name,
                    Mark(PHOTO_SIZE, (0, 0, *(_number(image[k], k) for k in ("width", "height")))),
                )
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
