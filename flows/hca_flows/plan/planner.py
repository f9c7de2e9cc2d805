"""Working backwards from what a job asks for to what the store lacks."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hca_core.stage import ORIENTATION, PROMPTS, RGBA, Source
from hca_flows.plan.batch import Failure, Output
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Step
from hca_storage.errors import DamagedPackError
from hca_storage.store.index import Index, Indexes

MS_PER_MEGAPIXEL = 8  # to decode or encode a file, and pass over its pixels
CHEAP_TO_READ = RGBA, ORIENTATION, PROMPTS  # the first two from a header, mostly


@dataclass(frozen=True)
class Plan:
    """Each array has an entry for each of ``items``."""

    items: np.ndarray
    todo: dict[Step, np.ndarray]
    """Stored steps that must be computed, inputs first."""
    outputs: dict[Output, np.ndarray]
    stored: dict[Step, np.ndarray]
    """The pack of each needed result that is stored; for the others, an empty name."""
    cost_ms: np.ndarray
    failures: tuple[tuple[int, Failure], ...] = ()
    """Those that the store remembers. The plan leaves out what depends on them."""

    @property
    def busy(self) -> np.ndarray:
        return self.cost_ms > 0

    def describe(self) -> str:
        counts = {step.name: int(items.sum()) for step, items in self.todo.items()}
        counts["files to write"] = sum(int(items.sum()) for items in self.outputs.values())
        return ", ".join(f"{name} {count}" for name, count in counts.items())

    @property
    def network_items(self) -> int:
        return max((int(t.sum()) for s, t in self.todo.items() if s.node.stage.network), default=0)

    @property
    def is_accelerated(self) -> bool:
        return any(step.node.stage.accelerated for step in self.todo)


def make_plan(
    keyed: KeyedJob,
    indexes: Indexes,
    items: np.ndarray,
    usable: Mapping[str, np.ndarray],
    unwritten: Mapping[Output, np.ndarray],
    retry_failed: bool = False,
) -> Plan:
    """For ``items``, given which of all items' files are ``usable`` by role. It changes nothing."""
    left = {role: flags[items] for role, flags in usable.items()}
    outputs = {output: flags[items] for output, flags in unwritten.items()}
    failures: list[tuple[int, Failure]] = []
    indexes.open([step.stage_key for step in keyed.targets])
    while True:
        plan, failed = _backwards(keyed, indexes, items, left, outputs, retry_failed)
        if not failed:
            return replace(plan, failures=tuple(failures))
        step, rows = failed
        index = indexes[step.stage_key]
        for row, failure in _recall(index, keyed.input_hashes(step)[items[rows]], step):
            left[failure.role][rows[row]] = False
            failures.append((int(items[rows[row]]), failure))


def _backwards(
    keyed: KeyedJob,
    indexes: Indexes,
    items: np.ndarray,
    usable: dict[str, np.ndarray],
    unwritten: dict[Output, np.ndarray],
    retry_failed: bool,
) -> tuple[Plan, tuple[Step, np.ndarray] | None]:
    """It stops at the first step with stored failures, and gives their rows."""

    def possible(step: Step) -> np.ndarray:
        return np.logical_and.reduce([usable[role] for role in step.roles])

    needed: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(items), dtype=bool))
    outputs = {output: flags & possible(output.step) for output, flags in unwritten.items()}
    todo: dict[Step, np.ndarray] = {}
    stored, cost_ms, failed_at = {}, np.zeros(len(items), dtype=np.float32), None
    for step in keyed.targets:
        needed[step] |= possible(step)
    for output, wanted in outputs.items():
        needed[output.step] |= wanted
        if wanted.any():
            cost_ms += (1 + MS_PER_MEGAPIXEL * keyed.megapixels()) * wanted
    for step in reversed(keyed.steps):
        if not (wanted := needed[step]).any():
            continue
        if step.stored:
            index = indexes[step.stage_key]
            packs, failed = index.find(keyed.input_hashes(step)[items])
            if not retry_failed and (failed & wanted).any():
                failed_at = step, np.flatnonzero(failed & wanted)
                break
            packs[failed | ~wanted] = ""
            stored[step] = packs
            if not (wanted := wanted & (packs == "")).any():
                continue
            todo = {step: wanted, **todo}
            indexes.open([each.stage_key for each in keyed.steps if each.stored])
        cost_ms += step.node.stage.cost_ms * wanted
        for parent in step.parents:
            needed[parent] |= wanted
            if isinstance(parent, Source) and parent not in CHEAP_TO_READ:
                cost_ms += MS_PER_MEGAPIXEL * keyed.megapixels() * wanted
    return Plan(items, todo, outputs, stored, cost_ms), failed_at


def _recall(index: Index, hashes: np.ndarray, step: Step) -> list[tuple[int, Failure]]:
    with suppress(DamagedPackError):
        return [
            (row, Failure(step.roles[position], reason, is_lasting=True))
            for row, (position, reason) in index.failures(hashes)
        ]
    index.refresh()
    return []
