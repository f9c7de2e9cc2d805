"""What pictures keep of the photo's own alpha and metadata."""

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from hca_core import saliency
from hca_flows import fuse, refine, run
from hca_storage import read_image
from support import load, save, scene

ROWS, COLUMNS = np.indices((96, 96))
RADIUS = np.hypot(ROWS - 48, COLUMNS - 48)
RING = (RADIUS < 30) & (RADIUS > 6)


@pytest.mark.parametrize("method", ["hca-self", "sf"])
def test_what_was_transparent_is_never_salient_or_visible(method):
    alpha = np.where(RING, np.where(RADIUS > 28, 150, 255), 0).astype(np.uint8)
    colours = {"red": (220, 30, 30), "white": (255, 255, 255), "black": (0, 0, 0)}
    for name, colour in colours.items():
        hidden = scene(0, RING.shape)[0]
        save(
            f"in/{name}.png",
            np.dstack([np.where(RING[..., None], colour, hidden), alpha]).astype(np.uint8),
        )
    run("in", "out", method=method, export=["cutout"])
    for name, colour in colours.items():
        grey, cutout = load(f"out/{name}.png"), load(f"out/cutouts/{name}.png")
        assert not grey[~RING].any()
        assert (cutout[..., 3] <= alpha).all()
        assert (cutout[RING, 3] > 128).mean() > 0.8
        assert (cutout[cutout[..., 3] > 0, :3] == colour).all()
        in_memory = saliency(read_image(f"in/{name}.png", alpha=True), method) * 255
        assert np.abs(in_memory - grey).mean() < 0.5


def test_a_refined_map_keeps_out_of_holes_too():
    save("in/a.png", np.dstack([scene(0, RING.shape)[0], RING * np.uint8(255)]))
    save("maps/a.png", RADIUS < 30)
    refine("in", "maps", "out")
    assert not load("out/a.png")[~RING].any()


def test_a_turned_map_is_not_stretched_over_a_photo_or_other_maps():
    photo, mask = scene(0)
    for name, array in ("in", photo), ("turned", mask.T), ("upright", mask):
        save(f"{name}/a.png", array)
    for summary in refine("in", "turned", "a", method="bsca"), fuse(["upright", "turned"], "b"):
        assert "has other proportions" in summary.failed[0]["reason"]


def test_exports_keep_the_print_size_and_rights_and_drop_the_location():
    rights, tags = "© Müller & Söhne", ExifTags.Base
    exif = Image.Exif()
    exif[tags.Copyright], exif[tags.Orientation] = rights.encode(), 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (51, 30, 0)
    save("in/exif.jpg", scene(0)[0], exif=exif, dpi=(150, 300))
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Copyright", rights)
    save("in/text.png", scene(1)[0], pnginfo=notes, dpi=(300, 150))
    xmp = (
        f"<dc:rights><rdf:Alt><rdf:li>{rights.replace('&', '&amp;')}</rdf:li></rdf:Alt></dc:rights>"
    )
    save("in/xmp.jpg", scene(2)[0], xmp=f"{xmp}<exif:GPSLatitude/>".encode(), dpi=(300, 150))
    run("in", "out", method="plugins:Contrast", export=["cutout", "crop"])
    for name in "exif", "text", "xmp":
        for path in f"out/cutouts/{name}.png", f"out/crops/{name}.jpg":
            with Image.open(path) as image:
                assert image.info["dpi"] == pytest.approx((300, 150), abs=0.1)
                assert dict(image.getexif()) == {tags.Copyright: rights.encode().decode("latin-1")}
                assert "xmp" not in image.info
