"""A job from start to end: pin its keys, plan, run what is missing, and sum up."""

import math
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np
from tqdm import tqdm

from hca_core.hardware import resolve_device
from hca_core.weights import WeightsError, locate_weights
from hca_flows.batch import Context, Failure
from hca_flows.children import Children
from hca_flows.cluster import Cluster
from hca_flows.delivery import Delivery
from hca_flows.devices import check_device
from hca_flows.driver import Driver, Executor
from hca_flows.errors import BrokenOffError, StageError, classified
from hca_flows.explain import explain
from hca_flows.gathering import gather, tally
from hca_flows.job import Job
from hca_flows.loopback import bypassing_proxies
from hca_flows.options import Options, configured_server
from hca_flows.planner import Plan, Planner
from hca_flows.run_record import recorded
from hca_flows.steps import pin
from hca_flows.summary import Summary
from hca_storage.digests import DigestMemory
from hca_storage.errors import DamagedPackError
from hca_storage.folders import single_file
from hca_storage.redaction import printable, redact, unreadable
from hca_storage.runs import new_run_id
from hca_storage.store import attach_store, choose_once

BATCH_MS_AN_IMAGE = 500  # a job within batch_size times this is not worth starting servers for
CHILD_MS = 2000  # nor is less than this worth another child process
TRIAL_IMAGES = 12  # from across the dataset, on which a suspect stage is tried
MOST_ROUNDS = 1000  # each damaged pack that the client meets costs one


def execute(job: Job, options: Options) -> Summary:
    """Do the job. Raises one of ``USAGE_ERRORS``, or ``BrokenOffError``."""
    if not options.is_remote:
        check_device(options.device)
    if not options.quiet:
        print(printable(job.describe()), file=sys.stderr)
    try:
        with bypassing_proxies(), Cluster(options) as cluster:
            return Run(job, options, cluster).finish()
    except OSError as error:
        raise classified(error) from None


