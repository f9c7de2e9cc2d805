"""Arrays as picture files."""

import io

import numpy as np
from PIL import Image

OPTIONS: dict[str, dict[str, int]] = {
    "PNG": {"compress_level": 3},
    "JPEG": {"quality": 92},
}


def encode_picture(array: np.ndarray, name: str) -> bytes:
    """In the format that the name's extension stands for."""
    kind = "PNG" if name.endswith(".png") else "JPEG"
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, kind, **OPTIONS[kind])
    return buffer.getvalue()
