"""A Dask scheduler for a run: the user's, one on a job queue, or a local one on loopback."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from hca_core.hardware import best_precision
from hca_flows.devices import feeders, has_gpu
from hca_flows.errors import BrokenOffError, SetupError
from hca_flows.options import Options
from hca_flows.tether import Tethered
from hca_storage.redaction import describe_error, redact

REMIND_SECONDS = 30


class Cluster(ExitStack):
    """Starts on first use, and stops what it started on leaving its ``with`` block."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.expected_workers = 1
        self._local: Tethered | None = None

    def start_local(self, batches: int, is_accelerated: bool) -> None:
        """Returns at once, so that the workers' imports overlap the Prefect server's start."""
        workers = min(self.options.local_workers(), batches)
        accelerators = feeders(self.options.device, workers) if is_accelerated else []
        self.expected_workers = workers + len(accelerators)
        preload = ["timm"] if is_accelerated else []
        arguments = [str(workers), "--accelerators", *accelerators, "--preload", *preload]
        self._local = Tethered("hca_flows.serve_dask", *arguments, stdout=subprocess.PIPE)
        self.enter_context(self._local)

    @cached_property
    def client(self) -> Any:
        from prefect_dask.client import PrefectDaskClient

        import hca_flows.prefect_server  # noqa: F401

        address = self._address()
        try:
            client = PrefectDaskClient(address, set_as_default=False, timeout=30)
        except (OSError, ValueError) as error:
            raise SetupError(
                f"cannot reach the Dask scheduler {redact(address)}: {describe_error(error)}"
            ) from None
        self.callback(client.close, timeout=5)
        return client

    def _address(self) -> str:
        if self._local:
            if address := self._local.guard.stdout.readline().decode().strip():  # type: ignore[union-attr]
                return address
            raise BrokenOffError(f"the Dask cluster did not start: {self._local.last_words()}")
        return self.options.scheduler or self._start_on_queue()

    def _start_on_queue(self) -> str:
        settings = self.options.cluster
        try:
            import dask_jobqueue

            kind = {"slurm": dask_jobqueue.SLURMCluster, "pbs": dask_jobqueue.PBSCluster}
            arguments = {"processes": settings.arguments.get("cores"), **settings.arguments}
            arguments["scheduler_options"] = {
                "dashboard_address": "127.0.0.1:0",
                **arguments.get("scheduler_options", {}),
            }
            cluster = self.enter_context(kind[str(settings.kind)](**arguments))
            # Adapting, unlike scaling, replaces jobs that reach their time limit.
            cluster.adapt(minimum_jobs=settings.jobs, maximum_jobs=settings.jobs)
        except ImportError:
            raise SetupError("a job queue needs the jobqueue extra of hca-saliency") from None
        except Exception as error:
            raise SetupError(f"cannot start the cluster: {describe_error(error)}") from None
        return str(cluster.scheduler_address)

    def workers(self, at_least: int = 1) -> dict[str, dict[str, Any]]:
        """Details by address. Waits for workers, aloud and not for ever."""
        start = reminded = time.monotonic()
        while len(workers := self._ask_for_workers()) < at_least:
            waited = time.monotonic() - start
            if waited > self.options.cluster.wait_seconds:
                raise BrokenOffError(f"the cluster has had no worker for {waited:.0f} s")
            if time.monotonic() - reminded > REMIND_SECONDS:
                print(f"Waiting for a Dask worker ({waited:.0f} s)", file=sys.stderr)
                reminded = time.monotonic()
            time.sleep(0.1)
        return workers

    def _ask_for_workers(self) -> dict[str, dict[str, Any]]:
        client = self.client
        try:
            if client.status == "running":
                identity = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=60)
                return dict(identity["workers"])
        except OSError:
            pass
        raise BrokenOffError("the connection to the Dask scheduler was lost")

    def best_precision(self) -> str:
        """Asked of a machine that will run the network."""
        if not self.options.is_remote:
            return best_precision(self.options.device)
        workers = self.workers()
        chosen = max(workers, key=lambda address: has_gpu(workers[address]))
        return str(self.run_on([chosen], best_precision, self.options.device)[chosen])

    def before_stopping(self, function: Callable[[], None]) -> None:
        """Call ``function`` on each worker that will end with this run."""
        if not self.options.scheduler:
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


async def _off_the_loop(function: Callable[..., Any], *arguments: Any) -> Any:
    """Dask calls on the worker's event loop, where a long call would stop its heartbeat."""
    return await asyncio.to_thread(function, *arguments)
