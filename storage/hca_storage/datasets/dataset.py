"""Datasets: named items, each with a photo, a mask or other methods' maps."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from hca_storage.datasets.layouts import separate, without_strays
from hca_storage.datasets.listing import list_pictures, locate
from hca_storage.datasets.matching import match
from hca_storage.datasets.naming import map_names
from hca_storage.errors import InputError
from hca_storage.files.folders import File, Folder, Location, is_remote
from hca_storage.files.names import fold
from hca_storage.files.redaction import redact


@dataclass
class Dataset:
    names: list[str]
    """What each item's map is called, without its extension."""
    files: dict[str, list[File | None]]
    """Each item's file by role. The first role's files give the items their names."""
    missing: dict[int, str] = field(default_factory=dict)
    """Items that lack a file which they need, and which one."""
    unlisted: dict[str, OSError] = field(default_factory=dict)
    """Sub-folders that cannot be listed. Each is reported as one failure."""
    passed_over: list[File] = field(default_factory=list)
    """Pictures that are neither photos nor masks."""

    def __len__(self) -> int:
        return len(self.names)

    def file_name(self, item: int) -> str:
        """How messages call an item."""
        name, file = self.names[item], next(iter(self.files.values()))[item]
        stem, extension = posixpath.splitext(file.name if file else "")
        return name + extension if name.endswith(stem) else name

    def count(self, role: str) -> int:
        return sum(file is not None for file in self.files.get(role, ()))

    def folders(self) -> dict[str, list[str]]:
        """Where each role's files are, safe to show."""
        return {
            role: sorted(map(redact, {file.folder for file in files if file}))
            for role, files in self.files.items()
        }

    def describe(self) -> str:
        """What was found, and where."""
        found = []
        for role, places in self.folders().items():
            kind, count = role.partition(":")[0], self.count(role)
            where = places[0] if len(places) == 1 else f"{len(places)} folders"
            found.append(f"{count} {kind}{'s' * (count != 1)} in {where}")
        text = f"Found {', '.join(found)}{'' if 'mask' in self.files else ', and no masks'}."
        if self.passed_over:
            examples = {posixpath.dirname(file.name): file.name for file in self.passed_over[::-1]}
            names = ", ".join(sorted(examples.values())[:4])
            text += f" Passed over {len(self.passed_over)} side or stray files, such as {names}."
        return text

    def attach(self, role: str, candidates: list[File], *, required_as: str = "") -> None:
        """Give each item the candidate that bears its name."""
        self.files[role] = match(self.names, candidates)
        if not self.count(role):
            raise InputError(
                redact(f"no name in {candidates[0].folder} fits an image, such as {self.names[0]}")
            )
        for item, file in enumerate(self.files[role]):
            if required_as and file is None:
                self.missing.setdefault(item, f"no {required_as} in {redact(candidates[0].folder)}")

    def attach_masks(self, location: Location) -> None:
        self.attach("mask", _masks_in(location, self.unlisted)[0])

    def select(self, items: Sequence[int]) -> "Dataset":
        return Dataset(
            [self.names[item] for item in items],
            {role: [files[item] for item in items] for role, files in self.files.items()},
            {new: self.missing[old] for new, old in enumerate(items) if old in self.missing},
            self.unlisted,
            self.passed_over,
        )

    def with_masks(self) -> "Dataset":
        return self.select([item for item, mask in enumerate(self.files["mask"]) if mask])

    def complete(self) -> "Dataset":
        """Only the items that lack nothing."""
        if len(self.missing) == len(self):
            raise InputError("the folders have no name in common")
        return self.select([item for item in range(len(self)) if item not in self.missing])


