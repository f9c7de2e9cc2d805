"""The Prefect flow of a large job."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from hca_flows.prefect_server import Server, flush_events, prefect_server  # isort: skip

import httpx
from prefect import flow, get_run_logger
from prefect.artifacts import create_table_artifact

from hca_flows.cluster import Cluster
from hca_flows.dask_executor import DaskExecutor
from hca_flows.driver import Executor
from hca_flows.errors import classified
from hca_flows.summary import Summary
from hca_storage.redaction import printable

# A flow is pickled into each of its tasks, with all that it names, so it must not hold the job.
_body: ContextVar[tuple[Callable[[Executor], Summary], Cluster, Server]] = ContextVar("body")


@flow(name="hca", flow_run_name="{command} · {images} images", persist_result=False)
def saliency_flow(command: str, images: int, methods: list[str], store: str, run: str) -> None:
    """Saliency maps and scores for a dataset."""
    _work()


def _work() -> None:
    body, cluster, server = _body.get()
    try:
        summary = body(DaskExecutor(cluster, server))
    except httpx.HTTPError:
        raise
    except Exception as error:
        raise classified(error) from None
    cluster.run_everywhere(flush_events)
    counts = (f"{stage} {each['computed']}" for stage, each in summary.stages.items())
    get_run_logger().info(
        "Images computed: %s. Failed: %d.", ", ".join(counts), len(summary.failed)
    )
    if rows := summary.headline():
        create_table_artifact(rows, key="hca-metrics", description="Scores")
    if summary.failed:
        failed = [{k: printable(v) for k, v in each.items()} for each in summary.failed[:100]]
        create_table_artifact(failed, key="hca-failed", description="Failed images")


def run_as_flow(body: Callable[[Executor], Summary], cluster: Cluster, **shown: Any) -> None:
    """Call ``body`` with an executor on the cluster, as a flow run with parameters ``shown``."""
    with prefect_server() as server:
        token = _body.set((body, cluster, server))
        try:
            saliency_flow(**shown)
        finally:
            _body.reset(token)
