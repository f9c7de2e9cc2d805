"""From the places that users name to datasets, and to the sources in a graph."""

import os
from collections.abc import Mapping, Sequence

from hca_core.stage import Source
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.finding import Lister, find_maps, find_photos
from hca_storage.datasets.naming import shortest_distinct_tails
from hca_storage.errors import InputError
from hca_storage.files.folders import Location, to_url

Locations = Location | Sequence[Location]
Folders = Locations | Mapping[str, Location]


def find_scored_photos(inputs: Locations, masks: Location | None, lister: Lister) -> Dataset:
    """Only the photos that have a mask."""
    dataset = find_photos(listed(inputs), masks, lister)
    if not dataset.count("mask"):
        raise InputError("no masks were found beside the photos; give them with --masks")
    return dataset.with_masks()


def listed(locations: Locations) -> list[Location]:
    return [locations] if isinstance(locations, str | os.PathLike) else list(locations)


def named(folders: Folders, taken: str = "") -> dict[str, str]:
    """Each folder under its own name, with as much of its path as tells it from the others."""
    if isinstance(folders, Mapping):
        return {name: to_url(location) for name, location in folders.items()}
    urls = list(dict.fromkeys(map(to_url, listed(folders))))
    names = shortest_distinct_tails({*urls, *filter(None, [taken])})
    return {names[url]: url for url in urls}


def attach_maps(
    dataset: Dataset, folders: dict[str, str], out: Location | None, lister: Lister
) -> dict[str, Source]:
    sources = {name: Source(f"map:{name}", "map") for name in folders}
    for name, url in folders.items():
        if out is not None and os.path.realpath(url) == os.path.realpath(to_url(out)):
            raise InputError(f"--out is the folder of the maps {name}; choose another")
        if sources[name].role not in dataset.files:
            dataset.attach(sources[name].role, find_maps(url, lister), required_as="map")
    return sources
