"""A job from start to end: plan it, choose where it runs, and run it there."""

import math
import sys

from hca_flows.errors import classified
from hca_flows.options import Options, configured_server
from hca_flows.plan.job import Job
from hca_flows.runtime.executors.children import Children
from hca_flows.runtime.executors.cluster import Cluster
from hca_flows.runtime.executors.devices import check_device
from hca_flows.runtime.executors.limits import affordable_workers
from hca_flows.runtime.repairs import until_undamaged
from hca_flows.runtime.run import Run
from hca_flows.runtime.services.environment import private_environment
from hca_flows.summary import Summary
from hca_storage.files.redaction import printable, redact

BATCH_MS_PER_IMAGE = 500  # a job within batch_size times this is not worth starting servers for
WORKER_MS = 2000  # nor is less than this worth another process


def execute(job: Job, options: Options) -> Summary:
    """Do the job. Raises one of ``USAGE_ERRORS``, or ``BrokenOffError``."""
    if not options.is_remote:
        check_device(options.device)
    if not options.quiet:
        print(printable(job.describe()), file=sys.stderr)
    try:
        with private_environment(), Cluster(options) as cluster:
            run = Run(job, options, cluster)
            if options.dry_run:
                return run.describe_plan()
            with run.under_way():
                _in_children(run) if _is_small(run) else _as_flow(run, cluster)
            return run.summary
    except OSError as error:
        raise classified(error) from None


def _is_small(run: Run) -> bool:
    plan, size = run.first_plan, run.options.batch_size
    if plan.busy.any() and (run.options.is_remote or configured_server()):
        return False
    is_cheap = plan.network_items <= size and plan.cost_ms.sum() <= size * BATCH_MS_PER_IMAGE
    return bool(is_cheap or plan.busy.sum() <= size)


def _local_workers(run: Run) -> int:
    worthwhile = max(math.ceil(run.first_plan.cost_ms.sum() / WORKER_MS), 1)
    return min(worthwhile, run.options.workers or affordable_workers())


def _in_children(run: Run) -> None:
    """The steps of ``saliency_flow``, without the seconds that Prefect and Dask take to start."""
    has_gpu = run.first_plan.is_accelerated and run.context.device != "cpu"
    with Children(1 if has_gpu else _local_workers(run)) as children:
        for attempt in until_undamaged():
            with attempt:
                run.compute(run.plan(), children)
                run.write_report(run.gather_scores())


def _as_flow(run: Run, cluster: Cluster) -> None:
    if not run.options.quiet:
        server = configured_server()
        place = f"at {redact(server)}" if server else "of its own, on this machine"
        print(f"The run reports to a Prefect server {place}.", file=sys.stderr)
    if not run.options.is_remote:
        cluster.start_local(_local_workers(run), run.first_plan.is_accelerated)
    from hca_flows.runtime.flow import run_as_flow

    run_as_flow(run, cluster)
