"""The same photos in each kind of container, and ways to read what comes out."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from support import scene


def encoded(array, kind="PNG"):
    Image.fromarray(array).save(file := io.BytesIO(), kind)
    return file.getvalue()


def as_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def photo(number):
    return encoded(scene(number)[0], "JPEG")


def mask(number):
    return encoded(scene(number)[1])


def samples(numbers, masks=True):
    """As WebDataset's members."""
    members = {}
    for number in numbers:
        members[f"{number:04}.jpg"] = photo(number)
        members |= {f"{number:04}.mask.png": mask(number)} if masks else {}
    return members


def write_tar(path, members, mode="w"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, format=tarfile.GNU_FORMAT) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return Path(path)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path(path)


def write_parquet(path, numbers, **options):
    """As Hugging Face stores images."""
    columns = {
        "image": [{"bytes": photo(n), "path": f"{n:04}.jpg"} for n in numbers],
        "mask": [{"bytes": mask(n), "path": None} for n in numbers],
        "label": list(numbers),
    }
    pq.write_table(pa.table(columns), path, **options)
    return Path(path)


def members_of(path):
    with tarfile.open(path) as archive:
        return {header.name: archive.extractfile(header).read() for header in archive}


def rows_of(path):
    return pq.read_table(path).to_pylist()


def table_in(out):
    return rows_of(f"{out}/report/images.parquet")
