"""A look at a few files, where reading them all would cost too much."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hca_storage.datasets.containers.reading import read_files
from hca_storage.errors import BadFileError
from hca_storage.files.locations import File
from hca_storage.images.opening import open_header

FILES_AT_ONCE = 32


def contents(files: Sequence[File | None], limit: int | None = None) -> Iterator[bytes]:
    """Each file's bytes, up to ``limit``; none for one that is missing or cannot be read."""
    for start in range(0, len(files), FILES_AT_ONCE):
        some = files[start : start + FILES_AT_ONCE]
        found = read_files(list(filter(None, some)), limit)
        for file in some:
            yield content if file and isinstance(content := next(found), bytes) else b""


def mean_megapixels(files: Sequence[File | None]) -> float:
    areas = []
    for content in contents(files):
        with suppress(BadFileError):
            image = open_header(content)
            areas.append(image.width * image.height / 1e6)
    return sum(areas) / max(len(areas), 1)
