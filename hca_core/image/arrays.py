"""Users' arrays as 8-bit pixels. Where their meaning is in doubt they are refused."""

from typing import Any

import numpy as np

ROUNDING = 1e-4  # resampling leaves floats a hair outside [0, 1]


def as_pixels(image: Any) -> np.ndarray:
    """An array or a tensor as RGB, or as RGBA if it has alpha."""
    if hasattr(image, "detach"):
        image = _from_tensor(image)
    if not isinstance(image, np.ndarray):
        raise TypeError(
            f"expected an array, a tensor or a PIL image, not {type(image).__name__}; "
            "hca_storage.read_image makes one from a path"
        )
    _check_axes(image.shape)
    pixels = np.atleast_3d(_to_8_bits(image))
    channels = {1: [0, 0, 0], 2: [0, 0, 0, 1]}.get(pixels.shape[2], slice(None))
    return np.require(pixels[..., channels], requirements=["C", "W"])


def _from_tensor(tensor: Any) -> np.ndarray:
    """torch puts the channels first."""
    tensor = tensor.detach().cpu()
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    return np.moveaxis(array, 0, -1) if array.ndim == 3 and len(array) <= 4 else array


def _check_axes(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(f"shape {shape} is not one image of (rows, columns[, channels])")
    if len(shape) == 3 and shape[2] > 4:
        hint = "; move the channels last with np.moveaxis(image, 0, -1)" if shape[0] <= 4 else ""
        raise ValueError(f"shape {shape} does not end in 1 to 4 channels{hint}")


def _to_8_bits(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind == "u" and image.dtype.itemsize == 2:
        if image.max() < 4096 and (image % 257).any():
            raise ValueError(
                f"a uint16 image with no value above {image.max()} may hold 8-bit, 10-bit or "
                "12-bit data; convert it"
            )
        return (image >> 8).astype(np.uint8)
    if image.dtype.kind not in "fb":
        raise ValueError(f"the range of {image.dtype} is ambiguous; use uint8, uint16 or float")
    low, high = float(image.min()), float(image.max())
    if not (low >= -ROUNDING and high <= 1 + ROUNDING):
        hint = "; give it before it is normalised" if low < 0 else ""
        raise ValueError(f"a float image's range must be [0, 1], not {low:g} to {high:g}{hint}")
    return np.rint(image * np.float32(255)).astype(np.uint8)
