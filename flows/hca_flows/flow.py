"""The Prefect flow of a large job: a task on Dask for each batch, and in it one for each stage.

Submitting a task costs far more than calling one, and a batch's stages share their decoded
images, so the stages are called where their batch runs.
"""

import socket
import time
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from hca_flows.prefect_server import flush_events, prefect_server, require_server  # isort: skip

from distributed import KilledWorker
from prefect import flow, get_run_logger, task
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE

from hca_flows.batch import Batch, Outcome
from hca_flows.checks import find_fault
from hca_flows.cluster import Cluster
from hca_flows.devices import has_gpu
from hca_flows.driver import Executor
from hca_flows.errors import BrokenOffError, SetupError, WorkerDiedError, portable
from hca_flows.summary import Summary
from hca_flows.worker import run_batch

REFRESH_SECONDS = 2

# The store is the only cache.
PLAIN: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


class Sealed:
    """An argument that Prefect neither walks nor shows."""

    def __init__(self, content: Any) -> None:
        self.content = content


@task(name="stage", task_run_name="{stage} · {images}", **PLAIN)
def stage_task(stage: str, images: str, work: Sealed) -> None:
    try:
        work.content()
    except Exception as error:
        raise portable(error) from None


@task(name="batch", task_run_name="images {images}", **PLAIN)
def batch_task(images: str, batch: Sealed) -> Outcome:
    try:
        return run_batch(batch.content, lambda stage, work: stage_task(stage, images, Sealed(work)))
    except SetupError as error:
        raise SetupError(f"the worker on {socket.gethostname()} {error}") from None
    except Exception as error:
        raise portable(error) from None


class DaskExecutor:
    def __init__(self, cluster: Cluster, api_url: str) -> None:
        self.cluster, self.api_url = cluster, api_url
        self._workers = cluster.workers(at_least=cluster.expected_workers)
        self._refreshed = self._shown = time.monotonic()
        self._futures: set[Any] = set()  # Dask cancels a future that nobody holds
        self._progress: Any = create_progress_artifact(0, description="Images done")

    def slots(self) -> int:
        if time.monotonic() - self._refreshed > REFRESH_SECONDS:
            self._workers, self._refreshed = self.cluster.workers(), time.monotonic()
        return sum(worker["nthreads"] for worker in self._workers.values())

    def has_accelerators(self) -> bool:
        return self.cluster.options.device != "cpu" and any(map(has_gpu, self._workers.values()))

    def check(self, batch: Batch) -> None:
        if self.cluster.options.is_remote:
            answers = self.cluster.run_on(list(self._workers), find_fault, batch, self.api_url)
            if faults := [f"worker {name} {fault}" for name, fault in answers.items() if fault]:
                raise SetupError("\n".join(faults[:10]))

    def submit(self, batch: Batch, on_done: Callable[[Callable[[], Outcome]], None]) -> None:
        placement: dict[str, Any] = {}
        if self.has_accelerators():
            plain = [name for name, worker in self._workers.items() if not has_gpu(worker)]
            if batch.is_accelerated:
                placement = {"resources": {"GPU": 1}}
                device = batch.context.device.partition(":")[0]  # such a worker sees one GPU
                batch = replace(batch, context=replace(batch.context, device=device))
            elif plain:
                placement = {"workers": plain, "allow_other_workers": True}
        images = " – ".join(dict.fromkeys([batch.items[0].name, batch.items[-1].name]))
        future = self.cluster.client.submit(
            batch_task,
            parameters={"images": images.encode(errors="replace").decode(), "batch": Sealed(batch)},
            key=f"batch-{uuid.uuid4().hex}",
            return_type="state",
            **placement,
        )
        self._futures.add(future)
        future.add_done_callback(lambda done: on_done(lambda: self._outcome(done)))

    def _outcome(self, future: Any) -> Outcome:
        try:
            return future.result(timeout=120).result()
        except KilledWorker:
            raise WorkerDiedError from None
        finally:
            self._futures.discard(future)
            future.release()

    def show_progress(self, share: float) -> None:
        if share >= 1 or time.monotonic() - self._shown > REFRESH_SECONDS:
            update_progress_artifact(self._progress, min(100 * share, 100))
            self._shown = time.monotonic()


# A flow is pickled into each of its tasks, with all that it names, so it must not hold the job.
_body: ContextVar[tuple[Callable[[Executor], Summary], Cluster, str]] = ContextVar("body")


@flow(name="hca", flow_run_name="{command} · {images} images", persist_result=False)
def saliency_flow(command: str, images: int, methods: list[str], store: str, run: str) -> None:
    """Saliency maps and scores for a dataset."""
    _work()


def _work() -> None:
    body, cluster, api_url = _body.get()
    try:
        summary = body(DaskExecutor(cluster, api_url))
    except (SetupError, BrokenOffError):
        raise
    except Exception as error:
        raise portable(error) from None
    cluster.before_stopping(flush_events)
    counts = (f"{stage} {each['computed']}" for stage, each in summary.stages.items())
    get_run_logger().info(
        "Images computed: %s. Failed: %d.", ", ".join(counts), len(summary.failed)
    )
    if rows := summary.headline():
        create_table_artifact(rows, key="hca-metrics", description="Scores")
    if summary.failed:
        create_table_artifact(summary.failed[:100], key="hca-failed", description="Failed images")


def run_as_flow(body: Callable[[Executor], Summary], cluster: Cluster, **shown: Any) -> None:
    """Call ``body`` with an executor on the cluster, as a flow run with parameters ``shown``."""
    with prefect_server() as api_url:
        require_server(api_url)
        token = _body.set((body, cluster, api_url))
        try:
            saliency_flow(**shown)
        finally:
            _body.reset(token)
