"""A job with every key known: its steps, and the hash of each input file."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hca_core.stage import Node
from hca_flows.plan.job import Job
from hca_flows.plan.keys import Step
from hca_storage.files.hashing import input_hashes
from hca_storage.images.sampling import typical_megapixels

MS_PER_MEGAPIXEL = 8  # to decode or encode a file, and pass over its pixels


@dataclass(frozen=True, eq=False)
class KeyedJob:
    job: Job
    step_of: dict[Node, Step]
    digests: dict[str, np.ndarray]
    """Each item's file by role; empty where there is none, or it cannot be read."""
    _input_hashes: dict[tuple[str, ...], np.ndarray] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.job.dataset)

    @cached_property
    def steps(self) -> list[Step]:
        """Inputs first."""
        return sorted(dict.fromkeys(self.step_of.values()), key=lambda s: (s.depth, s.name))

    @cached_property
    def targets(self) -> list[Step]:
        return [self.step_of[node] for node in self.job.targets()]

    @cached_property
    def file_ms(self) -> float:
        return MS_PER_MEGAPIXEL * typical_megapixels(next(iter(self.job.dataset.files.values())))

    def input_hashes(self, step: Step) -> np.ndarray:
        if step.roles not in self._input_hashes:
            columns = [self.digests[role] for role in step.roles]
            self._input_hashes[step.roles] = input_hashes(columns)
        return self._input_hashes[step.roles]
