"""Shards: containers of photos, and the listing of one, which is what reading it once tells."""

import errno
import fnmatch
import json
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from hca_storage.datasets.containers.reading import open_container
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.listing import CONTAINER, container_kind
from hca_storage.datasets.naming import map_names, rebased
from hca_storage.datasets.samples import Sample, samples_of
from hca_storage.errors import InputError
from hca_storage.files.access import is_outage
from hca_storage.files.hashing import digest
from hca_storage.files.locations import UNASKED, File, Place
from hca_storage.files.names import safe_name
from hca_storage.files.redaction import redact

MOST_DETAILS = 64  # columns
ROLES = "image", "mask"


class Shard(NamedTuple):
    file: File
    name: str
    """Of its output, such as ``train/000.tar``. No other shard of the run has it."""
    inside: str = ""
    """Only the members below this folder, or that fit this pattern."""
    limit: int | None = None
    """Only its first samples."""

    @property
    def kind(self) -> str:
        return container_kind(self.name)


def as_shards(files: Sequence[File]) -> list[Shard]:
    """A Parquet file beside a tar of its name is left out: img2dataset keeps its log there."""
    stems = {file: CONTAINER.sub("", file.url) for file in files}
    of_tars = {stem for file, stem in stems.items() if container_kind(file.name) == "tar"}
    kept = [f for f in stems if container_kind(f.name) != "parquet" or stems[f] not in of_tars]
    # Where names clash, ``map_names`` keeps the extension, so this is one that no name can have.
    outputs = [file._replace(name=CONTAINER.sub("", file.name) + ".\0") for file in kept]
    names = (name.replace(".\0", "") for name in map_names(outputs))
    return [Shard(f, f"{n}.{container_kind(f.name)}") for f, n in zip(kept, names, strict=True)]


class Listing(NamedTuple):
    head: dict[str, Any]
    """``samples``, ``masks``, ``damage``, the body's ``digest``, and whether it ``is_closed``:
    it is not if it names files outside the shard."""
    body: bytes

    def dataset(self, shard: Shard, rows: Sequence[int] | None = None) -> Dataset:
        """Its samples, or those in ``rows``. ``details`` has each one's ``shard`` and ``key``."""
        table = json.loads(zlib.decompress(self.body))
        rows = range(self.head["samples"])[: shard.limit] if rows is None else rows
        files = {
            role: [_file(table[role][row], shard.file) for row in rows]
            for role in ROLES
            if role == "image" or self.head["masks"]
        }
        details = {"shard": [shard.name] * len(rows)}
        details |= {key: [column[row] for row in rows] for key, column in table["details"].items()}
        damage = self.head["damage"]
        return Dataset(
            [table["names"][row] for row in rows],
            files,
            unlisted={shard.file.url: OSError(errno.EINVAL, damage)} if damage else {},
            details=details,
        )


def list_shard(shard: Shard) -> Listing:
    """Read it once, and hash each picture. What cannot be read is reported in the listing."""
    with closing(open_container(shard.file)) as container:
        try:
            members = [m for m in container.members() if _is_inside(m.path, shard.inside)]
            samples = samples_of(members, shard.file)
        except OSError as error:
            if is_outage(shard.file.address, error):
                raise
            return listing_of([], error.strerror or type(error).__name__, shard)
        except InputError as error:
            return listing_of([], str(error), shard)
        damage = "; ".join(container.damage)
    if damage and samples:
        damage += ", so samples may be missing"
    return listing_of(samples, damage, shard)


def listing_of(samples: list[Sample], damage: str, shard: Shard) -> Listing:
    photos, masks = [each.photo for each in samples], [each.mask for each in samples]
    if shard.kind == "zip" and any(masks):  # as in a dataset's root
        photos = [file._replace(folder=shard.file.url) for file in rebased(photos)]
    columns = Counter(key for sample in samples for key in sample.details if key != "key")
    details = {"key": [_safe_key(sample.key) for sample in samples]} | {
        "input_shard" if key == "shard" else key: [sample.details.get(key) for sample in samples]
        for key, _ in columns.most_common(MOST_DETAILS)
    }
    table = {
        "names": map_names(photos),
        "image": list(map(_entry, photos)),
        "mask": list(map(_entry, masks)),
        "details": details,
    }
    body = json.dumps(table).encode()
    head = {
        "samples": len(samples),
        "masks": sum(map(bool, masks)),
        "damage": redact(damage),
        "digest": digest(body),
        "is_closed": all(f.digest or f.fault for f in [*photos, *masks] if f),
    }
    return Listing(head, zlib.compress(body, 1))


def _is_inside(path: str, inside: str) -> bool:
    return not inside or path.startswith(f"{inside}/") or fnmatch.fnmatchcase(path, inside)


def _safe_key(key: str) -> str:
    """Output shards repeat it, and must be safe to unpack."""
    return "./" * key.startswith("./") + safe_name(key)


def _entry(file: File | None) -> list[Any] | None:
    """Without the shard's own address, which may change, and may hold a secret."""
    if file is None:
        return None
    place = file.place or Place("", "")
    place = place._replace(url="") if place.container else place
    return [file.name, file.digest, file.fault, *place]


def _file(entry: list[Any] | None, shard: File) -> File | None:
    if entry is None:
        return None
    name, content, fault, container, url, *position = entry
    place = Place(container, url or shard.address, *position)
    return File(shard.url, name, shard.version if container else UNASKED, place, content, fault)
