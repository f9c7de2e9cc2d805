"""The store's folder: its format, and the choices that all runs on it share."""

import os

from hca_storage.errors import InputError
from hca_storage.files.folders import Folder
from hca_storage.files.locations import Location
from hca_storage.files.records import write_record
from hca_storage.files.redaction import describe_error

FORMAT = 1
MARKER = "hca-store-format-"  # the number is in the name, where no damage can change it
PRECISION_USED = "auto."
PARTS = {
    "packs",
    "manifests",
    "indexes",
    "digests",
    "choices",
    "runs",
    "inputs",
    "leases",
    "nightly",
    "notes",
}


def default_store() -> str:
    return os.environ.get("HCA_STORE") or ".hca"


def attach_store(location: Location, *, create: bool = False, must_exist: bool = False) -> Folder:
    """Check that ``location`` is a store that we can read, or a free place for one."""
    store = Folder(location)
    try:
        names = set(store.names()) - {"lost+found"}
        formats = [name.removeprefix(MARKER) for name in names if name.startswith(MARKER)]
        if newer := set(formats) - {str(FORMAT)}:
            raise InputError(
                f"{store} has store format {max(newer)}, newer than this version's {FORMAT}; "
                "upgrade hca-saliency"
            )
        if not formats and names and not (names <= PARTS and "manifests" in names):
            raise InputError(f"{store} is not a store and not empty; choose another --store")
        if must_exist and not names:
            raise InputError(f"there is no store at {store}")
        if create and not formats:
            store.write(f"{MARKER}{FORMAT}", b"A store of hca-saliency; see its docs/store.md.\n")
    except InputError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise InputError(f"cannot use the store {store}: {describe_error(error)}") from None
    return store


def precisions_used(store: Folder) -> list[str]:
    """Those that ``auto`` has stood for in this store."""
    names = store.names("choices")
    return [name.split(".")[1] for name in names if name.startswith(PRECISION_USED)]


def note_precision(store: Folder, precision: str) -> None:
    write_record(store, f"choices/{PRECISION_USED}{precision}.json", precision)
