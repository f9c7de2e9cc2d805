"""What a partition has come to: its counts, failures and scores."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hca_core.metrics.scores import summarise
from hca_core.stage import Node
from hca_flows.plan.batch import Failure
from hca_flows.plan.job import Finished
from hca_flows.results.state import RunState
from hca_flows.summary import Summary
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.shards import Shard
from hca_storage.errors import DamagedPackError
from hca_storage.files.redaction import redact, unreadable


def tally(state: RunState, shard: Shard | None) -> Summary:
    """A partition's counts and failures."""
    dataset, done = state.keyed.job.dataset, state.done()
    summary, within = Summary(state.counts().images), f"{shard.name}/" if shard else ""
    summary.failed = [
        {"file": within + dataset.file_name(item), "reason": _blame(dataset, item, failure)}
        for item, failure in sorted(state.failures.items())
    ]
    summary.failed += [
        {"file": redact(url), "reason": unreadable(error)}
        for url, error in dataset.unlisted.items()
    ]
    for stage, flags in state.computed.items():
        computed = int((flags & done).sum())
        summary.stages[stage] = {"computed": computed, "reused": int(done.sum()) - computed}
    summary.seconds = {stage: round(seconds, 3) for stage, seconds in state.seconds.items()}
    summary.traceback = state.traceback
    summary.written = sum(
        int((flags & state.usable(output.step)).sum())
        for output, flags in state.due.items()
        if output.kind != "preview"
    )
    return summary


def gather(
    summary: Summary, state: RunState, shard: Shard | None, on_worker: Callable[..., Any]
) -> Finished:
    """Read the scores and enter them. Raises ``DamagedPackError`` if any must be made again."""
    keyed, job, steps = state.keyed, state.keyed.job, state.keyed.step_of

    def read(node: Node, items: np.ndarray) -> Iterator[tuple[int, Any]]:
        step, count = steps[node], 0
        for position, result in state.indexes[step.stage_key].read(keyed.input_hashes(step)[items]):
            count += 1
            yield int(items[position]), result
        if count < len(items) and step in keyed.targets:
            raise DamagedPackError(f"results of {step.stage_key} have vanished")

    done = scored = np.flatnonzero(state.done())
    for node in job.scores.values():
        scored = scored[state.usable(steps[node])[scored]]
    evaluations = {
        method: summarise(read(node, scored)) for method, node in job.scores.items() if len(scored)
    }
    summary.scored = len(scored) if evaluations else 0
    summary.metrics = {name: each.metrics for name, each in evaluations.items()}
    summary.resized = {name: len(each.resized) for name, each in evaluations.items()}
    summary.resized_files = {
        name: list(map(job.dataset.file_name, each.resized))
        for name, each in evaluations.items()
        if each.resized
    }
    maps = [steps[node] for node in job.maps.values() if isinstance(node, Node)]
    needed = [*maps, *(steps[node] for node in (job.rating, job.measures) if node)]
    return Finished(
        job=job,
        done=done,
        made=np.flatnonzero(np.all([state.usable(step) for step in needed], axis=0))
        if needed
        else done,
        scored=scored,
        evaluations=evaluations,
        failed=summary.failed,
        store=state.indexes.store.url,
        steps=steps,
        digests=keyed.digests,
        read=read,
        errors={item: _blame(job.dataset, item, each) for item, each in state.failures.items()},
        resized=summary.resized_files,
        counts=state.counts(summary.scored),
        loose=0 if shard else len(keyed),
        shard=shard,
        on_worker=on_worker,
    )


def _blame(dataset: Dataset, item: int, failure: Failure) -> str:
    """The reason, after the name of the file at fault unless that is the item's own."""
    if failure.role in ("", next(iter(dataset.files))):
        return failure.reason
    return redact(f"{dataset.files[failure.role][item].url}: {failure.reason}")  # type: ignore[union-attr]
