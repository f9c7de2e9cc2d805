"""What passes between the client and a worker: references, never arrays."""

import bisect
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from hca_core.stage import IMAGE
from hca_flows.plan.keys import Step
from hca_storage.files.hashing import digest, input_hash
from hca_storage.files.locations import File
from hca_storage.outputs.manifest import MANIFEST_FOLDER, Kind
from hca_storage.store.packs import Commit, PackWriter

Key = tuple[str, str]  # stage key and input hash

MOST_AHEAD = 512  # items


class Failure(Exception):
    """Why one item cannot be done.

    ``role`` says which of its files is at fault, and is empty for all of them. The store remembers
    a failure that ``is_lasting``.
    """

    def __init__(self, role: str, reason: str, is_lasting: bool = False) -> None:
        super().__init__(role, reason, is_lasting)
        self.role, self.reason, self.is_lasting = role, reason, is_lasting

    def add_to(self, writer: PackWriter, step: Step, input_hash: str) -> None:
        """Roles are a run's own names, so the store has the file's position instead."""
        position = step.roles.index(self.role) if self.role else 0
        writer.add_failure(input_hash, position, self.reason)


class Item(NamedTuple):
    number: int
    name: str
    files: dict[str, File]
    digests: dict[str, str]

    def key(self, step: Step) -> Key:
        return step.stage_key, input_hash([self.digests[role] for role in step.roles])


class Output(NamedTuple):
    pattern: str
    step: Step
    kind: Kind
    field: str
    only: Callable[[File | None], bool] | None = None

    @property
    def shows_photo(self) -> bool:
        return self.kind != "map" and IMAGE in self.step.parents

    def file(self, name: str) -> str:
        return self.pattern.format(name)

    def key(self, input_hash: str) -> str:
        return digest(self.step.stage_key + input_hash)


class ShardOutput(NamedTuple):
    name: str
    kind: str
    fields: list[str]
    keys: list[str]
    """Of each sample, in order."""
    errors: dict[int, str]
    """Of those that have no map."""
    content: str
    """Equal where the file would be, but for its errors."""

    def key(self) -> str:
        return f"{self.content}-{digest(json.dumps(sorted(self.errors.items())))}"


@dataclass(frozen=True)
class Context:
    """What all of a run's batches share."""

    run_id: str
    store: str
    out: str | None
    variant: str
    device: str
    patient: bool = False
    """Whether to go on with a stage that has raised on image after image."""

    @property
    def token(self) -> str:
        """A file in the output folder, by which a worker knows that it may write there."""
        return f"{MANIFEST_FOLDER}/{self.run_id}.token"


@dataclass(frozen=True)
class Batch:
    context: Context
    items: list[Item]
    todo: dict[Step, list[Item]]
    """In an order in which they can be computed."""
    outputs: dict[Output, list[Item]]
    stored: dict[Key, str]
    """The pack of each input that is in the store."""
    shard: ShardOutput | None = None
    """If given, the items are all of its samples, and the outputs go into it."""

    @property
    def is_accelerated(self) -> bool:
        return any(step.node.stage.accelerated for step in self.todo)

    def describe(self) -> str:
        names = " – ".join(dict.fromkeys([self.items[0].name, self.items[-1].name]))
        return f"{self.shard.name}, to write it" if self.shard else names

    def following(self, item: Item) -> list[Item]:
        """Those whose inputs are worth fetching along with this one's."""
        start = bisect.bisect(self.items, item.number, key=lambda each: each.number)
        return self.items[start : start + MOST_AHEAD]

    def first_part(self) -> Self:
        """The steps that a GPU's worker can do now or, if none, those that it is waiting for."""
        for accelerated in True, False:
            part: dict[Step, list[Item]] = {}
            for step, items in self.todo.items():
                is_ready = all(each in part or each not in self.todo for each in step.needs())
                if is_ready and step.node.stage.accelerated == accelerated:
                    part[step] = items
            if part:
                break
        return replace(self, todo=part, outputs={}, shard=None)

    def after(self, part: "Batch", outcome: "Outcome") -> Self:
        """What remains once ``part`` is done."""

        def unfailed(items: list[Item]) -> list[Item]:
            return [item for item in items if item.number not in outcome.failures]

        return replace(
            self,
            todo={
                step: unfailed(items) for step, items in self.todo.items() if step not in part.todo
            },
            outputs={output: unfailed(items) for output, items in self.outputs.items()},
            stored=self.stored | outcome.stored,
        )


@dataclass
class Outcome:
    stored: dict[Key, str] = field(default_factory=dict)
    commits: list[Commit] = field(default_factory=list)
    failures: dict[int, Failure] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    is_written: bool = True
    """False if the worker cannot reach the output folder, or may not write there yet."""
    traceback: str = ""
    """Of the first stage that raised."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]


OnDone = Callable[[Callable[[], Outcome]], None]
"""Is given a function that returns a batch's outcome, or raises."""
OnProgress = Callable[[float], None]
"""Is told how many images' worth of a batch is done."""
