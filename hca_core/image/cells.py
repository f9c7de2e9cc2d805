"""Superpixels as cells: their means, their neighbours and the distances between them."""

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
    both_on_border = np.outer(border, border)
    if join_border_first:
        linked |= both_on_border
    return _upper_pairs(_within_two_hops(linked) | both_on_border)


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


@kernel()
def _touching(labels: np.ndarray, cells: int) -> np.ndarray:
    linked = np.zeros((cells, cells), dtype=np.bool_)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            cell = labels[row, column]
            for other in labels[max(row - 1, 0), column], labels[row, max(column - 1, 0)]:
                if other != cell:
                    linked[cell, other] = linked[other, cell] = True
    return linked


@kernel()
def _within_two_hops(linked: np.ndarray) -> np.ndarray:
    reached = linked.copy()
    for cell in range(len(linked)):
        for via in range(len(linked)):
            if linked[cell, via]:
                for other in range(len(linked)):
                    reached[cell, other] |= linked[via, other]
    return reached


@kernel()
def _upper_pairs(linked: np.ndarray) -> np.ndarray:
    pairs = np.empty((np.count_nonzero(linked), 2), dtype=np.int64)
    count = 0
    for first in range(len(linked)):
        for second in range(first + 1, len(linked)):
            if linked[first, second]:
                pairs[count, 0], pairs[count, 1] = first, second
                count += 1
    return pairs[:count]
