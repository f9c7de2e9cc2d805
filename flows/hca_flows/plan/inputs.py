"""From the places that users name to datasets, and to the sources in a graph."""

import logging
import os
from collections.abc import Mapping, Sequence

from hca_core.stage import PROMPTS, Source
from hca_flows.plan.job import Job
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.finding import Lister, find_maps, find_photos, maps_as_dataset
from hca_storage.datasets.naming import shortest_distinct_tails
from hca_storage.datasets.prompt_files import read_prompts
from hca_storage.datasets.prompts import Prompts
from hca_storage.errors import InputError
from hca_storage.files.locations import Location, to_url
from hca_storage.files.redaction import redact

Locations = Location | Sequence[Location]
Folders = Locations | Mapping[str, Location]


def find_scored_photos(inputs: Locations, masks: Location | None, lister: Lister) -> Dataset:
    """Only the photos that have a mask."""
    dataset = find_photos(listed(inputs), masks, lister)
    if not dataset.count("mask"):
        raise InputError("no masks were found beside the photos; give them with --masks")
    return dataset.with_masks()


def prompts_for(job: Job, location: Location) -> Prompts:
    """Names that fit no photo are told of, unless shards may yet hold them."""
    if not any(PROMPTS in node.sources for node in job.maps.values()):
        raise InputError("--prompts needs --method hca-sam")
    prompts = read_prompts(location)
    matched = prompts.matched(job.dataset.files["image"])
    if (strays := [name for name in prompts.marks if name not in matched]) and not job.shards:
        message = redact(f"{location} names {len(strays)} unknown photos, such as {strays[0]}")
        if not matched:
            raise InputError(f"{message}; ours are like {job.dataset.file_name(0)}")
        logging.getLogger(__name__).warning("%s.", message)
    return prompts


def listed(locations: Locations) -> list[Location]:
    return [locations] if isinstance(locations, str | os.PathLike) else list(locations)


def named(folders: Folders, taken: str = "") -> dict[str, str]:
    """Each folder under its own name, with as much of its path as tells it from the others."""
    if isinstance(folders, Mapping):
        return {name: to_url(location) for name, location in folders.items()}
    urls = list(dict.fromkeys(map(to_url, listed(folders))))
    names = shortest_distinct_tails({*urls, *filter(None, [taken])})
    return {names[url]: url for url in urls}


def maps_alone(folders: dict[str, str], lister: Lister) -> Dataset:
    """Where there are no photos, the maps' names make the dataset."""
    return maps_as_dataset({f"map:{name}": find_maps(url, lister) for name, url in folders.items()})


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
