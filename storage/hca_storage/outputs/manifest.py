"""An output folder's hidden list of the files that we wrote.

An entry is written before its file, so however a run ends, each file of ours is on the list.
"""

import errno
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from hca_core.basics.file_versions import file_version, hash_file
from hca_storage.files.access import version_of
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import digest
from hca_storage.files.locations import is_remote
from hca_storage.files.records import read_records, write_record

MANIFEST_FOLDER = ".hca-outputs"
ENTRIES_PER_FILE = 50_000
OUTDATED = "outdated"  # as a key: still our file, but its photo or settings have since changed
NAME_FAULTS = (
    errno.ENAMETOOLONG,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EILSEQ,
    errno.ELOOP,
)

Kind = Literal["map", "export", "report", "preview"]


class ManifestEntry(NamedTuple):
    kind: Kind
    variant: str
    """The stage key of the run's map: equal for all files made with the same settings and code."""
    key: str
    """Equal where the content would be."""
    digest: str = ""
    version: str = ""
    """Of a large file as we left it, which spares reading it to see whether it was edited."""


def write_outputs(
    folder: Folder,
    files: Mapping[str, tuple[ManifestEntry, bytes]],
    refused: dict[str, OSError] | None = None,
) -> None:
    """Write files, entries first. Names that the disk refuses go into ``refused``, or raise."""
    signed = {name: entry._replace(digest=digest(raw)) for name, (entry, raw) in files.items()}
    write_manifest(folder, signed)

    def write(name: str) -> None:
        try:
            folder.write(name, files[name][1], sync=False, staging=MANIFEST_FOLDER)
        except OSError as error:
            if refused is None or error.errno not in NAME_FAULTS:
                raise
            refused[name] = error

    list(each_at(folder.url, write, files))


def commit_output(folder: Folder, name: str, entry: ManifestEntry, draft: Path) -> None:
    """Put a large file in place whole, its entry first."""
    entry = entry._replace(digest=hash_file(draft))
    write_manifest(folder, {name: entry})
    folder.commit(draft, name)
    url = f"{folder.url}/{name}"
    version = version_of(url) if is_remote(url) else file_version(Path(url).stat())
    write_manifest(folder, {name: entry._replace(version=version)})


def write_manifest(folder: Folder, entries: Mapping[str, ManifestEntry]) -> list[str]:
    """Returns the files of the list that hold them."""
    names, parts = list(entries), []
    for start in range(0, len(names), ENTRIES_PER_FILE):
        parts.append(f"{MANIFEST_FOLDER}/{uuid.uuid4().hex}.json")
        some = names[start : start + ENTRIES_PER_FILE]
        write_record(folder, parts[-1], {name: entries[name] for name in some})
    return parts


def read_manifest(folder: Folder) -> tuple[dict[str, tuple[ManifestEntry, ...]], list[str]]:
    """Every manifest entry for each name, and the files of the list that they came from."""
    entries: dict[str, tuple[ManifestEntry, ...]] = {}
    parts = [
        f"{MANIFEST_FOLDER}/{name}"
        for name in folder.names(MANIFEST_FOLDER)
        if name.endswith(".json")
    ]
    for record in read_records(folder, parts):
        for name, (kind, variant, *rest) in (record or {}).items():
            entry = ManifestEntry(sys.intern(kind), sys.intern(variant), *rest)  # type: ignore[arg-type]
            entries[name] = (*entries.get(name, ()), entry)
    return entries, parts
