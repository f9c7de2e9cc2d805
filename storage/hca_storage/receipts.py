"""An output folder's hidden list of the files that we wrote.

A receipt is written before its file, so however a run ends, each file of ours is on the list.
"""

import errno
import sys
import uuid
from collections.abc import Mapping
from typing import Literal, NamedTuple

from hca_storage.concurrency import each_at
from hca_storage.digests import digest
from hca_storage.folders import Folder
from hca_storage.records import read_records, write_record

RECEIPTS = ".hca-outputs"
RECEIPTS_A_FILE = 50_000
OUTDATED = "outdated"  # as a key: still our file, but its photo or settings have since changed
NAME_FAULTS = (
    errno.ENAMETOOLONG,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EILSEQ,
    errno.ELOOP,
)

Kind = Literal["map", "export", "report"]


class Receipt(NamedTuple):
    kind: Kind
    variant: str
    """The recipe of the run's map: equal for all files made with the same settings and code."""
    key: str
    """Equal where the content would be."""
    digest: str = ""


def deliver(
    folder: Folder,
    files: Mapping[str, tuple[Receipt, bytes]],
    refused: dict[str, OSError] | None = None,
) -> None:
    """Write files, receipts first. Names that the disk refuses go into ``refused``, or raise."""
    signed = {name: receipt._replace(digest=digest(raw)) for name, (receipt, raw) in files.items()}
    write_receipts(folder, signed)

    def write(name: str) -> None:
        try:
            folder.write(name, files[name][1], sync=False, staging=RECEIPTS)
        except OSError as error:
            if refused is None or error.errno not in NAME_FAULTS:
                raise
            refused[name] = error

    list(each_at(folder.url, write, files))


def write_receipts(folder: Folder, receipts: Mapping[str, Receipt]) -> None:
    names = list(receipts)
    for start in range(0, len(names), RECEIPTS_A_FILE):
        part = {name: receipts[name] for name in names[start : start + RECEIPTS_A_FILE]}
        write_record(folder, f"{RECEIPTS}/{uuid.uuid4().hex}.json", part)


def read_receipts(folder: Folder) -> tuple[dict[str, tuple[Receipt, ...]], list[str]]:
    """Every receipt for each name, and the files of the list that they came from."""
    receipts: dict[str, tuple[Receipt, ...]] = {}
    parts = [f"{RECEIPTS}/{name}" for name in folder.names(RECEIPTS) if name.endswith(".json")]
    for record in read_records(folder, parts):
        for name, (kind, variant, key, content) in (record or {}).items():
            receipt = Receipt(sys.intern(kind), sys.intern(variant), key, content)  # type: ignore[arg-type]
            receipts[name] = (*receipts.get(name, ()), receipt)
    return receipts, parts
