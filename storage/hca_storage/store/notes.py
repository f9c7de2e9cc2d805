"""Notes: what runs remember of shards, to be spared opening them. Any of them can be made again."""

import json
from typing import Any

import numpy as np

from hca_storage.files.folders import Folder
from hca_storage.files.records import read_table, write_table

Note = tuple[dict[str, Any], bytes]  # a head of JSON, and a body


def write_note(store: Folder, name: str, head: dict[str, Any], body: bytes = b"") -> None:
    parts = {"head": json.dumps(head).encode(), "body": body}
    arrays = {part: np.frombuffer(content, np.uint8) for part, content in parts.items()}
    write_table(store, f"notes/{name}.npz", **arrays)


def read_note(store: Folder, name: str) -> Note | None:
    """None if it is missing or damaged."""
    table = read_table(store, f"notes/{name}.npz")
    return (json.loads(table["head"].tobytes()), table["body"].tobytes()) if table else None
