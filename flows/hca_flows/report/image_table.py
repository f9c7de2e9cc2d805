"""The table of all images, as Parquet and as CSV. Each partition makes its own rows."""

import io
import json
import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hca_core.metrics.scores import PER_IMAGE
from hca_core.stage import Source
from hca_flows.plan.job import Counts, Documents, Finished
from hca_flows.report.tables import csv_bytes
from hca_storage.files.redaction import printable, redact

PARQUET, CSV = "report/images.parquet", "report/images.csv"
MOST_IN_CSV = 100_000  # images
MOST_COLUMNS = 200
ROW_GROUP = 20_000
OURS = {
    "image": "string",
    "map": "string",
    "width": "int64",
    "height": "int64",
    "has_subject": "bool",
    "confidence": "double",
    "area": "double",
    "objects": "int64",
    "error": "string",
}
MEASURED = "width", "height", "has_subject", "area", "objects"
TYPES = {bool: "bool", int: "int64", float: "double", str: "string", type(None): "null"}

ColumnTypes = dict[str, str]  # by Arrow's names


def image_table() -> Documents:
    return Documents([PARQUET, CSV], _render, only=_files_for)


def _files_for(counts: Counts) -> list[str]:
    return [PARQUET, CSV] if counts.images <= MOST_IN_CSV else [PARQUET]


def _render(finished: Finished) -> dict[str, bytes | Callable[[Path], None]]:
    types, parts = finished.column_types, finished.tables
    files: dict[str, Any] = {PARQUET: partial(_write_parquet, types, parts)}
    if CSV in _files_for(finished.counts):
        tables = (_conformed(part, types) for part in parts())
        columns = ([column.to_pylist() for column in table.columns] for table in tables)
        files[CSV] = csv_bytes(list(types), (row for c in columns for row in zip(*c, strict=True)))
    return files


def table_part(finished: Finished) -> tuple[ColumnTypes, bytes]:
    """A row for each image or, where several methods are scored, for each method and image."""
    from pyarrow.parquet import write_table

    blocks = [_columns(finished, method) for method in finished.evaluations or [""]]
    columns = {name: [v for block in blocks for v in block[name]] for name in blocks[0]}
    types = {name: OURS.get(name) or _type_of(values) for name, values in columns.items()}
    write_table(_as_arrow(columns, types), file := io.BytesIO())
    return types, file.getvalue()


def _columns(finished: Finished, method: str) -> dict[str, list[Any]]:
    job, dataset = finished.job, finished.job.dataset
    count, made = len(dataset), finished.made.tolist()
    names = [*["method"] * bool(method), *OURS, *(PER_IMAGE if method else ())]
    columns: dict[str, list[Any]] = {name: [None] * count for name in names}
    columns["image"] = list(map(dataset.file_name, range(count)))
    columns["error"] = list(map(finished.errors.get, range(count)))
    if job.rating:
        ratings = finished.ratings.tolist()
        columns[job.rating.stage.name] = [None if math.isnan(each) else each for each in ratings]
    if isinstance(given := job.maps.get(method), Source):
        shown = cache(redact)
        columns["map"] = [f and f"{shown(f.folder)}/{f.name}" for f in dataset.files[given.role]]
    elif job.measures and method in ("", next(iter(job.maps))):
        for item in made if job.pictures else ():
            columns["map"][item] = _map_of(finished, item)
        for item, (height, width, pixels, objects) in zip(
            made, finished.measures[made].tolist(), strict=True
        ):
            found = int(width), int(height), bool(objects), pixels / (height * width), int(objects)
            for name, value in zip(MEASURED, found, strict=True):
                columns[name][item] = value
    if method:
        columns["method"] = [method] * count
        for name, scores in zip(PER_IMAGE, finished.evaluations[method].per_image.T, strict=True):
            column = np.full(count, None)
            column[finished.scored] = scores
            columns[name] = column.tolist()
    taken = {"method", *OURS, *PER_IMAGE}
    for key, values in dataset.details.items():
        columns[f"input_{key}" if key in taken else printable(key)] = values
    return columns


def _map_of(finished: Finished, item: int) -> str:
    """Below the output folder. In a Parquet file, the map is in the row of the same number."""
    dataset, shard = finished.job.dataset, finished.shard
    if not shard:
        return f"{dataset.names[item]}.png"
    key = dataset.details["key"][item]
    return f"{shard.name}/{key}.saliency.png" if shard.kind == "tar" else shard.name


def merged_types(first: ColumnTypes, second: ColumnTypes) -> ColumnTypes:
    names = list(first | second)[:MOST_COLUMNS]
    return {name: _widest({first.get(name, "null"), second.get(name, "null")}) for name in names}


def _type_of(values: list[Any]) -> str:
    return _widest({TYPES.get(kind, "double") for kind in set(map(type, values))})


def _widest(types: set[str]) -> str:
    types = types - {"null"} or {"null"}
    return (
        types.pop() if len(types) == 1 else "double" if types == {"int64", "double"} else "string"
    )


def _as_arrow(columns: dict[str, list[Any]], types: ColumnTypes) -> Any:
    """By way of JSON, since pyarrow imports pandas to convert a list, which costs half a second."""
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    def as_text(value: Any) -> str | None:  # a file's name need not be valid Unicode
        return None if value is None else str(value).encode(errors="replace").decode()

    cells = [map(as_text, v) if types[name] == "string" else v for name, v in columns.items()]
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True))
    lines = "\n".join(map(json.dumps, rows)).encode()
    if not lines:
        return pa.table({name: pa.nulls(0, kind) for name, kind in types.items()})
    options = ReadOptions(False, block_size=16 << 20), ParseOptions(pa.schema(types))
    return read_json(pa.BufferReader(lines), *options)


def _conformed(part: bytes, types: ColumnTypes) -> Any:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(pa.BufferReader(part)).read(use_threads=False)
    return pa.table(
        {
            name: (table[name] if table[name].type == kind else table[name].cast(kind, safe=False))
            if name in table.column_names
            else pa.nulls(len(table), kind)
            for name, kind in types.items()
        }
    )


def _write_parquet(types: ColumnTypes, parts: Callable[[], Iterable[bytes]], path: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    waiting: list[Any] = []
    with ParquetWriter(path, pa.schema(types), compression="zstd") as writer:
        for part in parts():
            if sum(map(len, waiting)) >= ROW_GROUP:
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
            waiting.append(_conformed(part, types))
        writer.write_table(pa.concat_tables(waiting))
