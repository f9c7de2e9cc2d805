"""Why a plan runs what it does, in the user's terms: "sca.steps 8 → 10", "3 new images"."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Parts, Step
from hca_flows.plan.planner import Plan
from hca_storage.store.index import Indexes
from hca_storage.store.runs import read_inputs, read_runs, tables_of

RECENT_RUNS = 30
RIVALS = 6


class Explainer:
    """Compares plans with the store's recent runs."""

    def __init__(self, indexes: Indexes) -> None:
        self.indexes = indexes
        runs = list(itertools.islice(read_runs(indexes.store), RECENT_RUNS))
        self._earlier = {step["recipe"]: step for run in reversed(runs) for step in run["steps"]}
        self._latest = {step["recipe"] for step in runs[0]["steps"]} if runs else set()
        self._tables = list({table: 0 for run in runs for table in tables_of(run)})[:RECENT_RUNS]

    def explain(
        self, keyed: KeyedJob, plan: Plan, computed: dict[str, np.ndarray]
    ) -> dict[str, dict[str, int]]:
        """For each stage with work to do, how many images run for each reason."""
        seen = cache(partial(self._seen, keyed))
        reasons: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for step, todo in plan.todo.items():
            left, found = np.zeros(len(keyed), dtype=bool), reasons[step.name]
            left[plan.items[todo]] = True
            left &= computed[step.name]
            for reason, items in self._candidates(keyed.input_hashes(step), step, seen):
                found[reason] = found.get(reason, False) | (left & items)
                if not (left := left & ~items).any():
                    break
        return {
            stage: dict(+Counter({reason: int(items.sum()) for reason, items in found.items()}))
            for stage, found in reasons.items()
        }

    def _candidates(
        self, hashes: np.ndarray, step: Step, seen: Callable[[], dict[str, np.ndarray]]
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each reason with the items that it would explain, the most telling first."""
        yield "failed before", self.indexes[step.stage_key].find(hashes)[1]
        rivals = [
            (stage_key not in self._latest, differences(other["parts"], step.parts), stage_key)
            for stage_key, other in self._earlier.items()
            if other["stage"] == step.name and step.stage_key not in self._earlier
        ]
        rivals.sort(key=lambda rival: (len(rival[1]), rival[0]))
        for _, changes, stage_key in rivals[:RIVALS]:
            yield _summary(changes, step), self.indexes[stage_key].find(hashes)[0] != ""
        for role in step.roles:
            yield f"new {role.partition(':')[0]}", ~seen()[role]
        yield "not in the store", np.ones(len(hashes), dtype=bool)

    def _seen(self, keyed: KeyedJob) -> dict[str, np.ndarray]:
        seen = {role: np.zeros(len(keyed), dtype=bool) for role in keyed.digests}
        for table in self._tables:
            for column in read_inputs(self.indexes.store, table)[1].values():
                for role, digests in keyed.digests.items():
                    seen[role] |= np.isin(digests, column)
        return seen


class Change(NamedTuple):
    kind: Literal["code", "settings"]
    text: str
    """Empty for a part that only one side has."""


def differences(old: Parts, new: Parts) -> list[Change]:
    changes = []
    for key in new | old:
        name = key.removeprefix("code:")
        before, after = (", ".join(parts.get(key, ())) for parts in (old, new))
        if before == after:
            continue
        if name.startswith(("hca_core.", "hca_storage.", "hca_flows.")):  # listed only if edited
            changes.append(Change("code", f"code of {name}"))
        elif key not in old or key not in new:
            # That means another method, which is a worse explanation than any setting.
            changes.append(Change("code", ""))
        elif key.startswith("code:"):  # a module has only a digest, which says nothing
            is_version = "." in after or after.startswith("version")
            changes.append(
                Change("code", f"{name} {before} → {after}" if is_version else f"code of {name}")
            )
        elif key.endswith(".weights") or key == "model.data":
            changes.append(Change("settings", f"other {key}"))
        else:
            changes.append(Change("settings", f"{name} {before} → {after}"))
    return changes


def _summary(changes: list[Change], step: Step) -> str:
    texts = [change.text for change in changes]
    if step.node.label and len(texts) == 1 and texts[0].startswith("superpixels.scales"):
        return f"new scale {step.node.label}"
    return "; ".join(list(filter(None, texts))[:4]) or "other stages before it"
