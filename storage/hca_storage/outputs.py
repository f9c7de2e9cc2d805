"""An output folder: what in it is ours, what is current, and what a run may replace."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from hca_storage.concurrency import each_at
from hca_storage.digests import DigestMemory
from hca_storage.errors import InputError
from hca_storage.folders import File, Folder, Location, is_remote, locked, single_file
from hca_storage.listing import split_extension
from hca_storage.matching import fold
from hca_storage.receipts import RECEIPTS, Receipt, deliver, read_receipts, write_receipts

COMPACT_AT = 8


class OutputFolder:
    """Call ``claim`` for all that a run will write, then ``check``; ``prepare`` alone writes."""

    def __init__(self, folder: Folder, memory: DigestMemory, clean: bool) -> None:
        self.folder, self.clean = folder, clean
        if not is_remote(folder.url):
            nearest = next(path for path in Path(folder.url, "x").parents if path.exists())
            if not nearest.is_dir():
                raise InputError(f"--out: {nearest} is a file, not a folder")
        receipts, self._parts = read_receipts(folder)
        self._remote = {f.name: f for f in folder.walk()} if is_remote(folder.url) else None
        names = list(receipts)
        files = [self._find(name) for name in names]
        self._ours: dict[str, Receipt] = {}
        self._edited: set[str] = set()
        for name, file, content in zip(names, files, memory.digests(files)[0], strict=True):
            fitting = [each for each in receipts.pop(name) if each.digest == content.decode()]
            if fitting:
                self._ours[name] = fitting[0]
            elif file:
                self._edited.add(name)
        self._outdated = len(self._ours) + len(self._edited) < len(names)
        self._claimed: set[str] = set()
        self._stale: set[str] = set()

    def _find(self, name: str) -> File | None:
        if self._remote is not None:
            return self._remote.get(name)
        try:
            file = single_file(f"{self.folder.url}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        return file and File(self.folder.url, name, file.version)

    def claim(self, name: str, key: str) -> bool:
        """Reserve a name, and say whether the file must be written."""
        if fold(name) in self._claimed:
            raise InputError(f"two outputs would both be {self.folder}/{name}")
        self._claimed.add(fold(name))
        if name in self._ours:
            if self.holds(name, key):
                return False
        elif name in self._edited:
            if not self.clean:
                raise InputError(f"{self.folder}/{name} was edited; pass --clean to replace it")
        elif self._is_taken(name):
            raise InputError(
                f"{self.folder}/{name} exists and was not written by hca; choose another --out"
            )
        else:
            return True
        self._stale.add(name)
        return True

    def holds(self, name: str, key: str) -> bool:
        return bool(key) and name in self._ours and self._ours[name].key == key

    def _is_taken(self, name: str) -> bool:
        if self._remote is not None:
            return name in self._remote
        return os.path.lexists(f"{self.folder.url}/{name}")

    def check(self, variant: str) -> None:
        """Refuse to leave files of other settings beside a run's maps."""
        for name, receipt in self._ours.items():
            if fold(name) in self._claimed:
                continue
            its_map = split_extension(name.partition("/")[2])[0] + ".png"
            if receipt.kind == "report":
                if receipt.key:  # of an earlier job, so it no longer describes this folder
                    self._stale.add(name)
            elif not variant:  # a job without maps has none to mix with these
                continue
            elif self.clean or its_map in self._stale:
                self._stale.add(name)
            elif receipt.variant != variant:
                raise InputError(
                    f"{self.folder} holds files of other settings, such as {name}, that this run "
                    "would not replace; pass --clean to delete them, or choose another --out"
                )

    def prepare(self) -> None:
        """Delete what is stale first, so that not even an interrupted run leaves a mixture."""
        self._discard(self._stale)
        if self._outdated or len(self._parts) > COMPACT_AT + len(self._ours) // 10_000:
            edited = dict.fromkeys(self._edited, Receipt("map", "", "", "edited"))
            write_receipts(self.folder, self._ours | edited)
            list(each_at(self.folder.url, self.folder.delete, self._parts))

    def _discard(self, names: set[str]) -> None:
        present = [name for name in names if self._ours.pop(name, None) or name in self._edited]
        self._edited -= names
        self._outdated |= bool(present)
        list(each_at(self.folder.url, self.folder.delete, present))

    def locked(self) -> AbstractContextManager[object]:
        """Keep a second run out of a local folder."""
        if is_remote(self.folder.url):
            return nullcontext()
        busy = InputError(f"another run is writing to {self.folder}")
        return locked(Path(self.folder.url, RECEIPTS, "lock"), busy)


def publish(location: Location, files: Mapping[str, bytes], clean: bool) -> None:
    """Write a few documents outside any job, with the same care for the user's files."""
    folder = Folder(location)
    outputs = OutputFolder(folder, DigestMemory(folder, writable=False), clean)
    for name in files:
        outputs.claim(name, key="")
    with outputs.locked():
        outputs.prepare()
        deliver(folder, {name: (Receipt("report", "", ""), raw) for name, raw in files.items()})
