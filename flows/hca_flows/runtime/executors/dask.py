"""Placing batches on a Dask cluster's workers, as Prefect tasks."""

import logging
import time
import uuid
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from distributed import KilledWorker
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from hca_core.basics.phrases import counted
from hca_flows.errors import SetupError, StrandedError, WorkerDiedError, classified
from hca_flows.plan.batch import Batch, OnDone, OnProgress, Outcome
from hca_flows.runtime import loaded_code
from hca_flows.runtime.checks import find_fault
from hca_flows.runtime.executors.cluster import Cluster, can_work
from hca_flows.runtime.executors.devices import has_gpu
from hca_flows.runtime.opaque import Opaque
from hca_flows.runtime.services.prefect_server import Server
from hca_flows.runtime.tasks import PROGRESS_TOPIC, batch_task
from hca_storage.files.redaction import printable

REFRESH_SECONDS = 2
MOST_TICKS = 20  # reports of progress a second, from all workers together
GPU_PATIENCE_SECONDS = 15  # for a nanny to restart the last GPU worker


class DaskExecutor:
    def __init__(self, cluster: Cluster, server: Server) -> None:
        self.cluster, self.server = cluster, server
        self._workers = cluster.workers(at_least=cluster.expected_workers)
        self._refreshed = self._shown = time.monotonic()
        self._gpu_seen: float | None = None
        self._needs_gpu: dict[Any, bool] = {}  # by future; Dask cancels one that nobody holds
        self._progress: Any = create_progress_artifact(0, description="Images done")
        self._note_gpus()
        self._listeners: dict[str, OnProgress] = {}
        cluster.client.subscribe_topic(PROGRESS_TOPIC, self._hear)

    def describe(self) -> str:
        count, gpus = len(self._workers), sum(map(has_gpu, self._workers.values()))
        return counted(count, "worker") + f", {gpus} of them on GPUs" * bool(gpus)

    def slots(self) -> int:
        if time.monotonic() - self._refreshed > REFRESH_SECONDS:
            self.server.check()
            must_wait = self.cluster.options.device != "auto" and any(self._needs_gpu.values())
            self._workers = self.cluster.workers(need_gpu=must_wait)
            self._refreshed = time.monotonic()
            self._note_gpus()
            self._take_back_stranded()
        return sum(worker["nthreads"] for worker in self._workers.values() if can_work(worker))

    def has_accelerators(self) -> bool:
        return self._gpu_seen is not None

    def _note_gpus(self) -> None:
        device, now = self.cluster.options.device, time.monotonic()
        if device != "cpu" and any(has_gpu(w) and can_work(w) for w in self._workers.values()):
            self._gpu_seen = now
        elif device == "auto" and self._gpu_seen and now - self._gpu_seen > GPU_PATIENCE_SECONDS:
            logging.getLogger(__name__).warning(
                "No GPU worker is left, so networks run on the others."
            )
            self._gpu_seen = None

    def _take_back_stranded(self) -> None:
        """Dask would keep a task for ever that wants a GPU, or is queued on a paused worker."""
        paused = [name for name, worker in self._workers.items() if not can_work(worker)]
        queued = self.cluster.client.processing() if paused else {}
        keys = {key for name in paused for key in queued.get(name, ())}
        for future, needs_gpu in self._needs_gpu.items():
            is_stranded = future.key in keys or (needs_gpu and not self.has_accelerators())
            if is_stranded and not future.done():
                future.cancel()

    def check(self, batch: Batch) -> None:
        if self.cluster.options.is_remote:
            self.cluster.run_on(list(self._workers), loaded_code.look)
            answers = self.cluster.run_on(list(self._workers), find_fault, batch, self.server.url)
            if faults := [f"worker {name} {fault}" for name, fault in answers.items() if fault]:
                raise SetupError("\n".join(faults[:10]))

    def submit(self, batch: Batch, on_done: OnDone, on_progress: OnProgress) -> None:
        placement: dict[str, Any] = {}
        if self.has_accelerators():
            plain = [name for name, worker in self._workers.items() if not has_gpu(worker)]
            if batch.is_accelerated:
                placement = {"resources": {"GPU": 1}}
                device = batch.context.device.partition(":")[0]  # such a worker sees one GPU
                batch = replace(batch, context=replace(batch.context, device=device))
            elif plain:
                placement = {"workers": plain, "allow_other_workers": True}
        key, pause = f"batch-{uuid.uuid4().hex}", max(len(self._workers) / MOST_TICKS, 0.25)
        self._listeners[key] = on_progress
        given = {"images": printable(batch.describe()), "batch": Opaque(batch)}
        future = self.cluster.client.submit(
            batch_task,
            parameters={**given, "key": key, "pause": pause},
            key=key,
            return_type="state",
            **placement,
        )
        self._needs_gpu[future] = "resources" in placement
        future.add_done_callback(lambda done: on_done(lambda: self._outcome(done, key)))

    def _hear(self, event: tuple[float, tuple[str, float]]) -> None:
        _, (key, images) = event
        if listener := self._listeners.get(key):
            listener(images)

    def _outcome(self, future: Any, key: str) -> Outcome:
        del self._listeners[key]
        try:
            return future.result(timeout=120).result()
        except KilledWorker:
            raise WorkerDiedError from None
        except CancelledError:
            self._refreshed = 0  # a lost scheduler cancels everything, so look before going on
            raise StrandedError from None
        except Exception as error:
            raise classified(error) from None
        finally:
            del self._needs_gpu[future]
            future.release()

    def show_progress(self, share: float) -> None:
        if share >= 1 or time.monotonic() - self._shown > REFRESH_SECONDS:
            update_progress_artifact(self._progress, min(100 * share, 100))
            self._shown = time.monotonic()
