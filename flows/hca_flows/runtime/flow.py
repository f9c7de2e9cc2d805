"""The pipeline, and the Prefect flow that runs it for a large job."""

import logging
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from hca_flows.report.documents import import_libraries
from hca_flows.runtime.driver import Driver, Executor, Steps
from hca_flows.runtime.partition import Partition
from hca_flows.runtime.repairs import until_undamaged
from hca_flows.runtime.run import Run
from hca_flows.runtime.services.prefect_server import flush_events, prefect_server
from hca_flows.summary import Summary
from hca_storage.files.redaction import printable

MOST_SHOWN = 100
FIRST_IMAGES = 2


def process(run: Run, partitions: Iterable[Partition], executor: Executor) -> None:
    """Take each partition through its steps. Several are under way at once."""

    def steps(partition: Partition) -> Steps:
        for attempt in until_undamaged():
            with attempt:
                yield from partition.compute(run.context)  # on Dask, a ``batch_task`` a batch
                yield from partition.write(run.context)
                run.accounts.sum_up(partition)

    _drive(run, executor, map(steps, partitions))


def give_head_start(run: Run, partition: Partition, executor: Executor) -> None:
    """A few images for each worker, so that the first maps need not wait for whole batches."""
    steps = partition.begin(run.context, FIRST_IMAGES * executor.slots())
    _drive(run, executor, [steps])


def _drive(run: Run, executor: Executor, partitions: Iterable[Steps]) -> None:
    driver = Driver(executor, run.options.batch_size, run.writer, run.progress)
    driver.run(
        partitions, meanwhile=partial(import_libraries, bool(run.writer and run.resolver.survey))
    )


def saliency_flow(
    command: str, size: str, methods: list[str], store: str, run_id: str, work: Any
) -> None:
    """Saliency maps and scores for a dataset."""
    from hca_flows.runtime.executors.dask import DaskExecutor
    from hca_flows.runtime.tasks import without_credentials

    run, partitions, server = work.content
    with without_credentials():
        workers = DaskExecutor(run.errands.cluster, server)
        logging.getLogger(__name__).info("Running on Dask, with %s.", workers.describe())
        if run.options.dashboard:  # not logged, since a log file must hold no login
            pages = {"Prefect": server.dashboard(), "Dask": run.errands.cluster.dashboard}
            for name, page in pages.items():
                print(
                    f"{name}'s dashboard: {page or 'it serves none'}", file=sys.stderr, flush=True
                )
        process(run, partitions, workers)
        process(run, run.accounts.review(), workers)
    run.errands.cluster.run_everywhere(flush_events)
    _show_on_server(run.summary)


def run_as_flow(run: Run, partitions: Iterable[Partition], meanwhile: Callable[[], None]) -> None:
    """Prefect is imported only here, since a small job should not pay for that."""
    with prefect_server(has_ui=run.options.dashboard, meanwhile=meanwhile) as server:
        from prefect import flow

        from hca_flows.runtime.tasks import Local

        naming = {"name": "hca", "flow_run_name": "{command} · {size}"}
        flow(saliency_flow, **naming, persist_result=False, validate_parameters=False)(  # type: ignore[call-overload]
            command=run.job.command,
            size=run.job.size(),
            methods=list(map(printable, run.job.maps))[:MOST_SHOWN],
            store=printable(str(run.store)),
            run_id=run.record.id,
            work=Local((run, partitions, server)),
        )


def _show_on_server(summary: Summary) -> None:
    from prefect import get_run_logger
    from prefect.artifacts import create_table_artifact

    counts = ", ".join(f"{stage} {each['computed']}" for stage, each in summary.stages.items())
    get_run_logger().info("Images computed: %s. Failed: %d.", counts, summary.failures)
    if rows := summary.headline():
        create_table_artifact(rows, key="hca-metrics", description="Scores")
    if failed := [{k: printable(v) for k, v in row.items()} for row in summary.failed[:MOST_SHOWN]]:
        create_table_artifact(failed, key="hca-failed", description="Failed images")
