"""Names for maps, such that no two photos share one on any file system."""

import posixpath
import re
from collections import Counter, defaultdict

from hca_storage.files.locations import File
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import redact


def map_names(photos: list[File]) -> list[str]:
    """Each photo's path without extension; with its folder or extension where that collides."""
    names = [split_extension(photo.name)[0] for photo in photos]
    for rivals in _collisions(names):
        folders = {photos[index].folder for index in rivals}
        if len(folders) > 1:
            prefixes = shortest_distinct_tails(folders)
            for index in rivals:
                names[index] = f"{prefixes[photos[index].folder]}/{names[index]}"
    for rivals in _collisions(names):
        for index in rivals:
            photo = photos[index]
            names[index] += photo.name[len(split_extension(photo.name)[0]) :]
    folders = {fold(name[: slash.start()]) for name in names for slash in re.finditer("/", name)}
    for index, photo in enumerate(photos):
        while fold(f"{names[index]}.png") in folders:
            names[index] += photo.name[len(split_extension(photo.name)[0]) :] or "~"
    while clashes := _collisions(names):
        for rivals in clashes:
            for number, index in enumerate(rivals[1:], start=2):
                names[index] += f"~{number}"
    return names


def _collisions(names: list[str]) -> list[list[int]]:
    first: dict[str, int] = {}
    rivals: dict[int, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        if (earlier := first.setdefault(fold(name), index)) != index:
            rivals[earlier].append(index)
    return [[earlier, *later] for earlier, later in rivals.items()]


def shortest_distinct_tails(folders: set[str]) -> dict[str, str]:
    """Each folder's name, after as many of its parents as set it apart from the others."""
    parts = {folder: [part for part in redact(folder).split("/") if part] for folder in folders}
    names: dict[str, str] = {}
    for depth in range(max(map(len, parts.values()), default=0) + 1, 0, -1):
        tails = {folder: "/".join(parts[folder][-depth:]) or "root" for folder in folders}
        counts = Counter(tails.values())
        names |= {f: tail for f, tail in tails.items() if counts[tail] == 1 or f not in names}
    return names


def rebased(files: list[File]) -> list[File]:
    """With names that start below the sub-folder that they all share."""
    base = posixpath.commonpath({posixpath.dirname(file.name) for file in files} or {""})
    if not base:
        return files
    folder = f"{files[0].folder}/{base}"
    return [file._replace(folder=folder, name=file.name[len(base) + 1 :]) for file in files]
