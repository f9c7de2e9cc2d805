"""From a container's members to its samples: each photo with its key, its mask and its details."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hca_storage.datasets.containers.base import Details, Member
from hca_storage.datasets.layouts import SIDE_DATA, separate
from hca_storage.files.locations import File
from hca_storage.files.names import safe_name

PHOTO_FIELD = re.compile(r"\.(image|img|photo|rgb)$", re.I)
MASK_FIELD = re.compile(r"\.(mask|gt|seg|segmentation|label|annotation)$", re.I)
SIDE_FIELD = re.compile(rf"\.({SIDE_DATA})$", re.I)


class Sample(NamedTuple):
    key: str
    photo: File
    mask: File | None
    details: Details


def samples_of(members: list[Member], container: File) -> list[Sample]:
    """In the container's order."""
    if members and members[0].role:
        return _of_rows(members)
    entries = list(_entries(members))
    photos = _photos(entries)
    sharing = Counter(entries[position].sample for position in photos)
    details: dict[tuple[str, int], Details] = defaultdict(dict)
    for entry in entries:
        details[entry.sample] |= entry.member.details
    usual_fields = {entry.field for entry in entries if entry.sample in sharing}
    samples, seen = [], set(sharing)
    for position, entry in enumerate(entries):
        key, known = entry.sample[0], details[entry.sample]
        if position in photos:
            # Photos with dots in their names, as in "2020.01.02.jpg", can share a key.
            key = key if sharing[entry.sample] == 1 else posixpath.splitext(entry.member.path)[0]
            samples.append(Sample(key, *photos[position], known))
        elif entry.sample not in seen and entry.field in usual_fields and entry.is_attachment:
            seen.add(entry.sample)
            name = safe_name(key)
            absent = File(container.url, name, "", fault="its sample has no photo")
            samples.append(Sample(key, absent, None, known))
    return samples


def _of_rows(members: list[Member]) -> list[Sample]:
    samples: list[Sample] = []
    for member in members:
        if member.role == "mask":
            samples[-1] = samples[-1]._replace(mask=member.picture)
        elif member.picture:
            key = posixpath.splitext(member.path)[0]
            samples.append(Sample(key, member.picture, None, member.details))
    return samples


class _Entry(NamedTuple):
    member: Member
    sample: tuple[str, int]
    """WebDataset's key, which ends at the name's first dot, and how often it has come before."""
    field: str

    @property
    def is_attachment(self) -> bool:
        stem = posixpath.splitext(self.member.path)[0]
        return not self.member.picture or bool(MASK_FIELD.search(stem))


def _entries(members: list[Member]) -> Iterable[_Entry]:
    repeats = Counter[str]()
    for member in members:
        folder, slash, name = member.path.rpartition("/")
        stem, _, field = name.partition(".")
        yield _Entry(member, (folder + slash + stem, repeats[member.path]), field.lower())
        repeats[member.path] += 1


def _photos(entries: list[_Entry]) -> dict[int, tuple[File, File | None]]:
    """Each photo and its mask, by position. What no field's name settles is judged as a folder."""
    pictures: dict[int, tuple[File, str, str]] = {}
    for position, entry in enumerate(entries):
        if file := entry.member.picture:
            stem, extension = posixpath.splitext(file.name)
            repeat = f"~{entry.sample[1]}" if entry.sample[1] else ""
            field = PHOTO_FIELD.search(stem) or MASK_FIELD.search(stem) or SIDE_FIELD.search(stem)
            bare = stem[: field.start()] if field else stem
            is_photo = not field or field.re is PHOTO_FIELD
            role = "image" if is_photo else "mask" if MASK_FIELD.search(stem) else "side"
            pictures[position] = file._replace(name=bare + repeat + extension), bare + repeat, role
    masks = {stem: file for file, stem, role in pictures.values() if role == "mask"}
    rest = {file: position for position, (file, _, role) in pictures.items() if role == "image"}
    if not rest:  # such as an archive of masks alone
        return {position: (file, None) for position, (file, _, _) in pictures.items()}
    layout = separate(list(rest))
    return {
        rest[photo]: (photo, masks.get(pictures[rest[photo]][1]) or layout.mask_of.get(photo))
        for photo in layout.photos
    }
