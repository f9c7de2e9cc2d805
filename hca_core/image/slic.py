"""SLIC superpixels (Achanta et al., 2012): k-means on colour and position.

A pixel chooses among the nine centres that started nearest to it. That lets whole rows be compared
at once, which is several times faster than scikit-image's search around each centre.
"""

import math

import numpy as np

from hca_core.basics.compiling import kernel

SMALLEST, LARGEST = 0.5, 3  # of a region, in mean cells
FAR = np.float32(1e15)


def slic(lab: np.ndarray, cells: int, compactness: float, iterations: int) -> np.ndarray:
    """About ``cells`` connected regions, numbered from 0 without gaps.

    Examples
    --------
    >>> lab = np.zeros((4, 8, 3), dtype=np.float32)
    >>> lab[:, 3:] = 100
    >>> slic(lab, 2, 20, 4)[0].tolist()
    [0, 0, 0, 1, 1, 1, 1, 1]
    """
    spacing = min(math.sqrt(lab.shape[0] * lab.shape[1] / cells), *lab.shape[:2])
    step = max(round(spacing), 1)
    rows, columns = (np.arange(spacing // 2, size, step) for size in lab.shape[:2])
    centres = np.zeros((len(rows), len(columns), 5), dtype=np.float32)  # L, a, b, row, column
    centres[..., 3], centres[..., 4] = rows[:, None], columns
    # In these units, one distance weighs colour against position.
    planes = np.ascontiguousarray(np.moveaxis(lab, 2, 0) * (step / compactness), dtype=np.float32)
    labels = _nearest_centres(planes, centres, step)
    for _ in range(iterations - 1):
        _move_centres(planes, labels, centres.reshape(-1, 5))
        labels = _nearest_centres(planes, centres, step)
    mean_size = labels.size / len(rows) / len(columns)
    return _connected(labels, int(SMALLEST * mean_size), int(LARGEST * mean_size)).astype(np.uint16)


@kernel(fastmath=True)
def _nearest_centres(planes: np.ndarray, centres: np.ndarray, step: int) -> np.ndarray:
    (_, rows, columns), (grid_rows, grid_columns, _) = planes.shape, centres.shape
    # Each centre is repeated for the columns of its cell, with a cell to spare on both sides.
    spread = np.empty((grid_rows, 5, columns + 2 * step), dtype=np.float32)
    home = np.minimum(np.maximum(np.arange(-step, columns + step) // step, 0), grid_columns - 1)
    for grid_row in range(grid_rows):
        for axis in range(5):
            for column in range(len(home)):
                spread[grid_row, axis, column] = centres[grid_row, home[column], axis]
    labels, numbers = np.zeros((rows, columns), dtype=np.int32), home.astype(np.int32)
    least, x = np.empty(columns, dtype=np.float32), np.arange(columns).astype(np.float32)
    for row in range(rows):
        least[:], middle = np.inf, min(row // step, grid_rows - 1)
        for grid_row in range(max(middle - 1, 0), min(middle + 2, grid_rows)):
            for start in range(0, 3 * step, step):
                first = grid_row * grid_columns
                _compare(planes, row, x, spread[grid_row], start, numbers, first, least, labels)
    return labels


@kernel(fastmath=True)
def _compare(
    planes: np.ndarray,
    row: int,
    x: np.ndarray,
    centres: np.ndarray,
    start: int,
    numbers: np.ndarray,
    first: int,
    least: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Offer each pixel of a row one centre. Plain slices and no branch let it be vectorised."""
    lightness, a, b, chosen = planes[0, row], planes[1, row], planes[2, row], labels[row]
    c_l, c_a, c_b = centres[0, start:], centres[1, start:], centres[2, start:]
    c_y, c_x, offered, y = centres[3, start:], centres[4, start:], numbers[start:], np.float32(row)
    for n in range(len(x)):
        d_l, d_a, d_b = lightness[n] - c_l[n], a[n] - c_a[n], b[n] - c_b[n]
        d_y, d_x = y - c_y[n], x[n] - c_x[n]
        distance = d_l * d_l + d_a * d_a + d_b * d_b + d_y * d_y + d_x * d_x
        number, is_nearer = np.int32(first) + offered[n], distance < least[n]
        chosen[n] = number if is_nearer else chosen[n]
        least[n] = distance if is_nearer else least[n]


@kernel()
def _move_centres(planes: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> None:
    sums = np.zeros((len(centres), 6), dtype=np.float32)
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            cell = np.uint32(labels[row, column])
            for axis in range(3):
                sums[cell, axis] += planes[axis, row, column]
            sums[cell, 3] += np.float32(row)
            sums[cell, 4] += np.float32(column)
            sums[cell, 5] += np.float32(1)
    for number in range(len(centres)):
        for axis in range(5):
            centres[number, axis] = sums[number, axis] / sums[number, 5] if sums[number, 5] else FAR


@kernel()
def _connected(labels: np.ndarray, smallest: int, largest: int) -> np.ndarray:
    """Number each connected piece. One that is too small joins a neighbour."""
    width = labels.shape[1] + 2
    padded = np.full((labels.shape[0] + 2, width), -1, dtype=np.int32)
    padded[1:-1, 1:-1] = labels
    old, new = padded.ravel(), np.full(padded.size, -1, dtype=np.int32)
    piece, count = np.empty(largest + 4, dtype=np.int32), 0
    for start in range(len(old)):
        if old[start] < 0 or new[start] >= 0:
            continue
        piece[0], new[start], size, visited, beside = start, count, 1, 0, -1
        while visited < size < largest:
            for offset in (1, -1, width, -width):
                other = np.uint32(piece[visited] + offset)
                if new[other] < 0 and old[other] == old[start]:
                    piece[size], new[other], size = other, count, size + 1
                elif 0 <= new[other] != count:
                    beside = new[other]
            visited += 1
        if size < smallest and beside >= 0:
            for member in range(size):
                new[piece[member]] = beside
        else:
            count += 1
    return new.reshape(-1, width)[1:-1, 1:-1].copy()
