"""Working backwards from what a job asks for to what the store lacks."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hca_core.stage import ORIENTATION, RGBA, Source
from hca_flows.batch import Failure, Output
from hca_flows.steps import Step
from hca_storage.concurrency import each_at
from hca_storage.datasets import Dataset
from hca_storage.digests import subjects
from hca_storage.errors import DamagedPackError
from hca_storage.folders import Folder
from hca_storage.index import ABSENT, Index
from hca_storage.sampling import typical_megapixels

MS_A_MEGAPIXEL = 8  # to decode or encode a file, and pass over its pixels


@dataclass
class Plan:
    """Each array has an entry for each of ``items``."""

    items: np.ndarray
    todo: dict[Step, np.ndarray]
    """Stored steps that must be computed, inputs first."""
    outputs: dict[Output, np.ndarray]
    stored: dict[Step, tuple[list[str], np.ndarray]]
    """The packs of a step's needed results: their names, and each item's number among them."""
    cost_ms: np.ndarray

    @property
    def busy(self) -> np.ndarray:
        return self.cost_ms > 0

    @property
    def network_items(self) -> int:
        return max((int(t.sum()) for s, t in self.todo.items() if s.node.stage.network), default=0)

    @property
    def is_accelerated(self) -> bool:
        return any(step.node.stage.accelerated for step in self.todo)


class Planner:
    """Holds what is known about a job's items, and plans for any of them at any time."""

    def __init__(
        self,
        dataset: Dataset,
        digests: dict[str, np.ndarray],
        steps: list[Step],
        targets: list[Step],
        store: Folder,
        *,
        retry_failed: bool = False,
        writable: bool = True,
    ) -> None:
        self.dataset, self.digests, self.targets = dataset, digests, targets
        self.steps = sorted(steps, key=lambda step: (step.depth, step.name))
        self.store, self.retry_failed, self.writable = store, retry_failed, writable
        self.unwritten: dict[Output, np.ndarray] = {}
        self.failures: dict[int, Failure] = {}
        self.computed: dict[str, np.ndarray] = {
            step.name: np.zeros(len(dataset), dtype=bool) for step in self.steps if step.stored
        }
        self.sound = {role: column != b"" for role, column in digests.items()}
        """By role, the items whose file is there and has not failed."""
        self._subjects: dict[tuple[str, ...], np.ndarray] = {}
        self._indexes: dict[str, Index] = {}

    def subjects(self, step: Step) -> np.ndarray:
        if step.roles not in self._subjects:
            self._subjects[step.roles] = subjects([self.digests[role] for role in step.roles])
        return self._subjects[step.roles]

    def index(self, recipe: str) -> Index:
        if recipe not in self._indexes:
            self._indexes[recipe] = Index(self.store, recipe, self.writable)
        return self._indexes[recipe]

    def refresh(self) -> None:
        """Take note of what has been committed or withdrawn since."""
        list(each_at(self.store.url, Index.refresh, self._indexes.values()))

    @cached_property
    def _file_ms(self) -> float:
        return MS_A_MEGAPIXEL * typical_megapixels(next(iter(self.dataset.files.values())))

    def fail(self, item: int, failure: Failure) -> None:
        """Give up on all that depends on one of an item's files. The rest goes on."""
        self.failures.setdefault(item, failure)
        for role in [failure.role] if failure.role in self.sound else self.sound:
            self.sound[role][item] = False

    def usable(self, step: Step) -> np.ndarray:
        return np.logical_and.reduce([self.sound[role] for role in step.roles])

    def plan(self, items: np.ndarray | None = None) -> Plan:
        items = np.arange(len(self.dataset)) if items is None else items
        while (plan := self._plan(items)) is None:
            pass
        for step, todo in plan.todo.items():
            _, firsts = np.unique(self.subjects(step)[items[todo]], return_index=True)
            self.computed[step.name][items[todo][firsts]] = True
        return plan

    def _plan(self, items: np.ndarray) -> Plan | None:
        """None if it met stored failures, which change what is needed."""
        needed: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(items), dtype=bool))
        for step in self.targets:
            needed[step] |= self.usable(step)[items]
        outputs = {o: (left & self.usable(o.step))[items] for o, left in self.unwritten.items()}
        plan = Plan(items, {}, outputs, {}, np.zeros(len(items), dtype=np.float32))
        for output, wanted in outputs.items():
            needed[output.step] |= wanted
            if wanted.any():
                plan.cost_ms += (1 + self._file_ms) * wanted
        for step in reversed(self.steps):
            todo = needed.pop(step, None)
            if todo is None or not todo.any():
                continue
            if step.stored:
                index, wanted = self.index(step.recipe), self.subjects(step)[items]
                numbers, failed = index.find(wanted)
                if not self.retry_failed and (failed & todo).any():
                    self._recall_failures(index, items[failed & todo], step)
                    return None
                numbers[failed | ~todo] = ABSENT
                plan.stored[step] = index.packs, numbers
                todo = todo & (numbers == ABSENT)
                if todo.any():
                    plan.todo = {step: todo, **plan.todo}
            plan.cost_ms += step.node.stage.cost_ms * todo
            for parent in step.parents:
                needed[parent] |= todo
                if isinstance(parent, Source) and parent not in (RGBA, ORIENTATION) and todo.any():
                    plan.cost_ms += self._file_ms * todo
        return plan

    def _recall_failures(self, index: Index, items: np.ndarray, step: Step) -> None:
        try:
            for position, failure in index.failures(self.subjects(step)[items]):
                self.fail(int(items[position]), Failure(step.roles[failure.source], failure.reason))
        except DamagedPackError:
            index.refresh()
