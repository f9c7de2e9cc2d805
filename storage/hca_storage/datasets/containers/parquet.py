"""Parquet files with a column of photos: as bytes, or as Hugging Face's ``{bytes, path}``."""

import bisect
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from hca_storage.datasets.containers.base import Container, Member
from hca_storage.datasets.containers.sidecars import plain
from hca_storage.datasets.listing import PICTURES, referenced
from hca_storage.errors import MAX_FILE_BYTES, TOO_LARGE, InputError
from hca_storage.files.locations import File, Place
from hca_storage.files.names import safe_name, split_extension

PARQUET = "parquet"
PHOTO_COLUMNS = "image", "img", "photo", "rgb", "jpg", "jpeg", "webp", "png", "saliency"
MASK_COLUMN = re.compile(r"mask|ground.?truth|annotation|label|seg|(?<![a-z])gt(?![a-z])", re.I)
NAME_COLUMNS = "key", "__key__", "file_name", "filename", "name", "image_id", "id"
BATCH_BYTES = 8 << 20
BOMB_RATIO = 100


class Parquet(Container):
    def __init__(self, file: File) -> None:
        super().__init__(file)
        self._rows: Iterator[dict[str, Any]] = iter(())
        self._row: dict[str, Any] = {}
        self._group = self._position = -1

    @cached_property
    def _table(self) -> Any:
        from pyarrow.parquet import ParquetFile

        # With a buffer, a huge row group is read a page at a time.
        return ParquetFile(
            self.stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )

    @cached_property
    def _starts(self) -> list[int]:
        groups = map(self._table.metadata.row_group, range(self._table.num_row_groups))
        return [0, *itertools.accumulate(group.num_rows for group in groups)]

    @cached_property
    def _columns(self) -> dict[str, str]:
        """The column of each role."""
        pictures = [field.name for field in self._table.schema_arrow if _holds_files(field.type)]
        masks = [name for name in pictures if MASK_COLUMN.search(name)]
        others = [name for name in pictures if name not in masks] or masks
        photos = [name for usual in PHOTO_COLUMNS for name in others if name.lower() == usual]
        masks = [name for name in masks if name not in others]
        masks = [name for name in masks if name.lower() == "mask"] or masks
        if (not photos and len(others) != 1) or len(masks) > 1:
            found = f"has pictures in {', '.join(pictures)}" if pictures else "has no pictures"
            raise InputError(f"it {found}; it needs a column `image`, and may have a `mask`")
        return dict(zip(("image", "mask"), [(photos or others)[0], *masks], strict=False))

    def members(self) -> Iterator[Member]:
        try:
            schema = self._table.schema_arrow
        except Exception as error:
            self.damage.append(self.blame(error))
            return
        details = [f.name for f in schema if not f.type.num_fields and not _holds_files(f.type)]
        wanted = [*self._columns.values(), *details]
        for group, (number, end) in enumerate(itertools.pairwise(self._starts)):
            fault = "damaged (rows are missing)"
            try:
                for row in self._rows_of(group, wanted):
                    yield from self._cells(number, row, details)
                    number += 1
            except Exception as error:
                fault = TOO_LARGE if isinstance(error, OverflowError) else self.blame(error)
            for lost in range(number, end):
                name = self._name(lost, {})
                place = Place(PARQUET, self.file.address, lost)
                yield Member(name, self.picture(name, place, fault), {}, "image")

    def _cells(self, number: int, row: dict[str, Any], details: list[str]) -> Iterator[Member]:
        name = self._name(number, row)
        for role, column in self._columns.items():
            cell, known = row[column], {key: plain(row[key]) for key in details if role == "image"}
            content = _content(cell)
            place = Place(PARQUET, self.file.address, number, len(content or b""), column)
            if content is None and cell and cell.get("path"):
                file = referenced(cell["path"], self.file)
                yield Member(name, file._replace(folder=self.file.url, name=name), known, role)
            elif content is not None or role == "image":
                picture = self.picture(
                    name, place, "its row has none" if content is None else content
                )
                yield Member(name, picture, known, role)

    def _name(self, number: int, row: dict[str, Any]) -> str:
        cell = row.get(self._columns["image"])
        path = posixpath.basename(cell.get("path") or "") if isinstance(cell, dict) else ""
        names = (str(row[key]) for key in NAME_COLUMNS if row.get(key) not in (None, ""))
        name = path or next(names, f"{number:06}")
        # Whatever follows the last dot would be taken for an extension.
        is_whole = "." not in name or split_extension(name)[1] in PICTURES
        return safe_name(name if is_whole else f"{name}.img")

    def read(self, places: Sequence[Place]) -> Iterator[bytes | OSError]:
        return (self.attempt(self._read, place) for place in places)

    def _read(self, place: Place) -> bytes:
        group = bisect.bisect_right(self._starts, place.start) - 1
        if group != self._group or place.start < self._position:
            self._rows = self._rows_of(group, list(self._columns.values()))
            self._position = self._starts[group] - 1
        self._group = -1  # so that the next read starts afresh if this one fails
        while self._position < place.start:
            self._row, self._position = next(self._rows), self._position + 1
        self._group = group
        return _content(self._row[place.column]) or b""

    def _rows_of(self, number: int, columns: list[str]) -> Iterator[dict[str, Any]]:
        group = self._table.metadata.row_group(number)
        chunks = [group.column(each) for each in range(group.num_columns)]
        inflated = sum(chunk.total_uncompressed_size for chunk in chunks)
        stored = sum(chunk.total_compressed_size for chunk in chunks)
        row_bytes = inflated / max(group.num_rows, 1)
        # Parquet tells only a row group's size, and not a cell's.
        if row_bytes > MAX_FILE_BYTES or inflated > max(MAX_FILE_BYTES, BOMB_RATIO * stored):
            raise OverflowError
        size = min(int(BATCH_BYTES / (row_bytes + 1)) + 1, 256)
        for batch in self._table.iter_batches(size, [number], columns, use_threads=False):
            yield from batch.to_pylist()


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return "bytes" in kind.names
    return bool(types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind))


def _content(cell: Any) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell
