"""Inputs that stand for many files: ``train-{000..127}.tar`` and ``data/*.parquet``."""

import glob
import itertools
import os
from pathlib import Path

from braceexpand import braceexpand

from hca_storage.datasets.listing import PICTURES, container_kind
from hca_storage.errors import InputError
from hca_storage.files.access import connected
from hca_storage.files.locations import Location, is_remote, is_web, to_url
from hca_storage.files.names import split_extension
from hca_storage.files.redaction import redact

MOST_EXPANDED = 1_000_000


def expand(location: Location) -> list[Location]:
    """A local file's own name is never taken for a pattern."""
    text = os.fspath(location)
    if os.path.lexists(text) or not (set(text) & set("{*?[")):
        return [location]
    try:
        names = list(itertools.islice(braceexpand(text, escape=False), MOST_EXPANDED + 1))
    except ValueError:  # unbalanced braces
        names = [text]
    if len(names) > MOST_EXPANDED:
        raise InputError(redact(f"{text} stands for more than {MOST_EXPANDED:,} files"))
    return [found for name in names for found in _matches(name)]


def _matches(pattern: str) -> list[str]:
    """What matches nothing is left as it is, to be reported as missing."""
    if is_web(pattern) or not glob.has_magic(pattern):
        return [pattern]
    if is_remote(pattern):
        try:
            with connected(pattern) as (filesystem, path):
                scheme = pattern.partition("://")[0]
                found = [f"{scheme}://{each}" for each in filesystem.glob(path)]
        except OSError as error:
            raise InputError(redact(f"cannot list {pattern}: {error}")) from None
    else:
        found = glob.glob(str(Path(pattern.removeprefix("file://")).expanduser()), recursive=True)  # noqa: PTH207
    return sorted(to_url(name) for name in found if _is_input(name)) or [pattern]


def _is_input(name: str) -> bool:
    extension = split_extension(name)[1]
    return bool(not extension or extension in PICTURES or container_kind(name))
