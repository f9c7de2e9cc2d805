"""Tar files, plain or compressed, as WebDataset's shards are."""

import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from hca_storage.datasets.containers.archive import Archive
from hca_storage.datasets.containers.base import Member
from hca_storage.files.access import read_bytes
from hca_storage.files.concurrency import each_at
from hca_storage.files.locations import Place

PLAIN, COMPRESSED = "tar", "compressed tar"
LONGEST_GAP = 1 << 20  # between members that are still fetched in one request
LONGEST_HEADER = 1 << 20  # of a long name, which tarfile would inflate whatever its size


class _Header(tarfile.TarInfo):
    """Notes what ``ignore_zeros`` passes over in silence."""

    __slots__ = ()

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                archive.has_ended = True
            elif isinstance(error, tarfile.InvalidHeaderError):  # type: ignore[attr-defined]
                archive.bad_header = archive.bad_header or f"damaged at byte {archive.offset:,}"
            raise
        archive.has_ended = False
        return header

    def _proc_member(self, archive: Any) -> Any:
        if self.type in b"LKxgX" and self.size > LONGEST_HEADER:
            raise tarfile.ReadError("a member's header is too long")
        return super()._proc_member(archive)  # type: ignore[misc]


class _WatchedTarFile(tarfile.TarFile):
    tarinfo = _Header
    ignore_zeros = True  # so that reading goes on after a damaged header
    bad_header, has_ended = "", False


class Tar(Archive):
    @cached_property
    def _archive(self) -> Any:
        return _WatchedTarFile.open(fileobj=self.stream, mode="r:*")

    def members(self) -> Iterator[Member]:
        try:
            yield from self._members()
            if self._archive.bad_header:
                self.damage.append(self._archive.bad_header)
            elif not self._archive.has_ended:
                self.damage.append("cut short")
        except Exception as error:  # tarfile's, or a decompressor's
            self.damage.append(self.blame(error))

    def _members(self) -> Iterator[Member]:
        kind = PLAIN if self._archive.fileobj is self.stream else COMPRESSED
        places: dict[str, Place] = {}
        for header in self._archive:
            place: Place | None = Place(kind, self.file.address, header.offset_data, header.size)
            if header.islnk() or header.issym():
                folder = posixpath.dirname(header.name) if header.issym() else ""
                place = places.get(posixpath.normpath(posixpath.join(folder, header.linkname)))
            elif not header.isfile():
                continue
            if place is None or header.issparse():
                yield from self.member(header.name, Place(kind, self.file.address), _refuse)
            else:
                places[posixpath.normpath(header.name)] = place
                yield from self.member(header.name, place, partial(self._read, place))

    def read(self, places: Sequence[Place]) -> Iterator[bytes | OSError]:
        if places[0].container == COMPRESSED:
            yield from (self.attempt(self._read, place) for place in places)
            return
        runs = [[places[0]]]
        for place in places[1:]:
            is_near = place.start - runs[-1][-1].start - runs[-1][-1].size < LONGEST_GAP
            runs[-1].append(place) if is_near else runs.append([place])
        for contents in each_at(self.file.address, self._read_together, runs):
            yield from contents

    def _read_together(self, places: list[Place]) -> list[bytes]:
        start, end = places[0].start, places[-1].start + places[-1].size
        content = read_bytes(self.file.address, end, start) if end > start else b""
        return [content[each.start - start : each.start - start + each.size] for each in places]

    def _read(self, place: Place) -> bytes:
        self._archive.fileobj.seek(place.start)
        if len(content := self._archive.fileobj.read(place.size)) < place.size:
            raise EOFError("cut short")
        return content


def _refuse() -> bytes:
    raise ValueError("a sparse file, or a link to no earlier member")
