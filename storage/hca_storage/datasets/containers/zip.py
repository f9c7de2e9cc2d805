"""Zip files."""

import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from hca_storage.datasets.containers.archive import Archive
from hca_storage.datasets.containers.base import Member
from hca_storage.files.locations import Place

ZIP = "zip"
CHUNK_BYTES = 4096


class Zip(Archive):
    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.stream)

    def members(self) -> Iterator[Member]:
        try:
            entries = self._archive.infolist()
        except Exception as error:
            self.damage.append(self.blame(error))
            return
        for number, entry in enumerate(entries):
            if not entry.is_dir():
                place = Place(ZIP, self.file.address, number, entry.file_size)
                path = entry.filename.replace("\\", "/")  # as some Windows programs write it
                yield from self.member(path, place, partial(self._read, place))

    def read(self, places: Sequence[Place]) -> Iterator[bytes | OSError]:
        return (self.attempt(self._read, place) for place in places)

    def _read(self, place: Place) -> bytes:
        # In small pieces, so that a member which lies about its size is not inflated past it.
        with self._archive.open(self._archive.infolist()[place.start]) as member:
            return b"".join(iter(partial(member.read, CHUNK_BYTES), b""))
