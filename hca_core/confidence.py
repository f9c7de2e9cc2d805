"""How far a map can be trusted, without a mask."""

import numpy as np

from hca_core.resizing import resize
from hca_core.stage import stage


@stage("confidence", cost_ms=1)
def agreement(maps: list[np.ndarray]) -> np.ndarray:
    """The soft IoU of the prior and each scale: high where all are sure of the same pixels."""
    shape = max(maps, key=np.size).shape
    stack = np.stack([resize(grey, shape) for grey in maps])
    return np.array(stack.min(axis=0).sum() / max(stack.max(axis=0).sum(), 1))
