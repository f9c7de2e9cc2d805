"""The small text files beside a photo in an archive, as columns of the table of all images."""

import json
from contextlib import suppress
from typing import Any

from hca_storage.datasets.containers.base import Details

SIDECARS = {".json", ".txt", ".cls"}
LONGEST_SIDECAR = 1 << 20
LONGEST_TEXT = 4096


def read_sidecar(extension: str, content: bytes) -> Details:
    """A JSON object's plain fields, or else the text under its extension's name."""
    text = content.decode("utf-8-sig", errors="replace").strip()
    if extension != ".json":
        return {extension[1:]: plain(text)}
    with suppress(ValueError, AttributeError, RecursionError):
        fields = json.loads(text).items()
        return {key: plain(value) for key, value in fields if not isinstance(value, list | dict)}
    return {}


def plain(value: Any) -> bool | int | float | str | None:
    if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value)[:LONGEST_TEXT]
