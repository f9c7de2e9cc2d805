import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from hca_storage import BadFileError, read_image
from hca_storage.masks import decode_map, decode_mask
from hca_storage.photos import decode_photo
from support import scene

PHOTO, MASK = scene(0)
LOSSLESS = {"PNG": {}, "BMP": {}, "TIFF": {}, "WEBP": {"lossless": True}}
LOSSY = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "AVIF": {"quality": 100, "subsampling": "4:4:4"},
    "HEIF": {"quality": -1, "chroma": 444},
}
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, kind, **{**LOSSLESS, **LOSSY}[kind] | options)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", *LOSSY])
@pytest.mark.parametrize("orientation", STORED)
def test_orientations(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = encoded(np.ascontiguousarray(STORED[orientation](PHOTO)), kind, exif=exif.tobytes())
    for upright in decode_photo(content), read_image(Image.open(io.BytesIO(content))):
        assert np.abs(upright.astype(int) - PHOTO).max() <= (0 if kind in LOSSLESS else 5)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 40))
def test_each_form_equals_its_clean_twin(seed, rows, columns):
    photo = np.random.default_rng(seed).integers(0, 256, (rows, columns, 3), dtype=np.uint8)
    image, grey = Image.fromarray(photo), photo[..., 0]
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content in (
        *(encoded(image, kind) for kind in LOSSLESS),
        encoded(image.convert("RGBA")),
        encoded(image.convert("CMYK"), "TIFF"),
        encoded(image, icc_profile=srgb),
        encoded(image, icc_profile=b"not a profile"),
    ):
        assert (decode_photo(content) == photo).all()
    for content in (
        encoded(grey),
        encoded(grey.astype(np.uint16) * 257),
        encoded(grey.astype(np.uint16) * 257, "TIFF"),
        encoded(grey / np.float32(255), "TIFF"),
        encoded(Image.fromarray(grey).convert("LA")),
        encoded(Image.fromarray(grey).convert("P")),
    ):
        assert (decode_photo(content) == grey[..., None]).all()


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    decoded = decode_photo(encoded(PHOTO[..., ::-1].copy(), icc_profile=swapped))
    assert np.abs(decoded.astype(int) - PHOTO).max() <= 1


def test_what_hides_under_transparency_does_not_matter():
    decoded = decode_photo(encoded(np.dstack([PHOTO, MASK * np.uint8(255)])))
    assert (decoded == np.where(MASK[..., None], PHOTO, 255)).all()


def png_claiming(width, height):
    content = encoded(PHOTO)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"<html>404</html>", "not an image"),
        (encoded(PHOTO, "JPEG")[:3000], "truncated JPEG"),
        (encoded(PHOTO)[:3000], "truncated PNG"),
        (png_claiming(20_000, 20_000), "limit of 250 megapixels"),
        (png_claiming(90_000, 90_000), "limit of 250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_their_cause(tmp_path, content, reason):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(BadFileError, match=f"bad.jpg: .*{reason}"):
        read_image(tmp_path / "bad.jpg")


def palette(colours):
    image = Image.fromarray(MASK.astype(np.uint8)).convert("P")
    image.putpalette(colours)
    return image


MASK_FORMS = {
    "0/255": encoded(MASK * np.uint8(255)),
    "0/1": encoded(MASK.astype(np.uint8)),
    "1-bit": encoded(MASK),
    "dark red palette": encoded(palette([0, 0, 0, 128, 0, 0])),
    "inverted palette order": encoded(Image.fromarray(MASK * np.uint8(255)).quantize(2)),
    "RGB": encoded(np.dstack([MASK * np.uint8(255)] * 3)),
    "alpha": encoded(np.dstack([PHOTO * 0, MASK * np.uint8(255)])),
    "16-bit": encoded(MASK * np.uint16(65535)),
    "16-bit 0/255": encoded(MASK * np.uint16(255)),
    "16-bit 0/1": encoded(MASK.astype(np.uint16)),
    "JPEG": encoded(MASK * np.uint8(255), "JPEG", quality=60),
    "graded": encoded(np.where(MASK, 129, 128).astype(np.uint8)),
}


@pytest.mark.parametrize("form", MASK_FORMS)
def test_masks_have_the_same_foreground(form):
    assert (decode_mask(MASK_FORMS[form]) == MASK).all()


def test_maps():
    grey = PHOTO[..., 0]
    for twin in grey, grey.astype(np.uint16) * 257, np.dstack([grey] * 3):
        assert (decode_map(encoded(twin)) == grey).all()
    with pytest.raises(BadFileError, match="colour"):
        decode_map(encoded(PHOTO))
