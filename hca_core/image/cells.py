"""Superpixels as cells: their means, their neighbours and the distances between them."""

import math

import numpy as np

from hca_core.basics.compiling import kernel


def cell_means(labels: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The mean of ``grid`` over each cell, as (cells, channels).

    ``grid`` covers the same picture as ``labels`` and may be coarser. It is never upsampled:
    each cell takes the grid's entries in proportion to its overlap with them.
    """
    channels = np.ascontiguousarray(np.atleast_3d(grid), dtype=np.float32)
    if grid.shape[:2] == labels.shape:
        return _pixel_means(labels, channels)
    return _overlap_means(labels, channels)


def cell_centres(labels: np.ndarray) -> np.ndarray:
    """Each cell's (row, column), as shares of the longer side."""
    positions = np.moveaxis(np.indices(labels.shape), 0, -1) + 0.5
    return cell_means(labels, positions / max(labels.shape)).astype(np.float64)


def border_cells(labels: np.ndarray, margin: float) -> np.ndarray:
    """Which cells come within ``margin`` of the edge, as a share of the longer side."""
    width = max(1, round(margin * max(labels.shape)))
    border = np.zeros(int(labels.max()) + 1, dtype=bool)
    for strip in labels[:width], labels[-width:], labels[:, :width], labels[:, -width:]:
        border[strip] = True
    return border


def neighbour_pairs(labels: np.ndarray, border: np.ndarray, join_border_first: bool) -> np.ndarray:
    """Each pair of cells within two hops, or both on the border, once: (pairs, 2)."""
    linked = _touching(labels, len(border))
    on_border = _as_bits(border)
    if join_border_first:
        linked[border] |= on_border
    reached = _within_two_hops(linked)
    reached[border] |= on_border
    return _upper_pairs(reached, int(np.bitwise_count(reached.view(np.uint64)).sum()))


@kernel(fastmath=True)
def pair_distances(features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The Euclidean distance between the features of each pair of cells."""
    distances = np.empty(len(pairs), dtype=np.float32)
    for pair in range(len(pairs)):
        first, second = features[pairs[pair, 0]], features[pairs[pair, 1]]
        total = np.float32(0)
        for channel in range(len(first)):
            difference = first[channel] - second[channel]
            total += difference * difference
        distances[pair] = np.sqrt(total)
    return distances


@kernel()
def _pixel_means(labels: np.ndarray, grid: np.ndarray) -> np.ndarray:
    sums = np.zeros((labels.max() + 1, grid.shape[2]))
    sizes = np.zeros((len(sums), 1))
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            cell = labels[row, column]
            sizes[cell, 0] += 1
            for channel in range(grid.shape[2]):
                sums[cell, channel] += grid[row, column, channel]
    return (sums / sizes).astype(np.float32)


@kernel(fastmath=True)
def _overlap_means(labels: np.ndarray, grid: np.ndarray) -> np.ndarray:
    rows, columns = labels.shape
    grid_rows, grid_columns, channels = grid.shape
    overlap = np.zeros((labels.max() + 1, grid_rows * grid_columns), dtype=np.float32)
    grid_column = (2 * np.arange(columns) + 1) * grid_columns // (2 * columns)
    for row in range(rows):
        row_start = (2 * row + 1) * grid_rows // (2 * rows) * grid_columns
        for column in range(columns):
            overlap[labels[row, column], row_start + grid_column[column]] += 1
    entries = grid.reshape(-1, channels)
    means = np.zeros((len(overlap), channels), dtype=np.float32)
    for cell in range(len(overlap)):
        size = overlap[cell].sum()
        for entry in range(len(entries)):
            if overlap[cell, entry]:
                share = overlap[cell, entry] / size
                for channel in range(channels):
                    means[cell, channel] += share * entries[entry, channel]
    return means


# A set of cells is a row of bits, so that joining two sets takes one step for 64 cells.
def _as_bits(cells: np.ndarray) -> np.ndarray:
    return np.packbits(np.pad(cells, (0, -len(cells) % 64)), bitorder="little").view("<i8")


@kernel()
def _members(bits: np.ndarray, cells: np.ndarray) -> int:
    """List a set in ``cells``, in order, and give its size."""
    count = 0
    for word in range(len(bits)):
        left = bits[word]
        while left:
            lowest = left & -left
            cells[count] = 64 * word + math.frexp(float(lowest))[1] - 1
            left, count = left ^ lowest, count + 1
    return count


@kernel()
def _touching(labels: np.ndarray, cells: int) -> np.ndarray:
    linked = np.zeros((cells, (cells + 63) // 64), dtype=np.int64)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            cell = np.int64(labels[row, column])
            for beside in labels[max(row - 1, 0), column], labels[row, max(column - 1, 0)]:
                other = np.int64(beside)
                if other != cell:
                    linked[cell, other >> 6] |= 1 << (other & 63)
                    linked[other, cell >> 6] |= 1 << (cell & 63)
    return linked


@kernel()
def _within_two_hops(linked: np.ndarray) -> np.ndarray:
    reached, vias = linked.copy(), np.empty(len(linked), dtype=np.int64)
    for cell in range(len(linked)):
        for via in vias[: _members(linked[cell], vias)]:
            for word in range(linked.shape[1]):
                reached[cell, word] |= linked[via, word]
    return reached


@kernel()
def _upper_pairs(linked: np.ndarray, most: int) -> np.ndarray:
    pairs, others, count = np.empty((most, 2), np.int64), np.empty(len(linked), np.int64), 0
    for first in range(len(linked)):
        for second in others[: _members(linked[first], others)]:
            if second > first:
                pairs[count, 0], pairs[count, 1], count = first, second, count + 1
    return pairs[:count]
