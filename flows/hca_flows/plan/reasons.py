"""Why a plan runs what it does, in the user's terms: "sca.steps 8 → 10", "3 new images"."""

import itertools
from collections import Counter, defaultdict
from typing import Literal, NamedTuple

import numpy as np

from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Parts, Step
from hca_flows.plan.planner import Plan
from hca_storage.store.index import ABSENT, Indexes
from hca_storage.store.runs import read_inputs, read_runs

RECENT_RUNS = 30
RIVALS = 6


def explain(
    keyed: KeyedJob, indexes: Indexes, plan: Plan, computed: dict[str, np.ndarray]
) -> dict[str, dict[str, int]]:
    """For each stage with work to do, how many images run for each reason."""
    runs = list(itertools.islice(read_runs(indexes.store), RECENT_RUNS))
    earlier = {step["recipe"]: step for run in reversed(runs) for step in run["steps"]}
    latest = {step["recipe"] for step in runs[0]["steps"]} if runs else set()
    seen = {role: np.zeros(len(keyed), dtype=bool) for role in keyed.digests}
    for run in {run["inputs"]: run for run in runs}.values() if plan.todo else ():
        for column in read_inputs(indexes.store, run)[1].values():
            for role, digests in keyed.digests.items():
                seen[role] |= np.isin(digests, column)

    reasons: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for step, todo in plan.todo.items():
        left = np.zeros(len(keyed), dtype=bool)
        left[plan.items[todo]] = True
        left &= computed[step.name]

        def blame(
            reason: str, items: np.ndarray, step: Step = step, left: np.ndarray = left
        ) -> None:
            reasons[step.name][reason] = reasons[step.name].get(reason, False) | (left & items)
            left &= ~items

        blame("failed before", indexes[step.stage_key].find(keyed.input_hashes(step))[1])
        rivals = [
            (stage_key not in latest, differences(other["parts"], step.parts), stage_key)
            for stage_key, other in earlier.items()
            if other["stage"] == step.name and stage_key != step.stage_key
        ]
        if step.stage_key not in earlier:
            rivals.sort(key=lambda rival: (len(rival[1]), rival[0]))
            for _, changes, stage_key in rivals[:RIVALS]:
                held = indexes[stage_key].find(keyed.input_hashes(step))[0] != ABSENT
                blame(_summary(changes, step), held)
        for role in step.roles:
            blame(f"new {role.partition(':')[0]}", ~seen[role])
        blame("not in the store", left.copy())
    return {
        stage: dict(+Counter({reason: int(items.sum()) for reason, items in found.items()}))
        for stage, found in reasons.items()
    }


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
        elif key.endswith(".weights"):
            changes.append(Change("settings", f"other {key}"))
        else:
            changes.append(Change("settings", f"{name} {before} → {after}"))
    return changes


def _summary(changes: list[Change], step: Step) -> str:
    texts = [change.text for change in changes]
    if step.node.label and len(texts) == 1 and texts[0].startswith("superpixels.scales"):
        return f"new scale {step.node.label}"
    return "; ".join(list(filter(None, texts))[:4]) or "other stages before it"
