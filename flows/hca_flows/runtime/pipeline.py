"""A job from start to end: in child processes for as long as it is small, and then as a flow."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from hca_flows.options import Options, configured_server
from hca_flows.plan.job import Job
from hca_flows.runtime.errands import Errands
from hca_flows.runtime.executors.devices import check_device
from hca_flows.runtime.executors.limits import affordable_workers
from hca_flows.runtime.flow import process, run_as_flow
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.run import Run
from hca_flows.summary import Summary
from hca_storage.files.redaction import redact

BATCH_MS_PER_IMAGE = 500  # a job within batch_size times this is not worth starting servers for
WORKER_MS = 2000  # nor is less than this worth another process
WRITING_MS = 1  # for a picture in a shard


def execute(job: Job, options: Options) -> Summary:
    """Do the job. Raises one of ``USAGE_ERRORS``, or ``BrokenOffError``."""
    if not options.is_remote:
        check_device(options.device)
    with Errands(options) as errands:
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
                _as_flow(run, itertools.chain([workload.overflow.pop()], partitions), workload)
            else:
                process(run, run.accounts.review(), errands.children)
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

    def while_small(self, partitions: Iterator[Partition]) -> Iterator[Partition]:
        for partition in partitions:
            plan = partition.first_plan
            later = len(plan.items) * len(partition.outputs) if partition.shard else 0
            self.cost_ms += plan.cost_ms.sum() + WRITING_MS * later
            self.busy += max(plan.busy.sum(), min(later, len(plan.items)))
            self.network_items += plan.network_items
            self.is_accelerated |= plan.is_accelerated
            if not self._is_small():
                self.overflow.append(partition)
                return
            has_gpu = self.is_accelerated and self.run.context(plan).device != "cpu"
            self.run.errands.children.count = 1 if has_gpu else self.workers()
            yield partition

    def workers(self) -> int:
        worthwhile = max(math.ceil(self.cost_ms * self.run.progress.partitions / WORKER_MS), 1)
        return min(worthwhile, self.run.options.workers or affordable_workers())

    def _is_small(self) -> bool:
        options, size = self.run.options, self.run.options.batch_size
        if self.busy and (options.is_remote or configured_server()):
            return False
        is_cheap = self.network_items <= size and self.cost_ms <= size * BATCH_MS_PER_IMAGE
        return bool(is_cheap or self.busy <= size)


def _as_flow(run: Run, partitions: Iterator[Partition], workload: Workload) -> None:
    run.errands.children.stop_idle()
    if not run.options.quiet:
        server = configured_server()
        place = f"at {redact(server)}" if server else "of its own, on this machine"
        run.progress.say(f"The run reports to a Prefect server {place}.")
    if not run.options.is_remote:
        run.errands.cluster.start_local(workload.workers(), workload.is_accelerated)
    run_as_flow(run, partitions)
