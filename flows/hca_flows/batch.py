"""What passes between the client and a worker: references, never arrays."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from hca_core.stage import IMAGE
from hca_flows.steps import Step
from hca_storage.digests import digest, subject
from hca_storage.packs import StoredFailure
from hca_storage.receipts import RECEIPTS, Kind

Key = tuple[str, str]  # recipe and subject


class Failure(NamedTuple):
    role: str
    """Which of the item's files is at fault; empty for all of them."""
    reason: str

    def for_store(self, step: Step) -> StoredFailure:
        """Roles are a run's own names, so the store has the file's position instead."""
        return StoredFailure(step.roles.index(self.role), self.reason)


class Item(NamedTuple):
    number: int
    name: str
    urls: dict[str, str]
    digests: dict[str, str]

    def key(self, step: Step) -> Key:
        return step.recipe, subject([self.digests[role] for role in step.roles])


class Output(NamedTuple):
    pattern: str
    step: Step
    kind: Kind

    @property
    def shows_photo(self) -> bool:
        return self.kind == "export" and IMAGE in self.step.parents

    def file(self, name: str) -> str:
        return self.pattern.format(name)

    def key(self, subject: str) -> str:
        return digest(self.step.recipe + subject)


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
        return f"{RECEIPTS}/{self.run_id}.token"


@dataclass(frozen=True)
class Batch:
    context: Context
    items: list[Item]
    todo: dict[Step, list[Item]]
    """In an order in which they can be computed."""
    outputs: dict[Output, list[Item]]
    stored: dict[Key, str]
    """The pack of each input that is in the store."""

    @property
    def is_accelerated(self) -> bool:
        return any(step.node.stage.accelerated for step in self.todo)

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
        return replace(self, todo=part, outputs={})

    def after(self, part: "Batch", outcome: "Outcome") -> Self:
        """What remains once ``part`` is done."""

        def sound(items: list[Item]) -> list[Item]:
            return [item for item in items if item.number not in outcome.failures]

        return replace(
            self,
            todo={step: sound(items) for step, items in self.todo.items() if step not in part.todo},
            outputs={output: sound(items) for output, items in self.outputs.items()},
            stored=self.stored | outcome.stored,
        )


@dataclass
class Outcome:
    stored: dict[Key, str] = field(default_factory=dict)
    failures: dict[int, Failure] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    delivered: bool = True
    """False if the worker cannot reach the output folder, or may not write there yet."""
    traceback: str = ""
    """Of the first stage that raised."""

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]
