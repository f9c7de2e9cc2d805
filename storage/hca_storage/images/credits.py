"""What an export keeps of a photo's metadata: its print size and rights, never its location."""

import re
import warnings
from contextlib import suppress
from html import unescape
from typing import NamedTuple

from PIL import ExifTags, Image, IptcImagePlugin

from hca_storage.images.opening import open_header, orientation_of

# Each PNG keyword, with its EXIF tag, its XMP property and its IPTC record.
FIELDS = {
    "Copyright": (ExifTags.Base.Copyright, b"rights", (2, 116)),
    "Author": (ExifTags.Base.Artist, b"creator", (2, 80)),
}
LONGEST_TEXT = 4000


class Credits(NamedTuple):
    dpi: tuple[float, float] | None = None
    texts: tuple[tuple[str, str], ...] = ()

    def exif(self) -> Image.Exif:
        exif = Image.Exif()
        for name, text in self.texts:
            exif[FIELDS[name][0]] = text.encode()
        return exif


def read_credits(content: bytes) -> Credits:
    """Broken metadata is no reason to fail a photo."""
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        image = open_header(content)
        exif = image.getexif()
        texts = ((name, _text(image, exif, name)) for name in FIELDS)
        return Credits(_dpi(image, exif), tuple(pair for pair in texts if pair[1]))
    return Credits()


def _dpi(image: Image.Image, exif: Image.Exif) -> tuple[float, float] | None:
    tags = ExifTags.Base
    per_inch = 2.54 if exif.get(tags.ResolutionUnit) == 3 else 1
    in_exif = [per_inch * exif.get(tag, 0) for tag in (tags.XResolution, tags.YResolution)]
    across, down = map(float, image.info.get("dpi") or in_exif)
    if not 1 < min(across, down) <= max(across, down) < 65535:
        return None
    return (down, across) if orientation_of(image) > 4 else (across, down)


def _text(image: Image.Image, exif: Image.Exif, name: str) -> str:
    tag, xmp_property, iptc_record = FIELDS[name]
    if text := image.info.get(name):
        return str(text)[:LONGEST_TEXT]
    raw = exif.get(tag, "").strip("\0 ").encode("latin-1")  # Pillow's reading of its bytes
    if not raw:
        pattern = rb"<dc:%s>\s*<rdf:\w+>\s*<rdf:li[^>]*>([^<]*)" % xmp_property
        if found := re.search(pattern, image.info.get("xmp") or b""):
            return unescape(found[1].decode(errors="replace"))[:LONGEST_TEXT]
        listed = (IptcImagePlugin.getiptcinfo(image) or {}).get(iptc_record, b"")  # type: ignore[arg-type]
        raw = b", ".join(listed) if isinstance(listed, list) else listed
    try:
        return raw.decode()[:LONGEST_TEXT]
    except UnicodeDecodeError:
        return raw.decode("latin-1")[:LONGEST_TEXT]
