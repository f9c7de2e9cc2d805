"""Finding each image's map or mask, whatever a method added to its name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from hca_storage.errors import InputError
from hca_storage.files.locations import File
from hca_storage.files.names import fold, split_extension
from hca_storage.files.redaction import redact

WORD = re.compile(r"\d+|[^\W\d_]+|.", re.S)
Affix = tuple[str, str]


def match(names: Sequence[str], files: Sequence[File]) -> list[File | None]:
    """The file for each name (a path without extension), or None. Two candidates are an error."""
    by_stem: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for index, name in enumerate(names):
        folder, _, stem = fold(name).rpartition("/")
        by_stem[stem].append((folder, index))
    readings = [list(_readings(file, by_stem)) for file in files]
    popularity = Counter(affix for options in readings for affix in {a for a, _ in options})
    usual = max(popularity.values(), default=0)

    candidates: dict[int, list[File]] = defaultdict(list)
    for file, options in zip(files, readings, strict=True):
        if not options:
            continue
        affix = max((a for a, _ in options), key=lambda a: (popularity[a], -len("".join(a))))
        # A rare affix with a number, as in "cat_2", is more likely part of another image's name.
        if popularity[affix] == usual or not re.search(r"\d", "".join(affix)):
            fitting = [index for other, index in options if other == affix]
            if len({fold(names[index]) for index in fitting}) > 1:
                _refuse(f"{file.url} fits several images", [names[index] for index in fitting])
            for index in fitting:
                candidates[index].append(file)
    return [_only(name, candidates[index]) for index, name in enumerate(names)]


def _readings(file: File, by_stem: dict[str, list[tuple[str, int]]]) -> Iterator[tuple[Affix, int]]:
    """Each way to read the file's name as an image's name, with something before and after."""
    folder, _, stem = fold(split_extension(file.name)[0]).rpartition("/")
    cuts = [0, *(word.end() for word in WORD.finditer(stem))]
    for position, start in enumerate(cuts):
        for end in cuts[position + 1 :]:
            named = by_stem.get(stem[start:end], ())
            alongside = [index for other, index in named if other == folder]
            for index in alongside or (index for other, index in named if _nested(folder, other)):
                yield (stem[:start], stem[end:]), index


def _nested(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return not shorter or longer.endswith(f"/{shorter}")


def _only(name: str, files: list[File]) -> File | None:
    if len(files) > 1:
        folder = name.rpartition("/")[0]
        files = [file for file in files if file.name.rpartition("/")[0] == folder] or files
    if len(files) > 1:
        _refuse(f"several files in {files[0].folder} fit {name}", [file.name for file in files])
    return files[0] if files else None


def _refuse(problem: str, candidates: list[str]) -> None:
    raise InputError(redact(f"ambiguous match: {problem}: {', '.join(candidates[:6])}"))
