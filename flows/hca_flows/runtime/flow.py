"""The Prefect flow of a large job."""

from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from hca_flows.runtime.executors.cluster import Cluster
from hca_flows.runtime.executors.dask import DaskExecutor
from hca_flows.runtime.repairs import until_undamaged
from hca_flows.runtime.run import Run
from hca_flows.runtime.services.prefect_server import Server, flush_events, prefect_server
from hca_flows.runtime.tasks import Local, without_credentials
from hca_flows.summary import Summary
from hca_storage.files.redaction import printable

MOST_SHOWN = 100


@flow(
    name="hca",
    flow_run_name="{command} · {images} images",
    persist_result=False,
    validate_parameters=False,
)
def saliency_flow(
    command: str,
    images: int,
    methods: list[str],
    store: str,
    run_id: str,
    work: Local[tuple[Run, Cluster, Server]],
) -> None:
    """Saliency maps and scores for a dataset."""
    run, cluster, server = work.content
    with without_credentials():
        workers = DaskExecutor(cluster, server)
        for attempt in until_undamaged():
            with attempt:
                plan = run.plan()
                run.compute(plan, workers)  # a ``batch_task`` for each batch
                finished = run.gather_scores()
                run.write_report(finished)
    cluster.run_everywhere(flush_events)
    _show_on_server(run.summary)


def run_as_flow(run: Run, cluster: Cluster) -> None:
    with prefect_server() as server:
        saliency_flow(
            command=run.job.command,
            images=len(run.job.dataset),
            methods=list(map(printable, run.job.maps))[:MOST_SHOWN],
            store=printable(str(run.store)),
            run_id=run.context.run_id,
            work=Local((run, cluster, server)),
        )


def _show_on_server(summary: Summary) -> None:
    counts = ", ".join(f"{stage} {each['computed']}" for stage, each in summary.stages.items())
    get_run_logger().info("Images computed: %s. Failed: %d.", counts, len(summary.failed))
    if rows := summary.headline():
        create_table_artifact(rows, key="hca-metrics", description="Scores")
    if failed := [{k: printable(v) for k, v in row.items()} for row in summary.failed[:MOST_SHOWN]]:
        create_table_artifact(failed, key="hca-failed", description="Failed images")
