"""Picture frames, which would otherwise pass for the background."""

import cv2
import numpy as np

WIDEST_FRAME = 33 / 400  # of the longer side: the authors' 33 pixels, on their 400-pixel photos
STEP = 15  # grey levels
STRAIGHT = 0.7  # the share of a row or column that must lie on an edge


def frame_widths(image: np.ndarray) -> tuple[int, int, int, int]:
    """Pixels to crop at the top, bottom, left and right; zeros unless two sides have a frame."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.int16)
    rows, columns = _edge_shares(grey), _edge_shares(grey.T)
    reach = min(round(WIDEST_FRAME * max(grey.shape)), min(grey.shape) // 4)
    top, bottom, left, right = (
        _innermost_line(profile[:reach]) for profile in (rows, rows[::-1], columns, columns[::-1])
    )
    if np.count_nonzero([top, bottom, left, right]) < 2:
        return 0, 0, 0, 0
    return top, bottom, left, right


def _edge_shares(grey: np.ndarray) -> np.ndarray:
    """Between each row and the next, the share of columns that step the same way."""
    steps = np.diff(grey, axis=0)
    return np.maximum((steps > STEP).mean(axis=1), (steps < -STEP).mean(axis=1))


def _innermost_line(edge_share: np.ndarray) -> int:
    lines = np.flatnonzero(edge_share > STRAIGHT)
    return int(lines[-1]) + 2 if len(lines) else 0
