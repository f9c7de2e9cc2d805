"""From the places that users name to photos, masks and maps."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

from hca_storage.datasets.dataset import Dataset, joined
from hca_storage.datasets.layouts import separate, without_strays
from hca_storage.datasets.listing import container_kind, list_folder, locate
from hca_storage.datasets.lists import LISTS, read_list
from hca_storage.datasets.matching import match
from hca_storage.datasets.naming import map_names, rebased
from hca_storage.datasets.patterns import expand
from hca_storage.datasets.shards import Shard, as_shards, list_shard
from hca_storage.errors import InputError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.locations import File, Location, is_remote
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import redact, unreadable

INSIDE_ARCHIVE = re.compile(r"(?:zip|tar)://(.*?)::(.+)")  # fsspec's form

Lister = Callable[[Sequence[Shard]], Iterable[Dataset]]


def list_here(shards: Sequence[Shard]) -> Iterable[Dataset]:
    return (list_shard(shard).dataset(shard) for shard in shards)


class Inputs(NamedTuple):
    loose: Dataset
    """The photos that get a file each."""
    shards: list[Shard]
    """Not opened yet."""
    masks: list[File]
    """Those that were given apart, for the shards' photos."""


def find_photos(
    inputs: Sequence[Location], masks: Location | None = None, lister: Lister = list_here
) -> Dataset:
    """All the photos as one dataset, with ``masks`` or those found with them."""
    return find_inputs(inputs, masks, lister, loose=True).loose


def find_inputs(
    inputs: Sequence[Location], masks: Location | None, lister: Lister, loose: bool
) -> Inputs:
    """``lister`` is given the zip files and, if all is to be ``loose``, the other containers."""
    unlisted: dict[str, OSError] = {}
    given_masks = masks_in(masks, unlisted, lister)[0] if masks else []
    listings, shards, lists, passed_over = _sort_out(inputs, unlisted)
    parts, known = [_photos_in(listings, given_masks)], set[str]()
    for source in lists:
        known.update(file.address for file in parts[-1].files["image"] if file)
        parts.append(read_list(source, known))
    parts += lister([shard for shard in shards if loose or shard.kind == "zip"])
    shards = [shard for shard in shards if not loose and shard.kind != "zip"]
    for part in parts:
        unlisted |= part.unlisted
    dataset = joined([part for part in parts if len(part)] or parts[:1])
    dataset.unlisted, dataset.passed_over = unlisted, dataset.passed_over + passed_over
    if not len(dataset) and not shards:
        causes = [f"; {url} {unreadable(error)}" for url, error in unlisted.items()]
        raise InputError(redact(f"no photos in {', '.join(map(str, inputs))}{''.join(causes[:3])}"))
    if masks and len(dataset):
        dataset.attach("mask", given_masks)
    return Inputs(dataset, shards, given_masks)


def _sort_out(
    inputs: Sequence[Location], unlisted: dict[str, OSError]
) -> tuple[list[list[File]], list[Shard], list[File], list[File]]:
    """Pictures by folder, shards, lists, and the containers that lie among loose photos."""
    inside = [INSIDE_ARCHIVE.fullmatch(os.fspath(location)) for location in inputs]
    plain = [each for each, found in zip(inputs, inside, strict=True) if not found]
    locations = [location for each in plain for location in expand(each)]
    remote = max((os.fspath(each) for each in locations), key=is_remote, default="")
    listings, lists, containers, passed_over = [], [], list[File](), list[File]()
    loose: dict[str, list[File]] = {}
    for place in dict.fromkeys(each_at(remote, locate, locations)):
        if isinstance(place, Folder):
            pictures, packed = list_folder(place, unlisted)
            listings.append(pictures)
            (passed_over if pictures else containers).extend(packed)
        elif container_kind(place.name):
            containers.append(place)
        elif split_extension(place.name)[1] in LISTS:
            lists.append(place)
        else:
            loose.setdefault(place.folder, []).append(place)
    parts = {}
    for found in filter(None, inside):
        if not (isinstance(file := locate(found[2]), File) and container_kind(file.name)):
            raise InputError(redact(f"{found[2]} is not a .zip or .tar file"))
        containers.append(file)
        parts[file] = found[1].strip("/")
    distinct = list({file.address: file for file in containers}.values())
    shards = [each._replace(inside=parts.get(each.file, "")) for each in as_shards(distinct)]
    return [*listings, *loose.values()], shards, lists, passed_over


