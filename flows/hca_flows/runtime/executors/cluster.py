"""A Dask scheduler for a run: the user's, one on a job queue, or a local one on loopback."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from hca_core.basics.hardware import fit_precisions
from hca_flows.errors import BrokenOffError, SetupError
from hca_flows.options import Options
from hca_flows.runtime.executors.devices import gpu_workers, has_gpu
from hca_flows.runtime.executors.job_queue import JobQueue
from hca_flows.runtime.services.dask_settings import NO_MESSAGE_LOG
from hca_flows.runtime.services.supervised import SupervisedProcess
from hca_storage.files.locations import to_url
from hca_storage.files.redaction import describe_error, redact

REMIND_SECONDS = 30
TLS_HINT = "; give the certificates in Dask's configuration, under distributed.comm.tls"

Workers = dict[str, dict[str, Any]]  # Dask's details of each, by address

log = logging.getLogger(__name__)


class Cluster(ExitStack):
    """Starts on first use, and stops what it started on leaving its ``with`` block."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.expected_workers = 1
        self._local: SupervisedProcess | None = None
        self._queue: JobQueue | None = None
        self._client: Any = None
        self._dashboard = ""
        self._lock = threading.RLock()  # errands come from several threads

    def start_local(self, workers: int, is_accelerated: bool) -> None:
        """Returns at once, so that the workers' imports overlap the Prefect server's start."""
        accelerators = gpu_workers(self.options.device, workers) if is_accelerated else []
        self.expected_workers = workers + len(accelerators)
        preload = ["torch"] * is_accelerated + ["s3fs"] * ("s3fs" in sys.modules)
        arguments = [str(workers), "--accelerators", *accelerators, "--preload", *preload]
        arguments += ["--dashboard"] * self.options.dashboard
        self._local = SupervisedProcess(
            "hca_flows.runtime.services.serve_dask", *arguments, stdout=subprocess.PIPE
        )
        self.enter_context(self._local)

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    @property
    def dashboard(self) -> str:
        """Its address, with the login if it is ours. Empty if it has none."""
        services = self.client.scheduler_info().get("services", {})
        is_closed = self._queue and not self._queue.has_dashboard
        return self._dashboard or ("" if is_closed or not services else self.client.dashboard_link)

    @property
    def client(self) -> Any:
        with self._lock:
            self._client = self._client or self._connect()
        return self._client

    def _connect(self) -> Any:
        import dask
        from prefect_dask.client import PrefectDaskClient

        self.enter_context(dask.config.set(NO_MESSAGE_LOG))
        address, security = self._start()
        try:
            # A client that fails for want of keys would take a minute to close.
            if address.startswith("tls") and not (
                security or dask.config.get("distributed.comm.tls.ca-file")
            ):
                raise ValueError("no certificate authority is set")
            client = PrefectDaskClient(address, set_as_default=False, timeout=30, security=security)
        except Exception as error:  # with TLS half configured, Dask raises all kinds
            self._check_local()
            hint = TLS_HINT if address.startswith("tls") and not security else ""
            raise SetupError(
                f"cannot reach the Dask scheduler {redact(address)}: {describe_error(error)}{hint}"
            ) from None
        self.callback(_close, client)
        return client

    def _check_local(self) -> None:
        if self._local and not self._local.is_running:
            raise BrokenOffError("our Dask scheduler died before any work reached it")

    def _start(self) -> tuple[str, Any]:
        """The scheduler's address, and its keys unless they are in Dask's own configuration."""
        from distributed import Security

        if self._local:
            if not (line := self._local.guard.stdout.readline()):  # type: ignore[union-attr]
                raise BrokenOffError(f"the Dask cluster did not start: {self._local.last_words()}")
            self._check_local()
            address, keys, self._dashboard = json.loads(line)
            return address, Security(**keys)
        if self.options.scheduler:
            return self.options.scheduler, None
        self._queue = JobQueue(self.options.cluster, to_url(self.options.store))
        cluster = self.enter_context(self._queue.cluster)
        return cluster.scheduler_address, cluster.security

    def workers(self, at_least: int = 1, need_gpu: bool = False) -> Workers:
        """Waits, aloud and not for ever, until enough of them can work."""
        start = reminded = time.monotonic()
        kind = "GPU worker" if need_gpu else "worker"
        while True:
            workers = self._ask_for_workers()
            wanted = [each for each in workers.values() if has_gpu(each) or not need_gpu]
            if sum(map(can_work, wanted)) >= at_least:
                return workers
            waited, paused = time.monotonic() - start, sum(not can_work(w) for w in wanted)
            cause = f"; {paused} paused for lack of memory" if paused else ""
            if waited > self.options.cluster.wait_seconds:
                raise BrokenOffError(f"the cluster has had no {kind} for {waited:.0f} s{cause}")
            if time.monotonic() - reminded > REMIND_SECONDS:
                log.warning("Waiting for a Dask %s (%.0f s%s)", kind, waited, cause)
                reminded = time.monotonic()
            time.sleep(0.1)

    def _ask_for_workers(self) -> Workers:
        client, identity = self.client, None
        if client.status == "running" and (not self._local or self._local.is_running):
            with suppress(OSError):
                identity = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=60)
        if identity is None:
            raise BrokenOffError("the connection to the Dask scheduler was lost")
        with self._lock:
            if self._queue:
                self._queue.keep_filled(str(each["name"]) for each in identity["workers"].values())
        return dict(identity["workers"])

    def fit_precisions(self) -> list[str]:
        """Asked of a machine that will run the network."""
        if not self.options.is_remote:
            return fit_precisions(self.options.device)
        workers = self.workers()
        chosen = max(workers, key=lambda address: has_gpu(workers[address]))
        return list(self.run_on([chosen], fit_precisions, self.options.device)[chosen])

    def run_everywhere(self, function: Callable[[], None]) -> None:
        """On each worker, as far as that succeeds."""
        with suppress(OSError):
            self.client.run(_off_the_loop, function, on_error="ignore")

    def run_on(self, workers: list[str], function: Callable[..., Any], *arguments: Any) -> Any:
        """Each worker's answer."""
        try:
            return self.client.run(_off_the_loop, function, *arguments, workers=workers)
        except (ImportError, AttributeError) as error:
            raise SetupError(
                f"a worker of {', '.join(workers[:4])} lacks this version of hca-saliency or of "
                f"a plug-in: {describe_error(error)}"
            ) from None


def can_work(worker: dict[str, Any]) -> bool:
    """Dask pauses a worker that is short of memory: it finishes its task, and starts no other."""
    return worker["status"] == "running" or bool(
        worker["metrics"].get("task_counts", {}).get("executing")
    )


def _close(client: Any) -> None:
    with suppress(OSError):  # its scheduler may be gone
        client.close(timeout=5)


async def _off_the_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask calls on the worker's event loop, where a long call would stop its heartbeat."""
    return await asyncio.to_thread(function, *arguments)
