"""One photo, for programs that work without a store."""

import numpy as np
from PIL import Image, ImageOps

from hca_storage.errors import BadFileError
from hca_storage.folders import Location, read_bytes, to_url
from hca_storage.photos import decode_photo, to_rgb
from hca_storage.redaction import redact


def read_image(source: Location | Image.Image) -> np.ndarray:
    """A path, URL or PIL image as an upright (rows, columns, 3) uint8 sRGB array.

    Raises ``BadFileError``, which names the file and the cause, if it cannot be decoded.
    """
    if isinstance(source, Image.Image):
        return to_rgb(ImageOps.exif_transpose(source))
    try:
        return decode_photo(read_bytes(to_url(source)))
    except BadFileError as error:
        raise BadFileError(redact(f"{source}: {error}")) from None
