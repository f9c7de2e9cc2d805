"""Cutting a plan into batches."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hca_flows.plan.batch import Batch, Context, Item, ShardOutput
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.planner import Plan

USUAL_SIZE, FEWEST = 64, 4
KEPT_MEGAPIXELS = 50
CHEAP_MS = 20  # where an item costs less than this, a batch holds more of them
CHEAP_BATCHES = 8
MOST_COPIES = 1024  # identical files share a batch, up to this many


def cut_into_batches(
    keyed: KeyedJob, plan: Plan, context: Context, size: int | None, slots: int = 1
) -> Iterator[Batch]:
    """Even batches of at most ``size`` distinct items, made only as they are asked for."""
    rows = np.flatnonzero(plan.busy)
    if not len(rows):
        return
    if not size:  # few enough for a worker to keep each photo from its first stage to its last
        size = round(np.clip(KEPT_MEGAPIXELS // max(keyed.megapixels(), 0.1), FEWEST, USUAL_SIZE))
    if plan.cost_ms.max() < CHEAP_MS:
        size *= CHEAP_BATCHES
    content = next(iter(keyed.digests.values()))[plan.items[rows]]
    _, firsts, groups = np.unique(content, return_index=True, return_inverse=True)
    order = np.argsort(firsts[groups], kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    count = min(math.ceil(len(starts) / size / slots) * slots, len(starts))
    cuts = [part[0] for part in np.array_split(starts, count)][1:]
    for part in np.split(rows[order], cuts):
        for start in range(0, len(part), max(size, MOST_COPIES)):
            yield _batch(
                keyed, plan, np.sort(part[start : start + max(size, MOST_COPIES)]), context
            )


def as_one_batch(keyed: KeyedJob, plan: Plan, context: Context, shard: ShardOutput) -> Batch:
    return replace(_batch(keyed, plan, np.arange(len(keyed)), context), shard=shard)


def _batch(keyed: KeyedJob, plan: Plan, rows: np.ndarray, context: Context) -> Batch:
    items = [_item(keyed, number) for number in plan.items[rows].tolist()]

    def chosen(flags: np.ndarray) -> list[Item]:
        return [item for item, flag in zip(items, flags[rows], strict=True) if flag]

    return Batch(
        context,
        items,
        todo={step: some for step, flags in plan.todo.items() if (some := chosen(flags))},
        outputs={out: some for out, flags in plan.outputs.items() if (some := chosen(flags))},
        stored={
            item.key(step): pack
            for step, packs in plan.stored.items()
            for item, pack in zip(items, packs[rows], strict=True)
            if pack
        },
    )


def _item(keyed: KeyedJob, number: int) -> Item:
    files = {role: keyed.job.dataset.files[role][number] for role in keyed.digests}
    return Item(
        number,
        keyed.job.dataset.names[number],
        files={role: file for role, file in files.items() if file and keyed.digests[role][number]},
        digests={role: column[number].decode() for role, column in keyed.digests.items()},
    )
