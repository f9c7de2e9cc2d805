"""Having workers list shards, and remembering that so an unchanged one is not opened again."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hca_flows.errors import BrokenOffError, WorkerDiedError
from hca_flows.options import Options
from hca_flows.runtime.errands import Errands
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.finding import Lister
from hca_storage.datasets.shards import Listing, Shard, list_shard, listing_of
from hca_storage.files.access import version_of
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import digest
from hca_storage.files.locations import UNASKED
from hca_storage.store.notes import read_note, write_note

LISTING_VERSION = 1  # raise it when a shard would be listed differently


class Listed(NamedTuple):
    shard: Shard
    listing: Listing
    note: str
    """Its name in the store."""
    is_new: bool = False

    def dataset(self, rows: Sequence[int] | None = None) -> Dataset:
        dataset = self.listing.dataset(self.shard, rows)
        dataset.listings = [self.note]
        return dataset


def listings(errands: Errands, shards: Sequence[Shard]) -> Iterator[Listed]:
    """In order. The first comes before the others are asked for, so that work starts at once."""
    for some in shards[:1], shards[1:]:
        sought = errands.map(partial(_seek, errands.store), some)
        yield from errands.map(partial(_complete, errands), _waking(errands, sought))


Sought = tuple[Shard, Listing | None, str]


def _seek(store: Folder, shard: Shard) -> Sought:
    if (file := shard.file).version == UNASKED:
        shard = shard._replace(file=(file := file._replace(version=version_of(file.address))))
    name = digest(f"{LISTING_VERSION} {file.address} {shard.inside} {file.version}")
    note = read_note(store, name) if file.version else None
    return shard, note and Listing(*note), name


def _waking(errands: Errands, sought: Iterable[Sought]) -> Iterator[Sought]:
    """In the caller's thread, and only for a shard that must be opened."""
    for shard, listing, name in sought:
        if not listing:
            errands.wake(shard.file.address)
        yield shard, listing, name


def _complete(errands: Errands, sought: Sought) -> Listed:
    shard, listing, name = sought
    if listing:
        return Listed(shard, listing, name)
    try:
        listing = errands.call(list_shard, shard)
    except WorkerDiedError:
        listing = listing_of([], "its worker died on it three times", shard)
    is_unchanged = shard.file.version and version_of(shard.file.address) == shard.file.version
    if listing.head["damage"] or not is_unchanged:  # so that the next run looks again
        name = digest(f"{listing.head}")
    if not errands.options.dry_run:
        write_note(errands.store, name, *listing)
    return Listed(shard, listing, name, is_new=True)


def recalled(store: Folder, shard: Shard, name: str) -> Listed:
    """A listing that this run has made or read."""
    if not (note := read_note(store, name)):
        raise BrokenOffError(f"the store has lost its listing of {shard.name}")
    return Listed(shard, Listing(*note), name)


def lister(options: Options) -> Lister:
    """For a command that needs all its photos' names before it starts."""

    def list_all(shards: Sequence[Shard]) -> list[Dataset]:
        if not shards:
            return []
        with Errands(options) as errands:
            return [listed.dataset() for listed in listings(errands, shards)]

    return list_all


def first_images(errands: Errands, shards: Sequence[Shard], count: int) -> list[Shard]:
    """The shards that hold the first ``count`` samples, with the last one limited."""
    chosen = []
    for shard in shards:
        if count <= 0:
            break
        samples = next(listings(errands, [shard])).listing.head["samples"]
        chosen.append(shard if samples <= count else shard._replace(limit=count))
        count -= samples
    return chosen
