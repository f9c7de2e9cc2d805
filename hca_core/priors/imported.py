"""Other methods' maps as inputs."""

import numpy as np

from hca_core.basics.scaling import min_max, to_grey
from hca_core.image.proportions import check_map
from hca_core.image.working_copy import inside_frame
from hca_core.resizing import MAX_ASPECT, resize
from hca_core.stage import Arrays, stage


@stage("imported", stored=False, cost_ms=1)
def cropped_map(imported: np.ndarray, working: Arrays) -> np.ndarray:
    """The map over the working copy, stretched to the full range."""
    rows, columns = working["pixels"].shape[:2] / (1 - working["margins"].reshape(2, 2).sum(axis=1))
    if max(columns / rows, rows / columns) < 0.99 * MAX_ASPECT:  # or the working copy is squashed
        check_map(imported.shape, (round(rows), round(columns)), "imported")
    small = resize(inside_frame(imported, working["margins"]), working["pixels"].shape)
    return to_grey(min_max(small.astype(np.float32)))
