"""The pictures in a folder, without the stray files around them."""

import mimetypes
from collections.abc import Iterator

from hca_storage.errors import InputError
from hca_storage.files.folders import File, Folder, Location, read_bytes, single_file, to_url
from hca_storage.files.names import split_extension
from hca_storage.files.redaction import redact
from hca_storage.images.opening import is_image
from hca_storage.outputs.manifest import MANIFEST_FOLDER, OUTDATED, read_manifest
from hca_storage.store.format import MARKER

JPEG = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
PICTURES = JPEG | {".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".hif"}
PICTURES |= {".gif", ".ppm", ".pgm", ".pbm", ".jp2"}
ARRAY = ".npy"
# Camera raw files begin like a TIFF, but only their thumbnail could be read.
RAW = frozenset({".dng", ".cr2", ".nef", ".nrw", ".arw", ".pef", ".srw"})
JUNK = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
HEADER_BYTES = 1 << 18


def locate(location: Location) -> File | Folder:
    try:
        return single_file(to_url(location)) or Folder(location)
    except OSError as error:
        cause = "no such file or folder" if isinstance(error, FileNotFoundError) else error
        raise InputError(redact(f"{location}: {cause}")) from None


def list_pictures(
    folder: Folder, unlisted: dict[str, OSError], is_of_maps: bool = False
) -> list[File]:
    """In name order, without stores and what runs wrote.

    Among maps or masks, the runs' current maps count, and so do arrays with no picture beside them.
    Sub-folders that cannot be listed are added to ``unlisted``.
    """
    try:
        files = list(folder.walk(_is_hidden, unlisted))
    except OSError as error:
        raise InputError(redact(f"cannot list {folder}: {error}")) from None
    closed = tuple(file.name.rpartition(MARKER)[0] for file in files if MARKER in file.name)
    ours = set(_written_by_runs(folder, files, is_of_maps))
    files = [
        file
        for file in files
        if not (file.name.startswith(closed) or file.name in ours or MANIFEST_FOLDER in file.name)
    ]
    pictures = list(filter(_is_picture, files))
    if is_of_maps and (arrays := [f for f in files if split_extension(f.name)[1] == ARRAY]):
        stems = {split_extension(file.name)[0] for file in pictures}
        pictures += [file for file in arrays if split_extension(file.name)[0] not in stems]
    return sorted(pictures)


def _is_hidden(name: str) -> bool:
    return name != MANIFEST_FOLDER and (name[0] == "." or name in JUNK)


def _written_by_runs(folder: Folder, files: list[File], own_maps: bool) -> Iterator[str]:
    for below in {
        file.name.partition(MANIFEST_FOLDER)[0] for file in files if MANIFEST_FOLDER in file.name
    }:
        for name, entries in read_manifest(Folder(f"{folder.url}/{below}"))[0].items():
            if not (own_maps and any(r.kind == "map" and r.key != OUTDATED for r in entries)):
                yield below + name


def _is_picture(file: File) -> bool:
    extension = split_extension(file.name)[1]
    if extension in PICTURES:
        return True
    if extension in RAW or extension == ARRAY or extension in mimetypes.types_map:
        return False
    try:
        return is_image(read_bytes(file.url, HEADER_BYTES))
    except OSError:
        return False
