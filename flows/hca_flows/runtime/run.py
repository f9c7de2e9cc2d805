"""One run of a job: what it holds while it lasts, and its partitions in turn."""

import itertools
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

from hca_core.basics.hardware import resolve_device
from hca_flows.plan.batch import Context
from hca_flows.plan.job import Job
from hca_flows.plan.planner import Plan
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.run_record import RunRecord
from hca_flows.results.state import RunState
from hca_flows.runtime.accounts import Accounts
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.ledger import Ledger, Position
from hca_flows.runtime.listings import Listed, first_images, listings
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.progress import Progress
from hca_flows.runtime.resolving import Resolver
from hca_flows.summary import Summary
from hca_storage.errors import InputError
from hca_storage.files.hashing import digest
from hca_storage.store.runs import new_run_id


class Run:
    """Making one raises if the job would harm a file. It computes nothing."""

    def __init__(self, job: Job, errands: Errands) -> None:
        self.errands, self.options, self.store = errands, errands.options, errands.store
        started, self.job = time.time(), _limited(job, errands)
        self.summary, self.resolver = Summary(images=0), Resolver(self.job, errands)
        self._listings = listings(errands, self.job.shards)
        first = self._first_state()
        self.writer: OutputWriter | None = None
        self.loose: Partition | None = None
        if job.out is not None:
            self.writer = OutputWriter(first.keyed, self.resolver.memory, self.options.clean)
        if len(self.job.dataset):
            self.loose = Partition(first, Position(number=-1), self.writer)
        if self.writer:
            self.writer.reserve_rest(first if self.loose else None)
        self.ledger = Ledger(self.job, self.summary, self.resolver.indexes)
        self.accounts = Accounts(self.ledger, self.resolver, self.writer, self.loose)
        self.record = RunRecord(self.store, new_run_id(), first.keyed, self.summary, started)
        self.progress = Progress(self.options.quiet, len(self.job.shards) + bool(self.loose))
        self._context = Context(
            run_id=self.record.id,
            store=self.store.url,
            out=self.writer.folder.url if self.writer else None,
            variant=self.writer.variant if self.writer else "",
            device=self.options.device,
        )

    def _first_state(self) -> RunState:
        """Of the loose files, or else of the first shard that has a photo. It settles the keys."""
        dataset, ahead = self.job.dataset, []
        while not len(dataset) and (listed := next(self._listings, None)):
            ahead.append(listed)
            dataset = self.job.with_masks(listed.dataset())
        if not len(dataset):
            raise InputError(self.job.describe_emptiness([each.dataset() for each in ahead]))
        self._listings = itertools.chain(ahead, self._listings)
        logging.getLogger(__name__).info("%s", self.resolver.job_for(dataset).describe(bool(ahead)))
        if not ahead:
            return self.resolver.state_of(dataset)
        return self.resolver.state_of(dataset, ahead[-1].shard.name, ahead[-1].is_new)

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Hold the output folder and a lease on the store, and keep the run's record."""
        with ExitStack() as stack:
            if self.writer:
                stack.enter_context(self.writer.open(self._context))
            stack.enter_context(self.record.kept())
            stack.callback(self.progress.close)
            self.errands.is_under_way = True
            yield
            self.resolver.indexes.save()
            entries = self.ledger.entries()
            self.record.close(
                inputs=[entry.inputs for entry in entries],
                tables=[entry.position.note for entry in entries],
                notes=[*self.resolver.notes, *filter(None, (e.position.listing for e in entries))],
            )

    def context(self, plan: Plan) -> Context:
        is_here = not self.options.is_remote
        if plan.is_accelerated and is_here and resolve_device(self._context.device) == "cpu":
            self._context = replace(self._context, device="cpu")  # or each worker would find out
        return self._context

    def partitions(self) -> Iterator[Partition]:
        """Each as soon as it is listed. Shards with nothing left to do are only added up."""
        if self.loose:
            self.progress.note_partition()
            yield self.loose
        for number, listed in enumerate(self._listings):
            self.progress.note_partition()
            if partition := self._open(number, listed):
                yield partition

    def _open(self, number: int, listed: Listed) -> Partition | None:
        shard, head = listed.shard, listed.listing.head

        @cache
        def state() -> RunState:
            return self.resolver.state_of(self.job.with_masks(listed.dataset()), shard.name)

        content = digest(f"{head}")
        if self.job.mask_files or self.job.prompts.marks or not head["is_closed"]:
            # Files outside it count too.
            content, steps = digest(content + state().keyed.identity), state().keyed.step_of
        else:
            steps = self.resolver.steps(bool(head["masks"])) or state().keyed.step_of
        self.record.note_steps(replace(self.job, scores=self.resolver.scores_in(steps)), steps)
        name = self.ledger.note_name(content, shard, steps)
        position = Position(number, shard, content, listed.note, name)
        note = self.ledger.recall(name, self.options.retry_failed)
        if note and (not self.writer or self.writer.files.holds(shard.name, note["output"])):
            self.ledger.pass_by(position, note)
            return None
        return Partition(state(), position, self.writer)


def _limited(job: Job, errands: Errands) -> Job:
    if not (limit := errands.options.limit):
        return job
    dataset = job.dataset.select(range(min(limit, len(job.dataset))))
    if "mask" in dataset.files and "image" in dataset.files and not dataset.count("mask"):
        del dataset.files["mask"]
    shards = first_images(errands, job.shards, limit - len(dataset))
    return replace(job, dataset=dataset, shards=shards)
