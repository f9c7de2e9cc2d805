"""Picture frames, which would otherwise pass for the background."""

import cv2
import numpy as np

WIDEST_FRAME = 33 / 400  # of the longer side: the authors' 33 pixels, on their 400-pixel photos
STRAIGHT = 0.7  # the share of a row or column that must lie on an edge


def frame_widths(image: np.ndarray) -> tuple[int, int, int, int]:
    """Pixels to crop at the top, bottom, left and right; zeros unless two sides have a frame."""
    edges = cv2.Canny(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), 40, 100) > 0
    rows, columns = edges.mean(axis=1), edges.mean(axis=0)
    reach = min(round(WIDEST_FRAME * max(edges.shape)), min(edges.shape) // 4)
    top, bottom, left, right = (
        _innermost_line(profile[:reach]) for profile in (rows, rows[::-1], columns, columns[::-1])
    )
    if np.count_nonzero([top, bottom, left, right]) < 2:
        return 0, 0, 0, 0
    return top, bottom, left, right


def _innermost_line(edge_share: np.ndarray) -> int:
    lines = np.flatnonzero(edge_share > STRAIGHT)
    return int(lines[-1]) + 2 if len(lines) else 0
