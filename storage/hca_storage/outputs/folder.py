"""An output folder: what in it is ours, what is current, and what a run may replace."""

import errno
import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from hca_storage.errors import InputError
from hca_storage.files.access import single_file
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import PARTIAL, Folder, locked
from hca_storage.files.hashing import DigestMemory
from hca_storage.files.locations import File, Location, is_remote
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import unreadable
from hca_storage.outputs.manifest import (
    MANIFEST_FOLDER,
    NAME_FAULTS,
    OUTDATED,
    ManifestEntry,
    read_manifest,
    write_manifest,
    write_outputs,
)

COMPACT_AT = 8


class OutputFolder:
    """``reserve`` the name of all that a run may write, then ``check``. Neither changes anything.

    ``is_due`` then says of each whether it must be written.
    Without ``clean``, a file goes only to make way for a new one of the same name.
    """

    def __init__(self, folder: Folder, memory: DigestMemory, clean: bool) -> None:
        self.folder, self.clean = folder, clean
        if not is_remote(folder.url):
            nearest = next(path for path in Path(folder.url, "x").parents if path.exists())
            if not nearest.is_dir():
                raise InputError(f"--out: {nearest} is a file, not a folder")
        entries, self._parts = read_manifest(folder)
        self._remote = {f.name: f for f in folder.walk()} if is_remote(folder.url) else None
        names = list(entries)
        files = [_vouched_for(self._find(name), entries[name]) for name in names]
        self._ours: dict[str, ManifestEntry] = {}
        self._edited: set[str] = set()
        digests, errors = memory.digests(files)
        for number, error in errors.items():  # unread, it would pass for edited from now on
            raise InputError(f"{folder}/{names[number]} {unreadable(error)}")
        self._manifest_changed = False
        for name, file, content in zip(names, files, digests, strict=True):
            listed = entries.pop(name)
            fitting = [each for each in listed if each.digest == content.decode()]
            if fitting:
                self._ours[name] = min(fitting, key=partial(_doubt, file))
            elif file:
                self._edited.add(name)
            self._manifest_changed |= len(listed) > 1 or not file
        self._claimed: set[str] = set()
        self.replaced: set[str] = set()
        """Files that the run will write again."""
        self.deleted: set[str] = set()
        """Files that it will delete, as ``clean`` asks."""
        self.outdated: set[str] = set()
        """Files that it will leave, although they no longer fit the maps."""

    def _find(self, name: str) -> File | None:
        if self._remote is not None:
            return self._remote.get(name)
        try:
            file = single_file(f"{self.folder.url}/{name}")
        except OSError as error:
            if error.errno not in (errno.ENOENT, *NAME_FAULTS):
                raise
            return None
        return file and File(self.folder.url, name, file.version)

    def reserve(self, name: str, variant: str = "") -> None:
        """Raises ``InputError`` if writing it would harm a file."""
        if fold(name) in self._claimed:
            raise InputError(f"two outputs would both be {self.folder}/{name}")
        self._claimed.add(fold(name))
        if name in self._ours:
            if variant and self._ours[name].variant != variant:
                self.replaced.add(name)
        elif name in self._edited:
            if not self.clean:
                raise InputError(f"{self.folder}/{name} was edited; pass --clean to replace it")
            self.replaced.add(name)
        elif self._is_taken(name):
            raise InputError(
                f"{self.folder}/{name} exists and was not written by hca; choose another --out"
            )

    def is_due(self, name: str, key: str) -> bool:
        """Whether a reserved file must be written, to have the content that ``key`` stands for."""
        if self.holds(name, key):
            return False
        if name in self._ours:
            self.replaced.add(name)
        return True

    def release(self, name: str) -> None:
        """The run will not write this reserved file after all, so any old one is left over."""
        if name in self._ours:
            (self.deleted if self.clean else self.outdated).add(name)
        elif name in self.replaced:  # it has made way already
            self.deleted.add(name)
        self.replaced.discard(name)

    def key_of(self, name: str) -> str:
        return self._ours[name].key if name in self._ours else ""

    def keep(self, name: str, variant: str) -> None:
        """Reserve the name of a file that cannot be made now, as its photo cannot be read."""
        self._claimed.add(fold(name))
        if variant and name in self._ours and self._ours[name].variant != variant:
            (self.deleted if self.clean else self.outdated).add(name)

    def holds(self, name: str, key: str) -> bool:
        return bool(key) and self.key_of(name) == key

    def _is_taken(self, name: str) -> bool:
        if self._remote is not None:
            return name in self._remote
        return os.path.lexists(f"{self.folder.url}/{name}")

    def check(self, variant: str, writes_maps: bool) -> None:
        """Decide on the files that the run does not write. Those of other settings are refused."""
        for name, entry in self._ours.items():
            is_published = entry.kind == "report" and not entry.key
            # A job without maps has none that the maps and exports here would have to fit.
            if (
                fold(name) in self._claimed
                or is_published
                or not (variant or entry.kind == "report")
            ):
                continue
            if self.clean:
                self.deleted.add(name)
            elif entry.kind == "preview":  # of a photo, whatever the settings
                continue
            elif entry.kind != "report" and entry.variant != variant:
                remedy = "add its --export, " if entry.kind == "export" else ""
                raise InputError(
                    f"{self.folder} holds files of other settings, such as {name}, that this run "
                    f"would not replace; {remedy}pass --clean to delete them, or choose "
                    "another --out"
                )
            elif entry.key == OUTDATED or self._falls_behind(name, entry, writes_maps):
                self.outdated.add(name)

    def _falls_behind(self, name: str, entry: ManifestEntry, writes_maps: bool) -> bool:
        if entry.kind == "map":
            return False
        if entry.kind == "export" and "/" in name:
            return split_extension(name.partition("/")[2])[0] + ".png" in self.replaced
        # The rest describe the whole dataset.
        return writes_maps or (entry.kind == "report" and bool(self.replaced))

    def prepare(self) -> None:
        """Call it under the lock, before the first file is written."""
        if not is_remote(self.folder.url):  # a killed run's
            for draft in Path(self.folder.url, MANIFEST_FOLDER).glob(f".*{PARTIAL}"):
                draft.unlink(missing_ok=True)
        self.discard(self.replaced if self.clean else ())
        self.mark_outdated()

    def mark_outdated(self) -> None:
        """Of what is about to be, so that even an interrupted run leaves that known."""
        self.discard(self.deleted)
        for name in (self.replaced | self.outdated) & self._ours.keys():
            if self._ours[name].key not in ("", OUTDATED):
                self._ours[name] = self._ours[name]._replace(key=OUTDATED)
                self._manifest_changed = True
        if self._manifest_changed or len(self._parts) > COMPACT_AT + len(self._ours) // 10_000:
            edited = dict.fromkeys(self._edited, ManifestEntry("map", "", "", "edited"))
            earlier, self._parts = self._parts, write_manifest(self.folder, self._ours | edited)
            list(each_at(self.folder.url, self.folder.delete, earlier))
            self._manifest_changed = False

    def of_other_settings(self, variant: str) -> set[str]:
        """The files to be replaced that must not stand beside the run's first map."""
        present = self.replaced & self._ours.keys() if variant else ()
        return {name for name in present if self._ours[name].variant != variant}

    def has(self, name: str) -> bool:
        return name in self._ours

    def discard(self, names: Collection[str]) -> None:
        present = [name for name in names if self._ours.pop(name, None) or name in self._edited]
        self._edited.difference_update(names)
        self._manifest_changed |= bool(present)
        list(each_at(self.folder.url, self.folder.delete, present))

    def locked(self) -> AbstractContextManager[object]:
        """Keep a second run out of a local folder."""
        if is_remote(self.folder.url):
            return nullcontext()
        busy = InputError(f"another run is writing to {self.folder}")
        return locked(Path(self.folder.url, MANIFEST_FOLDER, "lock"), busy)


def _vouched_for(file: File | None, entries: tuple[ManifestEntry, ...]) -> File | None:
    """With its digest, if it is still as we left it."""
    for entry in entries:
        if file and file.version and entry.version == file.version:
            return file._replace(digest=entry.digest)
    return file


def _doubt(file: File | None, entry: ManifestEntry) -> tuple[bool, bool]:
    """Among entries with the file's content, the least doubtful is the latest."""
    return entry.key == OUTDATED, not file or entry.version != file.version


def publish(location: Location, files: Mapping[str, bytes], clean: bool) -> None:
    """Write a few documents outside any job, with the same care for the user's files."""
    folder = Folder(location)
    outputs = OutputFolder(folder, DigestMemory(folder, writable=False), clean)
    for name in files:
        outputs.reserve(name)
        outputs.is_due(name, key="")
    with outputs.locked():
        outputs.prepare()
        write_outputs(
            folder, {name: (ManifestEntry("report", "", ""), raw) for name, raw in files.items()}
        )
