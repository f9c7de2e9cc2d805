"""A job from start to end: in child processes for as long as it is small, and then as a flow."""

import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec

from hca_core.basics.phrases import counted, needs_extra
from hca_flows.errors import SetupError
from hca_flows.messages import COUNTS, messages
from hca_flows.options import Options, configured_server
from hca_flows.plan.job import Job
from hca_flows.plan.planner import Plan
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.executors.devices import check_device, describe_device
from hca_flows.runtime.executors.limits import SMALL_JOB, WORKER_MS, affordable_workers
from hca_flows.runtime.flow import give_head_start, process, run_as_flow
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.run import Run
from hca_flows.summary import Summary
from hca_storage.files.locations import is_remote

MS_PER_IMAGE = 500  # a job that costs no more than a small one at this rate is small too
WRITING_MS = 1  # for a picture in a shard
HEAD_START_MS = 5000  # with more work than this for each worker, a few images go ahead

log = logging.getLogger(__name__)


def execute(job: Job, options: Options) -> Summary:
    """Do the job. Raises one of ``USAGE_ERRORS``, or ``BrokenOffError``."""
    if not options.is_remote:
        check_device(options.device)
    if options.dashboard and not options.is_remote and not find_spec("bokeh"):
        raise SetupError(needs_extra("--dashboard", "dashboard"))
    with messages(options), Errands(options) as errands:
        run = Run(job, errands)
        if options.dry_run:
            run.accounts.foresee(run.partitions())
            return run.summary
        with run.under_way():
            partitions, workload = run.partitions(), Workload(run)
            small = workload.while_small(partitions)
            # The first has the workers to itself, so that an output appears as soon as can be.
            for some in itertools.islice(small, 1), small:
                process(run, some, errands.children)
            if workload.overflow:
                _as_flow(run, workload.overflow.pop(), partitions, workload)
            else:
                process(run, run.accounts.review(), errands.children)
        _log_the_outcome(run.summary)
        return run.summary


@dataclass
class Workload:
    """Of the partitions so far."""

    run: Run
    cost_ms: float = 0
    busy: int = 0
    network_items: int = 0
    is_accelerated: bool = False
    overflow: list[Partition] = field(default_factory=list)
    """The one that made the job large."""
    _opened: int = 0
    _is_announced: bool = False

    def while_small(self, partitions: Iterator[Partition]) -> Iterator[Partition]:
        for partition in partitions:
            plan = partition.first_plan
            later = len(plan.items) * len(partition.outputs) if partition.shard else 0
            self.cost_ms += plan.cost_ms.sum() + WRITING_MS * later
            self.busy += max(plan.busy.sum(), min(later, len(plan.items)))
            self.network_items += plan.network_items
            self.is_accelerated |= plan.is_accelerated
            self._opened += 1
            if not self._is_small():
                self.overflow.append(partition)
                return
            has_gpu = self.is_accelerated and self.run.context(plan).device != "cpu"
            children = self.run.errands.children
            children.count = 1 if has_gpu else self.workers()
            if self.busy and not self._is_announced:
                self.announce(plan, children.count)
            if _deserves_head_start(partition, children.count):
                give_head_start(self.run, partition, children)
            yield partition

    def workers(self, is_large: bool = False) -> int:
        worthwhile = max(math.ceil(self.cost_ms * self.run.progress.partitions / WORKER_MS), 1)
        is_distant = is_large and is_remote(self.run.store.url)
        return min(worthwhile, self.run.options.workers or affordable_workers(waiting=is_distant))

    def announce(self, plan: Plan, workers: int) -> None:
        device = describe_device(self.run.context(plan).device if plan.is_accelerated else "cpu")
        precisions = {getattr(step.node.settings, "precision", "auto") for step in plan.todo}
        names = " and ".join(sorted(precisions - {"auto"}))
        network = names and f", with networks in {names}"
        log.info("Starting %s on %s%s.", counted(workers, "worker"), device, network)
        self.run.progress.foresee(int(plan.busy.sum()))
        self._is_announced = True

    def _is_small(self) -> bool:
        options, size = self.run.options, self.run.options.batch_size or SMALL_JOB
        if self.busy and (options.is_remote or options.dashboard or configured_server()):
            return False
        # One new shard says little of those to come, but two do.
        share = size / (self.run.progress.whole_to_seen if self._opened > 1 else 1)
        is_cheap = self.network_items <= share and self.cost_ms <= share * MS_PER_IMAGE
        return bool(is_cheap or self.busy <= share)


def _deserves_head_start(partition: Partition, workers: int) -> bool:
    plan = partition.first_plan
    is_long = plan.cost_ms.sum() > HEAD_START_MS * workers and plan.busy.sum() > 8 * workers
    return bool(is_long and partition.outputs and not partition.shard)


def _as_flow(run: Run, first: Partition, rest: Iterator[Partition], workload: Workload) -> None:
    children, server = run.errands.children, configured_server()
    log.info("The run reports to a Prefect server %s.", f"at {server}" if server else "of its own")
    if not run.options.is_remote:
        workers = workload.workers(is_large=True)
        workload.announce(first.first_plan, workers)
        run.errands.cluster.start_local(workers, workload.is_accelerated)

    def while_servers_start() -> None:
        if not run.options.is_remote and _deserves_head_start(first, workers=1):
            children.count = 1
            give_head_start(run, first, children)
        children.stop_idle()

    if server:
        children.stop_idle()
    run_as_flow(run, itertools.chain([first], rest), while_servers_start)


def _log_the_outcome(summary: Summary) -> None:
    for failure in summary.failed:
        COUNTS.warning("failed: %s: %s", failure["file"], failure["reason"])
    COUNTS.info("%d done, %d failed.", summary.images - summary.failures, summary.failures)
