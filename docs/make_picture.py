"""Make the README's picture from real results: python docs/make_picture.py"""

import tempfile
from importlib.resources import files
from pathlib import Path

from PIL import Image

from hca_flows import run

PHOTOS = "astronaut", "camera", "coffee", "motorcycle_left"
HEIGHT, GAP, GROUND = 190, 6, "#cfe3f7"

with tempfile.TemporaryDirectory() as out:
    photos = [files("skimage") / "data" / f"{name}.png" for name in PHOTOS]
    run(photos, out, method="hca-sam", quality="best", export=["cutout"], store=f"{out}/.hca")
    columns = []
    for name, photo in zip(PHOTOS, photos, strict=True):
        pictures = [
            Image.open(path) for path in (photo, f"{out}/{name}.png", f"{out}/cutouts/{name}.png")
        ]
        size = round(HEIGHT * pictures[0].width / pictures[0].height), HEIGHT
        columns.append([picture.convert("RGBA").resize(size) for picture in pictures])

width = sum(column[0].width + GAP for column in columns) - GAP
sheet, left = Image.new("RGBA", (width, 3 * HEIGHT + 2 * GAP), "white"), 0
for column in columns:
    for row, picture in enumerate(column):
        sheet.alpha_composite(Image.new("RGBA", picture.size, GROUND), (left, row * (HEIGHT + GAP)))
        sheet.alpha_composite(picture, (left, row * (HEIGHT + GAP)))
    left += column[0].width + GAP
sheet.convert("RGB").save(Path(__file__).with_name("results.jpg"), quality=88)
