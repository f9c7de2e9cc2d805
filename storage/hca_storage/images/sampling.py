"""A look at a few files, where reading them all would cost too much."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hca_storage.errors import BadFileError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import File, read_bytes
from hca_storage.images.opening import open_header

SIZES_SAMPLED = 3


def contents(urls: Sequence[str], limit: int | None = None) -> Iterator[bytes]:
    """Each file's bytes, up to ``limit``; none for one that cannot be read, or has no URL."""

    def read(url: str) -> bytes:
        try:
            return read_bytes(url, limit) if url else b""
        except OSError:
            return b""

    return each_at(next(filter(None, urls), ""), read, urls)


def typical_megapixels(files: Sequence[File | None]) -> float:
    areas, sample = [], files[:: math.ceil(len(files) / SIZES_SAMPLED)]
    for content in contents([file.url for file in sample if file]):
        with suppress(BadFileError):
            image = open_header(content)
            areas.append(image.width * image.height / 1e6)
    return sum(areas) / max(len(areas), 1)
