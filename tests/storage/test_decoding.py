import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, PngImagePlugin

from containers import as_npy
from hca_storage import BadFileError, read_image
from hca_storage.images.masks import decode_map
from hca_storage.images.opening import open_header
from hca_storage.images.photos import decode_photo
from support import STORED, scene

PHOTO, MASK = scene(0)
LOSSLESS = {"PNG": {}, "BMP": {}, "TIFF": {}, "WEBP": {"lossless": True}}
LOSSY = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "AVIF": {"quality": 100, "subsampling": "4:4:4"},
    "HEIF": {"quality": -1, "chroma": 444},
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
    Path("a.png").write_bytes(encoded(np.dstack([PHOTO, MASK * np.uint8(255)])))
    assert (read_image("a.png") == np.where(MASK[..., None], PHOTO, 255)).all()
    assert (read_image("a.png", alpha=True)[..., 3] == MASK * 255).all()


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_files_equal_their_8_bit_twins(bits):
    deep, white = PHOTO.astype(np.uint16) << (bits - 8), 2**bits - 1
    opaque = np.full(MASK.shape, 65535, np.uint16)
    for content in (
        tiff(deep),
        tiff(deep, byteorder=">", compression="lzw", tile=(32, 32)),
        tiff(np.moveaxis(deep, 2, 0), photometric="rgb", planarconfig="separate"),
        tiff(np.dstack([deep, opaque]), photometric="rgb", extrasamples=["unassalpha"]),
        tiff(PHOTO / np.float32(255), photometric="rgb"),
        imagecodecs.png_encode(deep),
    ):
        assert (decode_photo(content) == PHOTO).all()
    brightest = PHOTO.max(axis=2)
    brightest[0, 0] = 0  # so that the inverted samples reach the top of their range too
    grey = brightest.astype(np.uint16) << (bits - 8)
    for content in tiff(grey), encoded(grey), tiff(white - grey, photometric="miniswhite"):
        assert (decode_photo(content) == brightest[..., None]).all()


@pytest.mark.parametrize("orientation", STORED)
def test_deep_files_are_turned_upright(orientation):
    stored = np.ascontiguousarray(STORED[orientation](PHOTO)) * np.uint16(257)
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert (decode_photo(tiff(stored, extratags=[(0x0112, "H", 1, orientation)])) == PHOTO).all()
    assert (decode_photo(encoded(stored[..., 0], exif=exif)) == PHOTO[..., :1]).all()


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
@pytest.mark.parametrize(
    ("primaries", "curve", "stored", "shown"),
    [
        (1, 13, (200, 60, 60), (200, 60, 60)),
        (12, 13, (200, 60, 60), (217, 42, 52)),  # Display P3
        (12, 13, (234, 51, 35), (255, 0, 0)),  # sRGB's red in it, by CSS Color 4
        (9, 16, (148, 148, 148), (252, 252, 252)),  # paper white, 58% in PQ (BT.2408)
        (9, 16, (97, 97, 97), (101, 101, 101)),  # its grey card, 26 of 203 nits
        (9, 18, (191, 191, 191), (252, 252, 252)),  # paper white, 75% in HLG
    ],
)
def test_colour_tags_are_applied(kind, primaries, curve, stored, shown):
    flat = np.full((16, 16, 3), stored, np.uint8)
    if kind == "AVIF":
        content = imagecodecs.avif_encode(flat, 100, primaries=primaries, transfer=curve)
    else:
        content = encoded(flat, kind, color_primaries=primaries, transfer_characteristics=curve)
    assert decode_photo(content)[8, 8] == pytest.approx(shown, abs=4)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_without_its_end_marker_is_whole(progressive):
    content = encoded(PHOTO, "JPEG", progressive=progressive)
    for cut in 1, 2:
        assert (decode_photo(content[:-cut]) == decode_photo(content)).all()


def test_long_xmp_is_no_fault():
    notes = PngImagePlugin.PngInfo()
    notes.add_itxt("XML:com.adobe.xmp", "edit " * 1_000_000, zip=True)
    assert (decode_photo(encoded(PHOTO, pnginfo=notes)) == PHOTO).all()


def test_pillows_limits_are_left_as_they_were():
    Path("a.png").write_bytes(encoded(PHOTO))
    program = (
        "from PIL import Image, PngImagePlugin as Png\n"
        "limits = lambda: (Image.MAX_IMAGE_PIXELS, Png.MAX_TEXT_CHUNK, Png.MAX_TEXT_MEMORY)\n"
        "before = limits()\n"
        "from hca_storage import read_image\n"
        "read_image('a.png')\n"
        "assert limits() == before"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert open_header(png_claiming(15_000, 15_000)).size == (15_000, 15_000)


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
        (encoded(PHOTO, "JPEG")[:-5], "truncated JPEG"),
        (encoded(PHOTO, "JPEG", progressive=True)[:-5], "truncated JPEG"),
        (encoded(PHOTO)[:3000], "truncated PNG"),
        (tiff(PHOTO * np.uint16(257))[:3000], "(truncated|damaged) TIFF"),
        (encoded(PHOTO, "HEIF", transfer_characteristics=17, color_primaries=1), "transfer curve"),
        (png_claiming(20_000, 20_000), "limit of 250 megapixels"),
        (png_claiming(90_000, 90_000), "limit of 250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_their_cause(tmp_path, content, reason):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(BadFileError, match=f"bad.jpg: .*{reason}"):
        read_image(tmp_path / "bad.jpg")


def test_maps():
    grey = PHOTO[..., 0]
    for twin in grey, grey.astype(np.uint16) * 257, np.dstack([grey] * 3):
        assert (decode_map(encoded(twin)) == grey).all()
    grey = np.where(MASK, 255, grey).astype(np.uint8)
    shares = grey / 255
    for content in (
        *map(as_npy, [grey, shares, shares[None, None].astype(np.float16), shares[..., None]]),
        *map(as_npy, [grey.astype(np.int64), grey.astype(np.float32), shares * 1.0000002 - 1e-7]),
        tiff(shares * 1.0000002),
        encoded((shares * 1.0000002).astype(np.float32), "TIFF"),
        encoded(grey.astype(np.uint16) << 4),
    ):
        assert (decode_map(content) == grey).all()
    assert (decode_map(as_npy(MASK)) == MASK * 255).all()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (encoded(PHOTO), "colour"),
        (as_npy(MASK * 14.0 - 7), "logits"),
        (as_npy(np.where(MASK, np.nan, 0)), "nan"),
        (as_npy(PHOTO), "not one grey picture"),
        (as_npy(np.array([{}])), "damaged .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_map_is_refused(content, reason):
    with pytest.raises(BadFileError, match=reason):
        decode_map(content)
