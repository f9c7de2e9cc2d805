"""Summing up a run's partitions, and writing its report."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hca_flows.plan.job import Counts, Finished
from hca_flows.plan.reasons import Explainer
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.scores import gather, tally
from hca_flows.runtime.ledger import Ledger
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.resolving import Resolver
from hca_flows.summary import Summary
from hca_storage.datasets.dataset import joined


class Accounts:
    """A run without shards has one partition, which gives the summary and the report by itself.

    A run with shards adds up its partitions, and reports on a sample of their images.
    """

    def __init__(
        self,
        ledger: Ledger,
        resolver: Resolver,
        writer: OutputWriter | None,
        loose: Partition | None,
    ) -> None:
        self.ledger, self.resolver, self.writer, self.loose = ledger, resolver, writer, loose
        self.job, self.summary = ledger.job, ledger.totals.summary

    def sum_up(self, partition: Partition) -> None:
        """Read its scores. Raises ``DamagedPackError`` if any must be made again."""
        state, position = partition.state, partition.position
        part = tally(state, partition.shard)
        finished = gather(part, state, partition.shard, self.resolver.errands.glance)
        if position is None:
            self._write_documents(self._over_all(finished), self.ledger.identity())
            return
        if position.shard:
            note = self.ledger.write(position.note, state, part, finished, partition.output_key())
        else:  # the loose files' failures are part of their note's name
            position = position._replace(
                note=self.ledger.note_name(state.identity(), None, state.keyed.step_of)
            )
            note = self.ledger.recall(position.note) or self.ledger.write(
                position.note, state, part, finished
            )
        part.no_subject = note["summary"]["no_subject"]
        self.ledger.enter(position, note)
        self._add(part, note["sums"])
        if not self.job.shards:
            self._write_documents(finished, state.identity())

    def review(self) -> Iterator[Partition]:
        """After the last shard: the sample, if the report must be written."""
        if not self.job.shards:
            return
        self.ledger.totals.close()
        if self.writer and self.writer.due_documents(self.ledger.identity(), self._counts()):
            parts = list(map(self.job.with_masks, self.ledger.sample()))
            if self.loose and len(done := np.flatnonzero(self.loose.state.done())):
                parts.insert(0, self.job.dataset.select(done.tolist()))
            if parts:
                yield Partition(self.resolver.state_of(joined(parts), "sample"))
                return
        if self.writer:
            self.writer.mark_outdated()
            self.writer.tally(self.summary)

    def foresee(self, partitions: Iterable[Partition]) -> None:
        """What a dry run shows."""
        explainer, any_has_work = Explainer(self.resolver.indexes), False
        for partition in partitions:
            partition.claim_rest()
            state, any_has_work = partition.state, True
            part = tally(state, partition.shard)
            reasons = explainer.explain(state.keyed, partition.first_plan, state.computed)
            for stage, counts in reasons.items():
                part.stages[stage]["reasons"] = counts
            self._add(part, {})
        if self.writer:
            if self.job.shards:
                identity = "" if any_has_work else self.ledger.identity()
                self.writer.due_documents(identity, self._counts())
            self.writer.tally(self.summary)

    def _add(self, part: Summary, sums: dict[str, list[int]]) -> None:
        if self.job.shards:
            self.ledger.totals.add(part, sums)
        else:
            vars(self.summary).update(vars(part), run=self.summary.run)

    def _over_all(self, sample: Finished) -> Finished:
        totals = self.ledger.totals
        return replace(
            sample,
            evaluations={name: totals.over_all(name, e) for name, e in sample.evaluations.items()},
            failed=self.summary.failed,
            resized=self.summary.resized_files,
            counts=self._counts(),
            loose=int(self.loose.state.done().sum()) if self.loose else 0,
        )

    def _counts(self) -> Counts:
        summary = self.summary
        return Counts(summary.images, summary.failures, summary.scored, bool(self.resolver.survey))

    def _write_documents(self, finished: Finished, identity: str) -> None:
        finished.column_types, finished.tables = self.ledger.column_types, self.ledger.tables
        self.summary.details = finished
        if self.writer:
            self.writer.write_documents(finished, identity)
            self.writer.tally(self.summary)