def find_photos(inputs: Sequence[Location], masks: Location | None = None) -> Dataset:
    """The photos in files, folders and datasets' roots, with ``masks`` or those found there."""
    unlisted: dict[str, OSError] = {}
    given_masks = _masks_in(masks, unlisted)[0] if masks else []
    places = [locate(location) for location in inputs]
    listings = [list_pictures(place, unlisted) for place in places if isinstance(place, Folder)]
    listings += _by_folder([place for place in places if isinstance(place, File)])
    excluded = {_identity(mask) for mask in given_masks}
    found: dict[str, tuple[File, File | None]] = {}
    passed_over = []
    for files in listings:
        photos, mask_of, _, others = separate(files)
        passed_over += others
        photos = [photo for photo in photos if _identity(photo) not in excluded]
        # In a dataset's root, names start below the photos' own folder.
        rebased = _rebase(photos) if len(photos) < len(files) else photos
        mask_of = dict(zip(mask_of, _rebase(list(mask_of.values())), strict=True))
        for photo, renamed in zip(photos, rebased, strict=True):
            found.setdefault(photo.url, (renamed, mask_of.get(photo)))
    if not found:
        raise InputError(redact(f"no photos in {', '.join(map(str, inputs))}"))
    photos = [photo for photo, _ in found.values()]
    dataset = Dataset(map_names(photos), {"image": list(photos)}, {}, unlisted, passed_over)
    if masks:
        dataset.attach("mask", given_masks)
    elif any(mask for _, mask in found.values()):
        dataset.files["mask"] = [mask for _, mask in found.values()]
    return dataset


def find_masks(location: Location) -> Dataset:
    """A folder of masks as a dataset, with the photos too if they are there."""
    unlisted: dict[str, OSError] = {}
    masks, photos = _masks_in(location, unlisted)
    dataset = Dataset(map_names(masks), {"mask": list(masks)}, unlisted=unlisted)
    if any(photos):
        rebased = iter(_rebase(list(filter(None, photos))))
        dataset.files["image"] = [photo and next(rebased) for photo in photos]
    return dataset


def find_maps(location: Location) -> list[File]:
    """A sub-folder that cannot be listed shows as the maps that are then missing."""
    return _pictures_in(location, "maps", {})


def maps_as_dataset(folders: dict[str, list[File]]) -> Dataset:
    """An item for each name in any of the folders, whose maps have these roles."""
    names: dict[str, str] = {}
    for maps in folders.values():
        claimed = set(match(list(names.values()), maps))
        for name, file in zip(_without_method_suffix(maps), maps, strict=True):
            if file not in claimed:
                names.setdefault(fold(name), name)
    dataset = Dataset(sorted(names.values()), {})
    for role, maps in folders.items():
        dataset.attach(role, maps, required_as="map")
    return dataset


def _without_method_suffix(maps: list[File]) -> list[str]:
    """Less a suffix, such as ``_HS``, that they all have."""
    names = map_names(maps)
    endings = [set(re.findall(r"(?=([_-][^\W\d_][^/]*)$)", name)) for name in names]
    suffix = max(set.intersection(*endings), key=len, default="") if len(maps) > 1 else ""
    return [name.removesuffix(suffix) for name in names]


def _masks_in(
    location: Location, unlisted: dict[str, OSError]
) -> tuple[list[File], list[File | None]]:
    files = _pictures_in(location, "masks", unlisted)
    photos, mask_of, all_masks, _ = separate(files)
    masks = sorted(all_masks) or without_strays(photos)
    photo_of = {mask: photo for photo, mask in mask_of.items()}
    return _rebase(masks) if all_masks else masks, [photo_of.get(mask) for mask in masks]


def _pictures_in(location: Location, kind: str, unlisted: dict[str, OSError]) -> list[File]:
    place = locate(location)
    files = [place] if isinstance(place, File) else list_pictures(place, unlisted, is_of_maps=True)
    if not files:
        raise InputError(redact(f"no {kind} in {location}"))
    return files


def _by_folder(files: list[File]) -> list[list[File]]:
    folders: dict[str, list[File]] = {}
    for file in dict.fromkeys(files):
        folders.setdefault(file.folder, []).append(file)
    return list(folders.values())


def _rebase(files: list[File]) -> list[File]:
    base = posixpath.commonpath({posixpath.dirname(file.name) for file in files} or {""})
    if not base:
        return files
    folder = f"{files[0].folder}/{base}"
    return [File(folder, file.name[len(base) + 1 :], file.version) for file in files]


def _identity(file: File) -> str:
    return f"{_real(file.folder)}/{file.name}"


@cache
def _real(folder: str) -> str:
    return folder if is_remote(folder) else os.path.realpath(folder)
