"""The pictures and shards in a folder, without the stray files around them."""

import logging
import mimetypes
import re
from collections.abc import Iterator
from urllib.parse import urljoin

from hca_storage.errors import InputError
from hca_storage.files.access import read_bytes, single_file
from hca_storage.files.folders import Folder
from hca_storage.files.locations import UNASKED, File, Location, Place, is_remote, is_web, to_url
from hca_storage.files.names import split_extension
from hca_storage.files.redaction import redact
from hca_storage.images.opening import HEADER_BYTES, is_image
from hca_storage.outputs.manifest import MANIFEST_FOLDER, OUTDATED, read_manifest
from hca_storage.store.format import MARKER

JPEG = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
PICTURES = JPEG | {".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif", ".hif"}
PICTURES |= {".gif", ".ppm", ".pgm", ".pbm", ".jp2"}
ARRAY = ".npy"
# Camera raw files begin like a TIFF, but only their thumbnail could be read.
RAW = frozenset({".dng", ".cr2", ".nef", ".nrw", ".arw", ".pef", ".srw"})
JUNK = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
CONTAINER = re.compile(r"\.(?:(zip|parquet)|tar|tar\.(?:gz|bz2|xz)|tgz)$", re.I)
SCHEMES = "http", "https", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"  # that a list may name


def locate(location: Location) -> File | Folder:
    try:
        return single_file(to_url(location)) or Folder(location)
    except OSError as error:
        cause = "no such file or folder" if isinstance(error, FileNotFoundError) else error
        raise InputError(redact(f"{location}: {cause}")) from None


def container_kind(name: str) -> str:
    """``tar``, ``zip`` or ``parquet``; empty for any other file."""
    return (found[1] or "tar").lower() if (found := CONTAINER.search(name)) else ""


def referenced(path: str, source: File) -> File:
    """The file that a list or a table names. A relative path starts from the source's folder."""
    scheme, fault = path.partition("://")[0].lower(), ""
    if is_remote(path) and scheme != "file":
        url = path
        if scheme not in SCHEMES or (not is_web(path) and "::" in path):
            fault = f"a list may name only paths, and addresses of {', '.join(SCHEMES)}"
    elif is_web(source.address):
        url = urljoin(source.address, path.removeprefix("file://"))
    else:
        path = path.removeprefix("file://")
        is_absolute = path.startswith(("/", "~/")) and not is_remote(source.folder)
        url = to_url(path if is_absolute else f"{source.folder}/{path}")
    if "\0" in url:
        fault = "not a path"
    folder, _, name = url.rpartition("/")
    return File(folder, name, UNASKED, Place("", url), fault=fault)


def list_folder(
    folder: Folder, unlisted: dict[str, OSError], is_of_maps: bool = False
) -> tuple[list[File], list[File]]:
    """Its pictures and its containers, in name order, without stores and what runs wrote.

    Among maps or masks, the runs' current maps count, and so do arrays with no picture beside them.
    Sub-folders that cannot be listed are added to ``unlisted``.
    """
    logging.getLogger(__name__).info("Looking in %s.", folder)
    try:
        files = list(folder.walk(is_hidden, unlisted))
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
    return sorted(pictures), sorted(file for file in files if container_kind(file.name))


def is_hidden(name: str) -> bool:
    return name != MANIFEST_FOLDER and (name[0] == "." or name in JUNK)


def _written_by_runs(folder: Folder, files: list[File], own_maps: bool) -> Iterator[str]:
    for below in {
        file.name.partition(MANIFEST_FOLDER)[0] for file in files if MANIFEST_FOLDER in file.name
    }:
        for name, entries in read_manifest(Folder(f"{folder.url}/{below}"))[0].items():
            if not (own_maps and any(r.kind == "map" and r.key != OUTDATED for r in entries)):
                yield below + name


def may_be_picture(name: str) -> bool:
    """Whether its extension is a picture's, or tells nothing."""
    extension = split_extension(name)[1]
    is_other = extension in RAW or extension == ARRAY or extension in mimetypes.types_map
    return extension in PICTURES or not (is_other or container_kind(name))


def _is_picture(file: File) -> bool:
    if split_extension(file.name)[1] in PICTURES:
        return True
    if not may_be_picture(file.name):
        return False
    try:
        return is_image(read_bytes(file.url, HEADER_BYTES))
    except OSError:
        return False
