"""Why a plan runs what it does, in the user's terms: "sca.steps 8 → 10", "3 new images"."""

import itertools
from collections import Counter, defaultdict
from typing import Literal, NamedTuple

import numpy as np

from hca_flows.planner import Plan, Planner
from hca_flows.steps import Parts, Step
from hca_storage.index import ABSENT
from hca_storage.runs import read_inputs, read_runs

RECENT_RUNS = 30
RIVALS = 6


def explain(planner: Planner, plan: Plan) -> dict[str, dict[str, int]]:
    """For each stage with work to do, how many images run for each reason."""
    runs = list(itertools.islice(read_runs(planner.store), RECENT_RUNS))
    earlier = {step["recipe"]: step for run in reversed(runs) for step in run["steps"]}
    latest = {step["recipe"] for step in runs[0]["steps"]} if runs else set()
    seen = {role: np.zeros(len(planner.dataset), dtype=bool) for role in planner.digests}
    for run in {run["inputs"]: run for run in runs}.values() if plan.todo else ():
        for column in read_inputs(planner.store, run)[1].values():
            for role, digests in planner.digests.items():
                seen[role] |= np.isin(digests, column)

    reasons: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for step, todo in plan.todo.items():
        left = np.zeros(len(planner.dataset), dtype=bool)
        left[plan.items[todo]] = True
        left &= planner.computed[step.name]

        def blame(
            reason: str, items: np.ndarray, step: Step = step, left: np.ndarray = left
        ) -> None:
            reasons[step.name][reason] = reasons[step.name].get(reason, False) | (left & items)
            left &= ~items

        blame("failed before", planner.index(step.recipe).find(planner.subjects(step))[1])
        rivals = [
            (recipe not in latest, differences(other["parts"], step.parts), recipe)
            for recipe, other in earlier.items()
            if other["stage"] == step.name and recipe != step.recipe
        ]
        if step.recipe not in earlier:
            rivals.sort(key=lambda rival: (len(rival[1]), rival[0]))
            for _, changes, recipe in rivals[:RIVALS]:
                held = planner.index(recipe).find(planner.subjects(step))[0] != ABSENT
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
    for key in new:
        if key in old and old[key] != new[key]:
            name, before, after = (
                key.removeprefix("code:"),
                ", ".join(old[key]),
                ", ".join(new[key]),
            )
            text = f"{name} {before} → {after}"
            if key.startswith("code:"):  # a library has a version, a module only a digest
                changes.append(Change("code", text if "." in after else f"code of {name}"))
            else:
                changes.append(
                    Change("settings", f"other {key}" if key.endswith(".weights") else text)
                )
    # Such parts mean another method, which is a worse explanation than any setting.
    return changes + [Change("code", "")] * len(old.keys() ^ new.keys())


def _summary(changes: list[Change], step: Step) -> str:
    texts = [change.text for change in changes]
    if step.node.label and len(texts) == 1 and texts[0].startswith("superpixels.scales"):
        return f"new scale {step.node.label}"
    return "; ".join(filter(None, texts[:4])) or "other stages before it"
