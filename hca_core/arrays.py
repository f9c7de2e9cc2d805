"""Users' arrays as 8-bit RGB. Where their meaning is in doubt they are refused, not guessed at."""

import numpy as np

ROUNDING = 1e-4  # resampling leaves floats a hair outside [0, 1]


def as_rgb(image: np.ndarray) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        raise TypeError(
            f"expected a numpy array, not {type(image).__name__}; "
            "hca_storage.read_image makes one from a path or a PIL image"
        )
    _check_axes(image.shape)
    pixels = np.atleast_3d(_to_8_bits(image))
    if pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1:].astype(np.uint16)
        pixels = (255 - ((255 - pixels[..., :-1]) * alpha + 127) // 255).astype(np.uint8)
    return np.require(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), requirements=["C", "W"])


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
        if 0 < image.max() <= 255:
            raise ValueError("a uint16 image with no value above 255 may be 8-bit; convert it")
        return (image >> 8).astype(np.uint8)
    if image.dtype.kind not in "fb":
        raise ValueError(f"the range of {image.dtype} is ambiguous; use uint8, uint16 or float")
    low, high = float(image.min()), float(image.max())
    if not (low >= -ROUNDING and high <= 1 + ROUNDING):
        raise ValueError(f"a float image's range must be [0, 1], not {low:g} to {high:g}")
    return np.rint(image * np.float32(255)).astype(np.uint8)
