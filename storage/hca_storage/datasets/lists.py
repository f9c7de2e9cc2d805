"""Text and CSV files that list photos by path or URL."""

import codecs
import csv
import errno
import io
import os
import posixpath
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from hca_storage.datasets.containers.sidecars import plain
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.listing import PICTURES, referenced
from hca_storage.datasets.naming import map_names
from hca_storage.files.access import read_bytes
from hca_storage.files.locations import File, is_remote, is_web
from hca_storage.files.names import safe_name, split_extension
from hca_storage.files.redaction import redact

LISTS = {".txt", ".lst", ".csv", ".tsv"}
PHOTO_COLUMNS = "path", "image_path", "filepath", "file_path", "image_url", "url", "image"
PHOTO_COLUMNS += "file", "file_name", "filename", "photo"  # type: ignore[assignment]
MASK_COLUMNS = "mask", "mask_path", "mask_url", "gt"


def read_list(source: File, known: Collection[str] = ()) -> Dataset:
    """A photo's name is its path below the folder that all of them share.

    Addresses that are ``known`` are left out. A file that is no list counts as one failure.
    """
    try:
        rows = _rows(
            read_text(source.address), is_table=split_extension(source.name)[1] in (".csv", ".tsv")
        )
        found = [referenced(row.pop("image"), source) for row in rows]
        if not any(map(_may_be_photo, found)):
            raise ValueError("it names no photos")
    except (csv.Error, ValueError, OSError) as error:
        cause = error if isinstance(error, OSError) else OSError(errno.EINVAL, str(error))
        return Dataset([], {"image": []}, unlisted={source.url: cause})
    by_address = {
        f.address: (f, row) for f, row in zip(found, rows, strict=True) if f.address not in known
    }
    rows = [row for _, row in by_address.values()]
    photos = _named([file for file, _ in by_address.values()])
    dataset = Dataset(map_names(photos), {"image": list(photos)})
    if any(masks := [row.pop("mask", None) for row in rows]):
        named = iter(_named([referenced(mask, source) for mask in masks if mask]))
        dataset.files["mask"] = [next(named) if mask else None for mask in masks]
    dataset.details = {key: [plain(row.get(key)) for row in rows] for key in next(iter(rows), ())}
    dataset.details["source"] = list(map(redact, by_address))
    return dataset


def _may_be_photo(file: File) -> bool:
    is_named_so = split_extension(file.name)[1] in PICTURES
    return is_named_so or is_remote(file.address) or os.path.isfile(file.address)  # noqa: PTH113


def read_text(url: str) -> str:
    raw = read_bytes(url)
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell saves it
    return raw.decode("utf-16" if is_utf16 else "utf-8-sig", errors="surrogateescape")


def delimiter_of(table: str) -> str:
    return max(",\t;", key=table.lstrip().partition("\n")[0].count)


def _rows(text: str, is_table: bool) -> list[dict[str, Any]]:
    """Each has an ``image``, and may have a ``mask`` and other columns."""
    if not is_table:
        lines = (line.strip() for line in io.StringIO(text, newline=None))
        return [{"image": line} for line in lines if line and not line.startswith("#")]
    table = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter_of(text))
    cells = [[cell.strip() for cell in row] for row in table if any(row)]
    header = cells[0] if cells else ["image"]
    lowered = [name.lower() for name in header]
    if photo := next((name for name in PHOTO_COLUMNS if name in lowered), None):
        mask = next((name for name in MASK_COLUMNS if name in lowered), None)
        renamed = {"image": "input_image", "mask": "input_mask", photo: "image", mask: "mask"}
        header = [renamed.get(name.lower(), name) for name in header]
        rows = [dict.fromkeys(header) | dict(zip(header, row, strict=False)) for row in cells[1:]]
        return [row for row in rows if row["image"]]
    if is_remote(header[0]) or split_extension(header[0])[1] in PICTURES:
        return [{"image": row[0]} for row in cells if row[0]]
    raise ValueError(f"it has no column of photos; call it one of {', '.join(PHOTO_COLUMNS)}")


def _named(files: list[File]) -> list[File]:
    paths = [_path(file.address) for file in files]
    shared = posixpath.commonprefix([posixpath.dirname(path) + "/" for path in paths])
    shared = shared[: shared.rfind("/") + 1]
    folder = shared.rstrip("/")
    return [
        file._replace(folder=folder, name=safe_name(path[len(shared) :].replace("://", "/", 1)))
        for file, path in zip(files, paths, strict=True)
    ]


def _path(address: str) -> str:
    """Without a login or a query, which may be secret."""
    if not is_remote(address):
        return address
    scheme, _, rest = address.partition("://")
    host, _, path = rest.partition("/")
    if is_web(address):
        path = unquote(path.partition("?")[0].partition("#")[0])
    return f"{scheme}://{host.partition('?')[0].rpartition('@')[2]}/{path or 'index'}"
