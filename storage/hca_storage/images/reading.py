"""One photo, for programs that work without a store."""

import numpy as np
from PIL import Image, ImageOps

from hca_storage.errors import BadFileError
from hca_storage.files.access import read_bytes
from hca_storage.files.locations import Location, to_url
from hca_storage.files.redaction import redact
from hca_storage.images.deep import from_pillow
from hca_storage.images.photos import decode_photo, to_srgb


def read_image(source: Location | Image.Image, *, alpha: bool = False) -> np.ndarray:
    """A path, URL or PIL image as an upright (rows, columns, 3) uint8 sRGB array.

    Transparent pixels are shown on white. With ``alpha``, a photo that has any comes as RGBA.
    Raises ``BadFileError``, which names the file and the cause, if it cannot be decoded.
    """
    if isinstance(source, Image.Image):
        pixels = to_srgb(from_pillow(ImageOps.exif_transpose(source)))
    else:
        try:
            pixels = decode_photo(read_bytes(to_url(source)))
        except BadFileError as error:
            raise BadFileError(redact(f"{source}: {error}")) from None
    if alpha or pixels.shape[2] == 3:
        return pixels
    layer = Image.fromarray(pixels)
    return np.array(Image.composite(layer, Image.new("RGB", layer.size, "white"), layer))
