"""EXIF orientations."""

import numpy as np


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored pixels as that EXIF orientation says.

    >>> upright(np.array([[1, 2, 3], [4, 5, 6]]), 6).tolist()
    [[4, 1], [5, 2], [6, 3]]
    """
    turns = {3: 2, 4: 2, 5: 1, 6: -1, 7: -1, 8: 1}.get(orientation, 0)
    return np.rot90(np.fliplr(array) if orientation in (2, 4, 5, 7) else array, turns)
