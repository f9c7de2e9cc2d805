"""A stage's results for many images as an xarray Dataset, which reads packs only when computed."""

import math
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
import xarray

from hca_core.basics.results import expanded
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import DIGEST
from hca_storage.store.packs import Pack

CHUNK_BYTES = 16 << 20
GRID_AXES = "row", "column", "channel"
PLACE = np.dtype([("pack", DIGEST), ("hash", DIGEST)])


class Column(NamedTuple):
    """One scale's results, with an entry for each image."""

    stage_key: str
    input_hashes: np.ndarray
    packs: np.ndarray
    """Empty names where there is no result."""


class Layout(NamedTuple):
    dtype: np.dtype
    shapes: np.ndarray
    """(images, scales, axes)."""


def lazy_dataset(
    store: Folder, stage: str, names: list[str], columns: dict[int | str, Column]
) -> xarray.Dataset:
    rows = np.flatnonzero(np.all([column.packs != "" for column in columns.values()], axis=0))
    if not len(rows):
        raise KeyError(f"{stage!r} failed for every image, or is no longer stored")
    places = np.empty((len(rows), len(columns)), PLACE)
    for scale, column in enumerate(columns.values()):
        places["pack"][:, scale], places["hash"][:, scale] = (
            column.packs[rows],
            column.input_hashes[rows],
        )
    keys = [column.stage_key for column in columns.values()]
    found = xarray.Dataset(
        coords={"image": np.array(names, dtype=object)[rows], "scale": list(columns)}
    )
    layouts, grid = _layouts(store, keys, places), None
    for name, layout in layouts.items():
        shape = tuple(layout.shapes.max(axis=(0, 1)).tolist())
        grid = grid or (layout if len(shape) > 1 else None)
        # Arrays on the first one's grid share its axes; any other has axes of its own.
        is_on_grid = (
            grid and len(shape) > 1 and (layout.shapes[..., :2] == grid.shapes[..., :2]).all()
        )
        axes = [GRID_AXES[n] if 1 < len(shape) <= 3 else f"axis{n}" for n in range(len(shape))]
        shared = 0 if not is_on_grid else len(shape) if layout is grid else 2
        axes = [axis if n < shared else f"{name or stage}_{axis}" for n, axis in enumerate(axes)]
        dtype, padding = _padded_type(layout.dtype, stage)
        chunk = max(CHUNK_BYTES // (math.prod(shape) * dtype.itemsize * len(keys) or 1), 1)
        read = partial(_read_block, store, keys, name, np.full((), padding, dtype), shape)
        blocks = dask.array.from_array(places, chunks=(min(chunk, 4096), -1))
        array = blocks.map_blocks(
            read,
            new_axis=range(2, 2 + len(shape)),
            chunks=(*blocks.chunks, *shape),
            meta=np.empty((0,) * (2 + len(shape)), dtype),
        )
        found[name or stage] = ("image", "scale", *axes), array
        for axis, lengths in zip(axes[:2], np.moveaxis(layout.shapes, 2, 0), strict=False):
            found.coords[f"{axis}s"] = ("image", "scale"), lengths
    return found.squeeze("scale", drop=True) if len(columns) == 1 else found


def _padded_type(dtype: np.dtype, stage: str) -> tuple[np.dtype, float]:
    """Padding must not pass for a value: a mean skips NaN, and no superpixel has the label -1."""
    if stage == "superpixels":
        return np.dtype(np.int32), -1
    return dtype, np.nan if dtype.kind == "f" else 0


def _layouts(store: Folder, keys: list[str], places: np.ndarray) -> dict[str, Layout]:
    """Each array's type, and its shape for each image, from the manifests."""
    layouts: dict[str, Layout] = {}
    for scale, stage_key in enumerate(keys):
        rows = _rows_by_pack(places[:, scale])
        for pack in each_at(store.url, partial(Pack, store, stage_key), rows):
            for row in rows[pack.name]:
                arrays = pack.entries[places["hash"][row, scale].decode()]["arrays"]
                names = {name for name, _, _ in arrays}
                ranges = names & {f"{name}_range" for name in names}
                for name, dtype, shape in (each for each in arrays if each[0] not in ranges):
                    if name not in layouts:
                        kind = np.dtype(np.float32 if f"{name}_range" in ranges else dtype)
                        layouts[name] = Layout(kind, np.zeros((*places.shape, len(shape)), int))
                    layouts[name].shapes[row, scale] = shape
    return layouts


def _read_block(
    store: Folder,
    keys: list[str],
    name: str,
    padding: np.ndarray,
    shape: tuple[int, ...],
    places: np.ndarray,
) -> np.ndarray:
    places = places.reshape(places.shape[:2])
    block = np.full((*places.shape, *shape), padding)
    for scale, stage_key in enumerate(keys):
        for pack, rows in _rows_by_pack(places[:, scale]).items():
            hashes = places["hash"][rows, scale].astype(str).tolist()
            results: dict[str, Any] = dict(Pack(store, stage_key, pack).read(hashes))
            for row, input_hash in zip(rows, hashes, strict=True):
                result: Any = expanded(results[input_hash])
                if (array := result.get(name) if name else result) is not None:
                    block[row, scale, ...][tuple(map(slice, array.shape))] = array
    return block


def _rows_by_pack(places: np.ndarray) -> dict[str, list[int]]:
    rows = defaultdict(list)
    for row, pack in enumerate(places["pack"].astype(str).tolist()):
        rows[pack].append(row)
    return rows
