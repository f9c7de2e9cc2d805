"""Output shards: a sample for each of the input's, so that a loader can zip the two."""

import io
import json
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

ROW_GROUP_BYTES, ROW_GROUP_ROWS = 32 << 20, 1000
ERROR = "error.txt"


class OutputSample(NamedTuple):
    key: str
    fields: dict[str, bytes]
    """By names such as ``saliency.png``. One that failed has ``ERROR`` in place of the rest."""


def write_tar(path: Path, samples: Iterable[OutputSample], fields: list[str]) -> None:
    with tarfile.open(path, "w") as archive:
        for key, contents in samples:
            for field, content in contents.items():
                header = tarfile.TarInfo(f"{key}.{field}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))


def write_parquet(path: Path, samples: Iterable[OutputSample], fields: list[str]) -> None:
    """Its columns have names that an input is unlikely to have, so that the two can be joined."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    pictures = {f: f.partition(".")[0] for f in fields if f.endswith((".png", ".jpg"))}
    texts = {f: f"saliency_{f.partition('.')[0]}" for f in [*fields, ERROR] if f not in pictures}
    picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    features = {column: {"_type": "Image"} for column in pictures.values()}
    features |= {column: {"_type": "Value", "dtype": "string"} for column in texts.values()}
    schema = pa.schema(
        dict.fromkeys(pictures.values(), picture) | dict.fromkeys(texts.values(), pa.string()),
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    rows: list[dict[str, Any]] = []
    waiting = 0
    with ParquetWriter(path, schema) as writer:
        for key, contents in samples:
            if waiting > ROW_GROUP_BYTES or len(rows) == ROW_GROUP_ROWS:
                writer.write_table(pa.Table.from_pylist(rows, schema))
                rows, waiting = [], 0
            rows.append({texts[f]: raw.decode() for f, raw in contents.items() if f in texts})
            for field in contents.keys() & pictures:
                rows[-1][pictures[field]] = {"bytes": contents[field], "path": f"{key}.{field}"}
            waiting += sum(map(len, contents.values()))
        writer.write_table(pa.Table.from_pylist(rows, schema))


WRITERS = {"tar": write_tar, "parquet": write_parquet}
