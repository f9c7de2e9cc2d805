"""What a run has come to: its counts, failures and scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hca_core.metrics import summarise
from hca_core.stage import Node
from hca_flows.batch import Failure
from hca_flows.job import Finished, Job
from hca_flows.planner import Plan, Planner
from hca_flows.steps import Step
from hca_flows.summary import Summary
from hca_storage.datasets import Dataset
from hca_storage.errors import DamagedPackError
from hca_storage.redaction import redact, unreadable


def tally(summary: Summary, planner: Planner, plan: Plan) -> None:
    """Enter the counts of a run whose first plan was ``plan``."""
    dataset, done = planner.dataset, _done(planner)
    summary.failed = [
        {"file": dataset.file_name(item), "reason": _blame(dataset, item, failure)}
        for item, failure in sorted(planner.failures.items())
    ]
    summary.failed += [
        {"file": redact(url), "reason": unreadable(error)}
        for url, error in dataset.unlisted.items()
    ]
    for stage, flags in planner.computed.items():
        computed = int((flags & done).sum())
        summary.stages[stage] = {"computed": computed, "reused": int(done.sum()) - computed}
    summary.written = sum(
        int((flags & planner.usable(output.step)).sum()) for output, flags in plan.outputs.items()
    )


def gather(summary: Summary, planner: Planner, job: Job, steps: dict[Node, Step]) -> Finished:
    """Read the scores and enter them. Raises ``DamagedPackError`` if any must be made again."""

    def read(node: Node, items: np.ndarray) -> Iterator[tuple[int, Any]]:
        step, count = steps[node], 0
        for position, result in planner.index(step.recipe).read(planner.subjects(step)[items]):
            count += 1
            yield int(items[position]), result
        if count < len(items) and step in planner.targets:
            raise DamagedPackError(f"results of {step.recipe} have vanished")

    done = scored = np.flatnonzero(_done(planner))
    for node in job.scores.values():
        scored = scored[planner.usable(steps[node])[scored]]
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
    return Finished(job, done, scored, evaluations, summary.failed, steps, planner.digests, read)


def _done(planner: Planner) -> np.ndarray:
    done = np.ones(len(planner.dataset), dtype=bool)
    done[list(planner.failures)] = False
    return done


def _blame(dataset: Dataset, item: int, failure: Failure) -> str:
    """The reason, after the name of the file at fault unless that is the item's own."""
    if failure.role in ("", next(iter(dataset.files))):
        return failure.reason
    return redact(f"{dataset.files[failure.role][item].url}: {failure.reason}")  # type: ignore[union-attr]
