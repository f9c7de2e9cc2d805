"""Several images in one call of a torch function, without their affecting each other."""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hca_core.basics.hardware import resolve_device
from hca_core.stage import Arrays

if TYPE_CHECKING:
    import torch

Tensors = dict[str, "torch.Tensor"]

# A GPU would spend most of its time waiting for one image's kernels to be launched. On a CPU a
# stack gains nothing, and outgrows the cache.
STACK_SIZES = {"cpu": 1, "cuda": 8, "mps": 8}
STACKS_PER_CALL = 8  # enough images for most to find others of their shape


def images_per_call(device: str) -> int:
    """How many images a ``batched`` stage is worth giving at once."""
    size = STACK_SIZES[resolve_device(device).partition(":")[0]]
    return size * STACKS_PER_CALL if size > 1 else 1


def in_stacks(function: Callable[..., Tensors], images: list[Arrays], device: str) -> list[Arrays]:
    """Call ``function(**tensors)``, whose first axis is the image, as is that of its results.

    Only images of one shape share a stack. A short stack is filled up, since kernels are chosen
    by shape and round differently: an image's result must not depend on how many came with it.
    Only where a GPU runs out of memory are stacks made smaller.
    """
    import torch

    place = torch.device(resolve_device(device))
    size = STACK_SIZES[place.type]
    by_shape = defaultdict(list)
    for number, arrays in enumerate(images):
        by_shape[tuple(array.shape for array in arrays.values())].append(number)
    results: dict[int, Arrays] = {}
    for waiting in by_shape.values():
        while waiting:
            stack = [images[number] for number in np.resize(waiting[:size], size)]
            try:
                results |= zip(waiting[:size], _call(function, stack, place), strict=False)
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                size //= 2
            else:
                del waiting[:size]
    return [results[number] for number in range(len(images))]


def _call(
    function: Callable[..., Tensors], stack: list[Arrays], place: "torch.device"
) -> list[Arrays]:
    import torch

    with torch.inference_mode():
        tensors = {
            name: torch.from_numpy(np.stack([each[name] for each in stack])).to(place)
            for name in stack[0]
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in function(**tensors).items()}
    return [{name: array[row] for name, array in arrays.items()} for row in range(len(stack))]
