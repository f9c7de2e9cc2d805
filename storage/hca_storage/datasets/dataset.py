"""Datasets: named items, each with a photo, a mask or other methods' maps."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hca_core.basics.phrases import counted
from hca_storage.datasets.listing import container_kind
from hca_storage.datasets.matching import match
from hca_storage.datasets.naming import map_names
from hca_storage.errors import InputError
from hca_storage.files.locations import File
from hca_storage.files.redaction import redact


@dataclass
class Dataset:
    names: list[str]
    """What each item's map is called, without its extension."""
    files: dict[str, list[File | None]]
    """Each item's file by role. The first role's files give the items their names."""
    missing: dict[int, str] = field(default_factory=dict)
    """Items that lack a file which they need, and which one."""
    unlisted: dict[str, OSError] = field(default_factory=dict)
    """Sub-folders and containers that cannot be listed whole. Each is reported as one failure."""
    passed_over: list[File] = field(default_factory=list)
    """Pictures that are neither photos nor masks, and shards among loose photos."""
    details: dict[str, list[Any]] = field(default_factory=dict)
    """What a container or a list knew of each item, by column."""
    listings: list[str] = field(default_factory=list)
    """The store's notes that hold its containers' listings."""

    def __len__(self) -> int:
        return len(self.names)

    def file_name(self, item: int) -> str:
        """How messages call an item."""
        name, file = self.names[item], next(iter(self.files.values()))[item]
        stem, extension = posixpath.splitext(file.name if file else "")
        return name + extension if name.endswith(stem) else name

    def count(self, role: str) -> int:
        return sum(bool(file and file.name) for file in self.files.get(role, ()))

    def folders(self) -> dict[str, list[str]]:
        """Where each role's files are, safe to show."""
        return {
            role: sorted(map(redact, {file.folder for file in files if file and file.name}))
            for role, files in self.files.items()
            if self.count(role) or not any(files)
        }

    def describe(self) -> str:
        """What was found, and where."""
        found = []
        for role, places in self.folders().items():
            kind, count = role.partition(":")[0], self.count(role)
            where = places[0] if len(places) == 1 else f"{len(places)} folders"
            found.append(f"{counted(count, kind)} in {where}")
        text = f"Found {', '.join(found)}{'' if 'mask' in self.files else ', and no masks'}."
        shards = [file for file in self.passed_over if container_kind(file.name)]
        if others := [file for file in self.passed_over if not container_kind(file.name)]:
            examples = {posixpath.dirname(file.name): file.name for file in others[::-1]}
            names = ", ".join(sorted(examples.values())[:4])
            text += f" Passed over {len(others)} side or stray files, such as {names}."
        if shards:
            text += f" Containers, such as {shards[0].name}, are read only if named as inputs."
        return text

    def attach(self, role: str, candidates: list[File], *, required_as: str = "") -> None:
        """Give each item the candidate that bears its name."""
        self.files[role] = match(self.names, candidates)
        if not self.count(role):
            raise InputError(
                redact(f"no name in {candidates[0].folder} fits an image, such as {self.names[0]}")
            )
        for item, file in enumerate(self.files[role]):
            if required_as and file is None:
                self.missing.setdefault(item, f"no {required_as} in {redact(candidates[0].folder)}")

    def select(self, items: Sequence[int]) -> "Dataset":
        return replace(
            self,
            names=[self.names[item] for item in items],
            files={role: [files[item] for item in items] for role, files in self.files.items()},
            missing={n: self.missing[old] for n, old in enumerate(items) if old in self.missing},
            details={key: [values[item] for item in items] for key, values in self.details.items()},
        )

    def with_masks(self) -> "Dataset":
        return self.select([item for item, mask in enumerate(self.files["mask"]) if mask])

    def complete(self) -> "Dataset":
        """Only the items that lack nothing."""
        if len(self.missing) == len(self):
            raise InputError("the folders have no name in common")
        return self.select([item for item in range(len(self)) if item not in self.missing])


def joined(parts: Sequence[Dataset]) -> Dataset:
    """Datasets of photos as one, in which no two items share a name."""
    if len(parts) == 1:
        return parts[0]

    def column(name: str, table: str) -> list[Any]:
        return [v for part in parts for v in getattr(part, table).get(name) or [None] * len(part)]

    files = {role: column(role, "files") for part in parts for role in part.files}
    return Dataset(
        map_names(files.get("image", [])),
        files,
        unlisted={url: error for part in parts for url, error in part.unlisted.items()},
        passed_over=[file for part in parts for file in part.passed_over],
        details={key: column(key, "details") for key in {k: 0 for p in parts for k in p.details}},
        listings=[name for part in parts for name in part.listings],
    )