class Run:
    def __init__(self, job: Job, options: Options, cluster: Cluster) -> None:
        self.job, self.options, self.cluster = job, options, cluster
        self.started = time.time()
        self.summary = Summary(images=len(job.dataset) + len(job.dataset.unlisted))
        self.store = attach_store(options.store, create=not options.dry_run)
        self.memory = DigestMemory(self.store, writable=not options.dry_run)
        nodes = [*job.targets(), *(picture.node for picture in job.pictures)]
        self.steps = pin(nodes, cache(self._weights), cache(self._precision))
        self.planner = self._planner()
        self.delivery = None
        if job.out is not None:
            self.delivery = Delivery(job, self.steps, self.planner, self.memory, options.clean)
        self.context = Context(
            run_id=new_run_id(),
            store=self.store.url,
            out=self.delivery.folder.url if self.delivery else None,
            variant=self.delivery.variant if self.delivery else "",
            device=options.device,
        )

    def _weights(self, name: str) -> tuple[str, str]:
        path = str(locate_weights(name).absolute())
        digests, errors = self.memory.digests([single_file(path)])
        for error in errors.values():
            raise WeightsError(f"{name} {unreadable(error)}")
        return name if "://" in name else path, digests[0].decode()

    def _precision(self, weights: str) -> str:
        name = f"precision-{weights}"
        return choose_once(self.store, name, self.cluster.best_precision, not self.options.dry_run)

    def _planner(self) -> Planner:
        dataset, steps = self.job.dataset, list(dict.fromkeys(self.steps.values()))
        roles = [role for role in dataset.files if any(role in step.roles for step in steps)]
        hashed = {role: self.memory.digests(dataset.files[role]) for role in roles}
        planner = Planner(
            dataset,
            {role: digests for role, (digests, _) in hashed.items()},
            steps,
            [self.steps[node] for node in self.job.targets()],
            self.store,
            retry_failed=self.options.retry_failed,
            writable=not self.options.dry_run,
        )
        for item, reason in dataset.missing.items():
            planner.fail(item, Failure("", reason))
        for role, (_, errors) in hashed.items():
            for item, error in errors.items():
                planner.fail(item, Failure(role, unreadable(error)))
        return planner

    def finish(self) -> Summary:
        plan = self.planner.plan()
        if self.delivery:
            self.delivery.claim_documents()
        if self.options.dry_run:
            self._tally(plan)
            for stage, reasons in explain(self.planner, plan).items():
                self.summary.stages[stage]["reasons"] = reasons
            return self.summary
        with ExitStack() as stack:
            if self.delivery:
                stack.enter_context(self.delivery.open(self.context))
            stack.enter_context(
                recorded(
                    self.context.run_id,
                    self.job,
                    self.steps,
                    self.planner,
                    self.summary,
                    self.started,
                )
            )
            self._dispatch(plan)
        return self.summary

    def _dispatch(self, plan: Plan) -> None:
        options, busy = self.options, int(plan.busy.sum())
        size, cost = options.batch_size, float(plan.cost_ms.sum())
        if (
            plan.is_accelerated
            and not options.is_remote
            and resolve_device(options.device) == "cpu"
        ):
            self.context = replace(self.context, device="cpu")  # or each worker would find out
        is_small = busy <= size or (plan.network_items <= size and cost <= size * BATCH_MS_AN_IMAGE)
        server = configured_server()
        if not busy or (is_small and not options.is_remote and not server):
            has_gpu = plan.is_accelerated and self.context.device != "cpu"
            count = 1 if has_gpu else max(math.ceil(cost / CHILD_MS), 1)
            with Children(min(count, options.local_workers())) as children:
                self._work(plan, children)
            return
        if not options.quiet:
            place = f"at {redact(server)}" if server else "of its own, on this machine"
            print(f"The run reports to a Prefect server {place}.", file=sys.stderr)
        if not options.is_remote:
            self.cluster.start_local(math.ceil(cost / CHILD_MS), plan.is_accelerated)
        from hca_flows.flow import run_as_flow

        run_as_flow(
            lambda executor: self._work(plan, executor),
            self.cluster,
            command=self.job.command,
            images=len(self.job.dataset),
            methods=list(map(printable, self.job.maps))[:100],
            store=printable(str(self.store)),
            run=self.context.run_id,
        )

    def _work(self, first_plan: Plan, executor: Executor) -> Summary:
        plan = first_plan
        for _ in range(MOST_ROUNDS):
            try:
                self._drive(plan, executor)
            except StageError as error:
                self._try_across_dataset(error, executor)
                self._drive(self.planner.plan(), executor)
            self._tally(first_plan)
            try:
                finished = gather(self.summary, self.planner, self.job, self.steps)
                if self.delivery:
                    self.delivery.write_documents(finished)
            except DamagedPackError:
                self.planner.unwritten.clear()
                self.planner.refresh()
                plan = self.planner.plan()
            else:
                self.summary.details = finished
                return self.summary
        raise BrokenOffError("the store keeps losing data")

    def _try_across_dataset(self, suspicion: StageError, executor: Executor) -> None:
        """End the run if a stage fails everywhere, and not only on some neighbouring images."""
        self.context = replace(self.context, patient=True)
        self.planner.refresh()
        usable = np.flatnonzero(np.logical_and.reduce(list(self.planner.sound.values())))
        trial = usable[:: max(1, math.ceil(len(usable) / TRIAL_IMAGES))]
        self._drive(self.planner.plan(trial), executor)
        failures = [self.planner.failures.get(item) for item in trial.tolist()]
        if failures and all(failures):
            raise StageError(
                f"stopped early, as a stage fails on every image tried: {failures[0].reason}\n"  # type: ignore[union-attr]
                f"{suspicion}"
            )

    def _tally(self, first_plan: Plan) -> None:
        tally(self.summary, self.planner, first_plan)
        if self.delivery:
            self.delivery.tally(self.summary)

    def _admit_workers(self) -> None:
        if self.delivery:
            self.delivery.admit_workers(self.context)

    def _drive(self, plan: Plan, executor: Executor) -> None:
        if not plan.busy.any():
            return
        with (
            open(os.devnull, "w") as nowhere,  # noqa: PTH123
            tqdm(
                total=int(plan.busy.sum()),
                unit=" images",
                file=nowhere if self.options.quiet else sys.stderr,
                smoothing=0,  # batches end in bursts, so only the mean rate tells the time left
                mininterval=0.1 if sys.stderr.isatty() else 5,
            ) as progress,
        ):
            driver = Driver(
                self.planner,
                self.context,
                self.options.batch_size,
                executor,
                progress,
                self._admit_workers,
            )
            driver.run(plan)
        self.summary.traceback = self.summary.traceback or driver.traceback
        for stage, seconds in driver.seconds.items():
            self.summary.seconds[stage] = round(self.summary.seconds.get(stage, 0) + seconds, 3)
        self.planner.refresh()
