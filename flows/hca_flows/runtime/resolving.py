"""From a job to its keys: hashing its files and weights, and choosing the networks' precision."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version

import numpy as np

from hca_core.stage import IMAGE, PROMPTS, Node, walk
from hca_core.weights import WeightsError, locate_weights
from hca_flows.plan.batch import Failure
from hca_flows.plan.code import CodeReader
from hca_flows.plan.job import Job
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.plan.keys import Step, has_auto_precision, resolve
from hca_flows.plan.mask_survey import MaskSurvey, sample_of, survey_masks
from hca_flows.results.state import RunState
from hca_flows.runtime.errands import Errands
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.sampling import mean_megapixels
from hca_storage.files.access import single_file
from hca_storage.files.hashing import DigestMemory, digest
from hca_storage.files.locations import UNASKED
from hca_storage.files.redaction import unreadable
from hca_storage.store.format import note_precision, precisions_used
from hca_storage.store.index import Indexes
from hca_storage.store.notes import read_note, write_note

SIZES_SAMPLED = 3

Hashed = dict[str, tuple[np.ndarray, dict[int, OSError]]]  # digests and errors, by role


class Resolver:
    """The first partition settles the precision, and the first with masks how they are read."""

    def __init__(self, job: Job, errands: Errands) -> None:
        self.job, self.errands, self.store = job, errands, errands.store
        self.memory = DigestMemory(self.store, writable=not errands.options.dry_run)
        self.indexes = Indexes(self.store, self.memory.writable)
        self.survey: MaskSurvey | None = None
        self.notes: list[str] = []
        self._scores: dict[str, Node] = {}
        self._precision, self._megapixels = "", 0.0
        self._weights, self._code = cache(partial(_weights, self.memory)), CodeReader()
        self._steps = cache(self._resolve)

    def job_for(self, dataset: Dataset) -> Job:
        if any(PROMPTS in node.sources for node in self._nodes(has_masks=False)):
            prompts = self.job.prompts.files_for(dataset.files["image"])
            dataset = replace(dataset, files={**dataset.files, PROMPTS.role: prompts})
        if "mask" not in dataset.files or not self.job.maps:
            return replace(self.job, dataset=dataset)
        if not self.survey:
            self.survey = self._survey(dataset)
            self._scores = self.survey.scores(self.job.maps)
        return replace(self.job, dataset=dataset, survey=self.survey, scores=self._scores)

    def steps(self, has_masks: bool) -> dict[Node, Step] | None:
        """None until a partition has settled what they depend on."""
        has_masks = has_masks and bool(self.job.maps)
        is_settled = self._precision and (self.survey or not has_masks)
        return self._steps(self._precision, has_masks) if is_settled else None

    def scores_in(self, steps: dict[Node, Step]) -> dict[str, Node]:
        return {method: node for method, node in self._scores.items() if node in steps}

    def state_of(self, dataset: Dataset, scope: str = "", is_new: bool = False) -> RunState:
        """The state before any work. Workers hash the files whose digests are not known."""
        job = self.job_for(dataset)
        dataset, nodes = job.dataset, self._nodes(bool(job.scores))
        roles = [role for role in dataset.files if any(role in node.roles for node in nodes)]
        hashed, new_photos = {}, len(dataset) * is_new
        for role in roles:
            spread = partial(self.errands.spread, kind=role.partition(":")[0])
            before = self.memory.files_read
            hashed[role] = self.memory.digests(dataset.files[role], spread, scope)
            new_photos += (self.memory.files_read - before) * (role == IMAGE.role)
        stages = {node.stage for node in walk(*nodes) if node.stage.network}
        if stages and new_photos and not self._precision:
            self._measure_files(dataset)  # now, or it would wait for a child to import torch
            self.errands.expect_networks(new_photos, sum(stage.cost_ms for stage in stages))
        self._precision = self._precision or self._choose_precision(job, hashed)
        return self._state(job, hashed, self._precision, partial(self._measure_files, dataset))

    def _nodes(self, has_masks: bool) -> list[Node]:
        job = replace(self.job, scores=self._scores if has_masks else {})
        return [*job.targets(), *(picture.node for picture in job.pictures)]

    def _resolve(self, precision: str, has_masks: bool) -> dict[Node, Step]:
        return resolve(self._nodes(has_masks), self._weights, precision, self._code)

    def _state(
        self, job: Job, hashed: Hashed, precision: str, megapixels: Callable[[], float]
    ) -> RunState:
        digests = {role: column for role, (column, _) in hashed.items()}
        keyed = KeyedJob(job, self._steps(precision, bool(job.scores)), digests, megapixels)
        state = RunState(keyed, self.indexes, self.errands.options.retry_failed)
        for item, reason in job.dataset.missing.items():
            state.fail(item, Failure("", reason))
        for role, (_, errors) in hashed.items():
            for item, error in errors.items():
                is_listed = bool(job.dataset.files[role][item].fault)  # type: ignore[union-attr]
                state.fail(item, Failure(role, unreadable(error), is_lasting=is_listed))
        return state

    def _choose_precision(self, job: Job, hashed: Hashed) -> str:
        if not any(map(has_auto_precision, walk(*self._nodes(False)))):
            return "auto"
        work = {
            name: self._state(job, hashed, name, float).plan().network_items
            for name in precisions_used(self.store)
        }
        precision = choose_precision(work, len(job.dataset), self.errands.cluster.fit_precisions)
        if self.memory.writable and precision not in work:
            note_precision(self.store, precision)
        return precision

    def _measure_files(self, dataset: Dataset) -> float:
        """Only to decide the workers and batches, so a dry run need not know."""
        if not self._megapixels and self.memory.writable:
            files = next(iter(dataset.files.values()))
            sample = files[:: math.ceil(len(files) / SIZES_SAMPLED)]
            self._megapixels = self.errands.glance(mean_megapixels, sample) + 1e-4
        return self._megapixels

    def _survey(self, dataset: Dataset) -> MaskSurvey:
        sample = sample_of(dataset)
        has_all_photos = all(dataset.files.get("image", [None]))
        files = [file for column in sample.files.values() for file in column if file]
        stamps = [file.digest or file.fault or [file.address, file.version] for file in files]
        stated = self.job.masks.model_dump(mode="json")
        name = digest(json.dumps([version("hca-saliency"), stamps, stated, has_all_photos]))
        self.notes.append(name)
        if note := read_note(self.store, name):
            return MaskSurvey.model_validate(note[0])
        self.errands.expect_scoring(len(dataset))
        survey = self.errands.glance(survey_masks, sample, self.job.masks, has_all_photos)
        can_change = any(not file.digest and file.version in ("", UNASKED) for file in files)
        if self.memory.writable and not can_change:
            write_note(self.store, name, survey.model_dump(mode="json"))
        return survey


def choose_precision(
    work: dict[str, int], images: int, fit_precisions: Callable[[], list[str]]
) -> str:
    """The machine's fastest, unless the store has most of the features in another that suits it.

    ``work`` is how many images would need the network, for each precision that the store has.
    """
    for name in work:
        if not work[name]:  # so there is no need to start torch, or a cluster, in order to ask
            return name
    fastest, *slower = fit_precisions()
    costs = {fastest: work.get(fastest, images)} | {n: 2 * work[n] for n in slower if n in work}
    return min(costs, key=costs.__getitem__)


def _weights(memory: DigestMemory, name: str) -> tuple[str, str]:
    path = str(locate_weights(name).absolute())
    digests, errors = memory.digests([single_file(path)])
    for error in errors.values():
        raise WeightsError(f"{name} {unreadable(error)}")
    return name if "://" in name else path, digests[0].decode()
