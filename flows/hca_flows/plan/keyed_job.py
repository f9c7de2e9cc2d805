"""A job with every key known: its steps, and the hash of each input file."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version

import numpy as np

from hca_core.stage import Node
from hca_flows.plan.job import Job
from hca_flows.plan.keys import Step
from hca_storage.files.hashing import digest, input_hashes


@dataclass(frozen=True, eq=False)
class KeyedJob:
    job: Job
    step_of: dict[Node, Step]
    digests: dict[str, np.ndarray]
    """Each item's file by role; empty where there is none, or it cannot be read."""
    megapixels: Callable[[], float]
    """The rough size of its files, for which a few are opened."""
    _input_hashes: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.job.dataset)

    @cached_property
    def steps(self) -> list[Step]:
        return in_order(self.step_of)

    @cached_property
    def targets(self) -> list[Step]:
        return [self.step_of[node] for node in self.job.targets()]

    @cached_property
    def identity(self) -> str:
        """A hash of the steps, and of the files' names, places and contents."""
        job, dataset = self.job, self.job.dataset
        parts = [
            version("hca-saliency"),
            [job.command, list(job.maps), job.min_confidence],
            [[step.stage_key, step.roles] for step in self.steps],
            dataset.folders(),
            [digest(" ".join(f.name for f in files if f)) for files in dataset.files.values()],
            [digest(column.tobytes()) for column in self.digests.values()],
            [digest(json.dumps(column)) for column in dataset.details.items()],
            list(dataset.unlisted),
        ]
        return digest(json.dumps(parts))

    def input_hashes(self, step: Step) -> np.ndarray:
        if step.roles not in self._input_hashes:
            columns = [self.digests[role] for role in step.roles]
            self._input_hashes[step.roles] = input_hashes(columns)
        return self._input_hashes[step.roles]


def in_order(steps: dict[Node, Step]) -> list[Step]:
    """Inputs first."""
    return sorted(dict.fromkeys(steps.values()), key=lambda step: (step.depth, step.name))
