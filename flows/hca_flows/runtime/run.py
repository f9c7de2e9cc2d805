"""One run of a job, and the steps that it takes. ``flow`` puts them in order."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hca_core.basics.hardware import resolve_device
from hca_flows.plan.batch import Context
from hca_flows.plan.job import Counts, Finished, Job
from hca_flows.plan.planner import Plan
from hca_flows.plan.reasons import Explainer
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.run_record import RunRecord
from hca_flows.results.scores import gather, tally
from hca_flows.results.state import RunState
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.ledger import Ledger, all_reused
from hca_flows.runtime.listings import Listed, first_images, listings
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.progress import Progress
from hca_flows.runtime.resolving import Resolver
from hca_flows.summary import Summary
from hca_storage.datasets.dataset import Dataset, joined
from hca_storage.datasets.matching import match
from hca_storage.errors import InputError
from hca_storage.files.hashing import digest
from hca_storage.files.redaction import printable
from hca_storage.store.runs import new_run_id


class Whereabouts(NamedTuple):
    """A partition's place in the ledger."""

    number: int
    listing: str = ""
    note: str = ""
    """A shard's is known before any work."""


class Run:
    """Making one raises if the job would harm a file. It computes nothing."""

    def __init__(self, job: Job, errands: Errands) -> None:
        self.errands, self.options, self.store = errands, errands.options, errands.store
        self.started, self.job = time.time(), _limited(job, errands)
        self.summary, self.resolver = Summary(images=0), Resolver(self.job, errands)
        self.ledger = Ledger(self.job, self.summary, self.resolver.indexes)
        self._listings = listings(errands, self.job.shards)
        self._places: dict[Partition, Whereabouts] = {}
        first = self._first_state()
        self.writer = (
            None
            if job.out is None
            else OutputWriter(first.keyed, self.resolver.memory, self.options.clean)
        )
        self.loose = Partition(first, self.writer) if len(self.job.dataset) else None
        if self.writer:
            self.writer.reserve_rest(first if self.loose else None)
        self.record = RunRecord(self.store, new_run_id(), first.keyed, self.summary, self.started)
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
            dataset = self._with_masks(listed.dataset())
        if not len(dataset):
            raise InputError(self.job.describe_emptiness([each.dataset() for each in ahead]))
        self._listings = itertools.chain(ahead, self._listings)
        if not self.options.quiet:
            print(printable(self.resolver.job_for(dataset).describe(bool(ahead))), file=sys.stderr)
        return self.resolver.state_of(dataset, ahead[-1].shard.name if ahead else "")

    def context(self, plan: Plan) -> Context:
        is_here = not self.options.is_remote
        if plan.is_accelerated and is_here and resolve_device(self._context.device) == "cpu":
            self._context = replace(self._context, device="cpu")  # or each worker would find out
        return self._context

    def partitions(self) -> Iterator[Partition]:
        """Each as soon as it is listed. Shards with nothing left to do are only added up."""
        if self.loose:
            self.progress.note_partition()
            self._places[self.loose] = Whereabouts(-1)
            yield self.loose
        for number, listed in enumerate(self._listings):
            self.progress.note_partition()
            if partition := self._open(number, listed):
                yield partition

    def _open(self, number: int, listed: Listed) -> Partition | None:
        shard, head, state = listed.shard, listed.listing.head, None
        content, steps = digest(f"{head}"), self.resolver.steps(bool(head["masks"]))
        if self.job.mask_files or not head["is_closed"] or not steps:
            state = self.resolver.state_of(self._with_masks(listed.dataset()), shard.name)
            steps = state.keyed.step_of
            if self.job.mask_files or not head["is_closed"]:  # other files count too
                content = digest(content + state.keyed.identity)
        name = self.ledger.note_name(content, shard, steps)
        self.record.note_steps(replace(self.job, scores=self.resolver.scores_in(steps)), steps)
        note = self.ledger.recall(name, self.options.retry_failed)
        if note and (not self.writer or self.writer.files.holds(shard.name, note["output"])):
            self.ledger.enter(number, shard, listed.note, name, note)
            self.ledger.totals.add(all_reused(note), note["sums"])
            return None
        state = state or self.resolver.state_of(listed.dataset(), shard.name)
        partition = Partition(state, self.writer, shard, content)
        self._places[partition] = Whereabouts(number, listed.note, name)
        return partition

    def _with_masks(self, dataset: Dataset) -> Dataset:
        if self.job.mask_files:
            dataset.files["mask"] = match(dataset.names, self.job.mask_files)
            if not dataset.count("mask"):
                del dataset.files["mask"]
        return dataset

    def describe_plan(self) -> Summary:
        """What a dry run shows."""
        explainer, is_changed = Explainer(self.resolver.indexes), False
        for partition in self.partitions():
            partition.claim_rest()
            part, state = tally(partition.state, partition.shard), partition.state
            for stage, reasons in explainer.explain(
                state.keyed, partition.first_plan, state.computed
            ).items():
                part.stages[stage]["reasons"] = reasons
            self.ledger.totals.add(part, {}) if self.job.shards else self._adopt(part)
            is_changed |= bool(self._places.pop(partition))
        if self.writer:
            if self.job.shards:
                self.writer.due_documents(
                    "" if is_changed else self.ledger.identity(), self._counts()
                )
            self.writer.tally(self.summary)
        return self.summary

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Hold the output folder and a lease on the store, and keep the run's record."""
        with ExitStack() as stack:
            if self.writer:
                stack.enter_context(self.writer.open(self._context))
            stack.enter_context(self.record.kept())
            stack.callback(self.progress.close)
            yield
            self.resolver.indexes.save()
            entries = [self.ledger.entries[number] for number in sorted(self.ledger.entries)]
            notes = [*self.resolver.notes, *filter(None, (each.listing for each in entries))]
            self.record.close([e.inputs for e in entries], [e.note for e in entries], notes)

    def sum_up(self, partition: Partition) -> None:
        """Read its scores. Raises ``DamagedPackError`` if any must be made again."""
        state, shard = partition.state, partition.shard
        part = tally(state, shard)
        finished = gather(part, state, shard, self.errands.glance)
        if partition not in self._places:
            self._report_on_sample(finished)
            return
        number, listing, name = self._places[partition]
        name = name or self.ledger.note_name(state.identity(), None, state.keyed.step_of)
        head = None if shard else self.ledger.recall(name, retry_failed=False)
        if not head:
            output = (
                self.writer.shard_key(state, shard, partition.content)
                if self.writer and shard
                else ""
            )
            head = self.ledger.write(name, state, part, finished, output)
        self.ledger.enter(number, shard, listing, name, head)
        if self.job.shards:
            self.ledger.totals.add(part, head["sums"])
        else:
            self._adopt(part)
            self._write_documents(finished, state.identity())
        del self._places[partition]

    def review(self) -> Iterator[Partition]:
        """After the last shard: a sample of the images, if the report must be written."""
        if not self.job.shards:
            return
        self.ledger.totals.close()
        if not self.writer:
            return
        if self.writer.due_documents(self.ledger.identity(), self._counts()):
            parts = [self._with_masks(dataset) for _, dataset in self.ledger.sample()]
            if self.loose:
                done = np.flatnonzero(self.loose.state.done()).tolist()
                parts.insert(0, self.job.dataset.select(done))
            if parts := [part for part in parts if len(part)]:
                yield Partition(self.resolver.state_of(joined(parts), "sample"))
                return
        self.writer.mark_outdated()
        self.writer.tally(self.summary)

    def _report_on_sample(self, finished: Finished) -> None:
        totals, summary = self.ledger.totals, self.summary
        whole = replace(
            finished,
            evaluations={
                name: totals.over_all(name, e) for name, e in finished.evaluations.items()
            },
            failed=summary.failed,
            resized=summary.resized_files,
            counts=self._counts(),
            loose=int(self.loose.state.done().sum()) if self.loose else 0,
        )
        self._write_documents(whole, self.ledger.identity())

    def _counts(self) -> Counts:
        summary = self.summary
        return Counts(summary.images, summary.failures, summary.scored, bool(self.resolver.survey))

    def _adopt(self, part: Summary) -> None:
        """A run without shards has one partition, whose summary is the run's."""
        vars(self.summary).update(vars(part), run=self.summary.run)

    def _write_documents(self, finished: Finished, identity: str) -> None:
        finished.column_types, finished.tables = self.ledger.column_types, self.ledger.tables
        self.summary.details = finished
        if self.writer:
            self.writer.write_documents(finished, identity)
            self.writer.tally(self.summary)


def _limited(job: Job, errands: Errands) -> Job:
    if not (limit := errands.options.limit):
        return job
    dataset = job.dataset.select(range(min(limit, len(job.dataset))))
    if "mask" in dataset.files and "image" in dataset.files and not dataset.count("mask"):
        del dataset.files["mask"]
    shards = first_images(errands, job.shards, limit - len(dataset))
    return replace(job, dataset=dataset, shards=shards)
