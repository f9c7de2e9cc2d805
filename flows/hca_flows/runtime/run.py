"""One run of a job, and the steps that it takes. ``pipeline`` and ``flow`` put them in order."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from hca_core.basics.hardware import resolve_device
from hca_flows.errors import StageError
from hca_flows.options import Options
from hca_flows.plan.batch import Context
from hca_flows.plan.job import Finished, Job
from hca_flows.plan.planner import Plan
from hca_flows.plan.reasons import explain
from hca_flows.results.outputs import OutputWriter
from hca_flows.results.run_record import recorded
from hca_flows.results.scores import gather, tally
from hca_flows.runtime.driver import Driver, Executor
from hca_flows.runtime.executors.cluster import Cluster
from hca_flows.runtime.resolving import resolve_job
from hca_flows.summary import Summary
from hca_storage.files.hashing import DigestMemory
from hca_storage.store.format import attach_store
from hca_storage.store.runs import new_run_id

TRIAL_IMAGES = 12  # from across the dataset, on which a suspect stage is tried


class Run:
    """Making one plans the job, and raises if it would harm a file. It computes nothing."""

    def __init__(self, job: Job, options: Options, cluster: Cluster) -> None:
        self.job, self.options, self.started = job, options, time.time()
        self.summary = Summary(images=len(job.dataset) + len(job.dataset.unlisted))
        self.store = attach_store(options.store, create=not options.dry_run)
        memory = DigestMemory(self.store, writable=not options.dry_run)
        self.state = resolve_job(job, options, memory, cluster.fit_precisions)
        self.writer = None if job.out is None else OutputWriter(self.state, memory, options.clean)
        self.state.unwritten = self.writer.claim_pictures() if self.writer else {}
        self.first_plan = self.state.plan()
        if self.writer:
            self.writer.claim_documents()
        self.context = Context(
            run_id=new_run_id(),
            store=self.store.url,
            out=self.writer.folder.url if self.writer else None,
            variant=self.writer.variant if self.writer else "",
            device=options.device,
        )
        self._next_plan: Plan | None = self.first_plan

    def describe_plan(self) -> Summary:
        """What a dry run shows."""
        self._tally()
        computed = self.state.computed
        for stage, reasons in explain(
            self.state.keyed, self.state.indexes, self.first_plan, computed
        ).items():
            self.summary.stages[stage]["reasons"] = reasons
        return self.summary

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Hold the output folder and a lease on the store, and keep the run's record."""
        device, is_here = self.options.device, not self.options.is_remote
        if self.first_plan.is_accelerated and is_here and resolve_device(device) == "cpu":
            self.context = replace(self.context, device="cpu")  # or each worker would find out
        with ExitStack() as stack:
            if self.writer:
                stack.enter_context(self.writer.open(self.context))
            keyed, run_id = self.state.keyed, self.context.run_id
            stack.enter_context(recorded(self.store, run_id, keyed, self.summary, self.started))
            yield

    def plan(self, items: np.ndarray | None = None) -> Plan:
        """What the store and the output folder still lack."""
        plan, self._next_plan = self._next_plan, None
        if plan is None:
            self.state.indexes.refresh()
        return plan or self.state.plan(items)

    def compute(self, plan: Plan, executor: Executor) -> None:
        """Have the workers run the stages, commit their results and write the pictures."""
        try:
            self._drive(plan, executor)
        except StageError as suspicion:
            self._try_across_dataset(suspicion, executor)
            self._drive(self.plan(), executor)
        if plan.busy.any():
            self.state.indexes.refresh()

    def gather_scores(self) -> Finished:
        self._tally()
        self.summary.details = gather(self.summary, self.state)
        return self.summary.details

    def write_report(self, finished: Finished) -> None:
        if self.writer:
            self.writer.write_documents(finished)

    def _drive(self, plan: Plan, executor: Executor) -> None:
        if plan.busy.any():
            Driver(self.state, self.context, self.options, executor, self.writer).run(plan)

    def _try_across_dataset(self, suspicion: StageError, executor: Executor) -> None:
        """End the run if a stage fails everywhere, and not only on some neighbouring images."""
        self.context = replace(self.context, patient=True)
        usable = np.flatnonzero(np.logical_and.reduce(list(self.state.usable_files.values())))
        trial = usable[:: max(1, math.ceil(len(usable) / TRIAL_IMAGES))].tolist()
        self._drive(self.plan(np.array(trial, dtype=int)), executor)
        if trial and self.state.failures.keys() >= set(trial):
            reason = self.state.failures[trial[0]].reason
            raise StageError(
                f"stopped early, as a stage fails on every image tried: {reason}\n{suspicion}"
            )

    def _tally(self) -> None:
        tally(self.summary, self.state, self.first_plan)
        if self.writer:
            self.writer.tally(self.summary)