def _photos_in(listings: list[list[File]], given_masks: list[File]) -> Dataset:
    real = cache(lambda folder: folder if is_remote(folder) else os.path.realpath(folder))
    excluded = {f"{real(mask.folder)}/{mask.name}" for mask in given_masks}
    found: dict[str, tuple[File, File | None]] = {}
    passed_over = []
    for files in filter(None, listings):
        photos, mask_of, _, others = separate(files)
        passed_over += others
        photos = [each for each in photos if f"{real(each.folder)}/{each.name}" not in excluded]
        # In a dataset's root, names start below the photos' own folder.
        renamed = rebased(photos) if len(photos) < len(files) else photos
        mask_of = dict(zip(mask_of, rebased(list(mask_of.values())), strict=True))
        for photo, named in zip(photos, renamed, strict=True):
            found.setdefault(photo.address, (named, mask_of.get(photo)))
    photos = [photo for photo, _ in found.values()]
    dataset = Dataset(map_names(photos), {"image": list(photos)}, passed_over=passed_over)
    if any(mask for _, mask in found.values()):
        dataset.files["mask"] = [mask for _, mask in found.values()]
    return dataset


def find_masks(location: Location, lister: Lister = list_here) -> Dataset:
    """A folder of masks as a dataset, with the photos too if they are there."""
    unlisted: dict[str, OSError] = {}
    masks, photos = masks_in(location, unlisted, lister)
    dataset = Dataset(map_names(masks), {"mask": list(masks)}, unlisted=unlisted)
    if any(photos):
        dataset.files["image"] = photos
    return dataset


def masks_in(
    location: Location, unlisted: dict[str, OSError], lister: Lister = list_here
) -> tuple[list[File], list[File | None]]:
    """The masks, and the photo of each if it is there."""
    files = _pictures_in(location, "masks", unlisted, lister)
    if isinstance(files, Dataset):
        if "mask" not in files.files:
            return list(filter(None, files.files["image"])), []
        packed = files.with_masks().files
        pairs = zip(filter(None, packed["image"]), filter(None, packed["mask"]), strict=True)
        return [mask._replace(name=photo.name) for photo, mask in pairs], packed["image"]
    photos, mask_of, all_masks, _ = separate(files)
    masks = sorted(all_masks) or without_strays(photos)
    photo_of = dict(zip(mask_of.values(), rebased(list(mask_of)), strict=True))
    return rebased(masks) if all_masks else masks, [photo_of.get(mask) for mask in masks]


def find_maps(location: Location, lister: Lister = list_here) -> list[File]:
    """A sub-folder that cannot be listed shows as the maps that are then missing."""
    found = _pictures_in(location, "maps", {}, lister)
    if not isinstance(found, Dataset):
        return found
    maps = list(filter(None, found.files["image"]))
    return [file for file in maps if file.name.endswith(".saliency.png")] or maps  # not our exports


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


def _pictures_in(
    location: Location, kind: str, unlisted: dict[str, OSError], lister: Lister
) -> list[File] | Dataset:
    """Loose files or, if there are none, the samples of the containers."""
    pictures, containers = list[File](), list[File]()
    for place in map(locate, expand(location)):
        if isinstance(place, Folder):
            loose, packed = list_folder(place, unlisted, is_of_maps=True)
            pictures, containers = pictures + loose, containers + packed
        else:
            (containers if container_kind(place.name) else pictures).append(place)
    if not pictures and containers:
        samples = joined(list(lister(as_shards(containers))))
        unlisted |= samples.unlisted
        if len(samples):
            return samples
    if not pictures:
        raise InputError(redact(f"no {kind} in {location}"))
    return pictures
