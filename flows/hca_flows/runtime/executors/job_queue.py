"""A Dask cluster on SLURM or PBS, whose jobs are replaced as they end."""

import shlex
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hca_core.basics.phrases import needs_extra
from hca_flows.errors import SetupError
from hca_flows.options import ClusterOptions
from hca_flows.runtime.services.dask_settings import CLOSE_HTTP, NEVER_PAUSE
from hca_storage.files.redaction import describe_error

GONE_SECONDS = 15  # a job with no worker for this long has ended; a nanny restarts one sooner


class JobQueue:
    def __init__(self, settings: ClusterOptions, store: str) -> None:
        self.jobs = settings.jobs
        self._last_seen: dict[str, float] = {}
        try:
            import dask_jobqueue

            kind = {"slurm": dask_jobqueue.SLURMCluster, "pbs": dask_jobqueue.PBSCluster}
            arguments = _arguments(settings, store)
            self.has_dashboard = CLOSE_HTTP not in arguments["scheduler_options"].get("preload", ())
            self.cluster = kind[str(settings.kind)](**arguments)
        except ImportError:
            raise SetupError(needs_extra("a job queue", "jobqueue")) from None
        except Exception as error:
            raise SetupError(f"cannot start the cluster: {describe_error(error)}") from None

    def keep_filled(self, workers: Iterable[str]) -> None:
        """Submit jobs in place of any that had workers and now have none.

        Dask's own adaptive scaling does that only for jobs of one process (dask/distributed#9102).
        """
        now, jobs = time.monotonic(), self.cluster.worker_spec
        for name in workers:
            self._last_seen[name if name in jobs else name.rpartition("-")[0]] = now
        for job in [job for job, seen in self._last_seen.items() if now - seen > GONE_SECONDS]:
            del self._last_seen[job]
            jobs.pop(job, None)
        if len(jobs) < self.jobs:
            # Waiting for each change frees the old jobs' names, and raises the queue's refusal.
            try:
                self.cluster.sync(self.cluster._correct_state)
                self.cluster.scale(jobs=self.jobs)
                self.cluster.sync(self.cluster._correct_state)
            except Exception as error:
                raise SetupError(f"the queue refused a job: {describe_error(error)}") from None


def _arguments(settings: ClusterOptions, store: str) -> dict[str, Any]:
    """The user's arguments for dask-jobqueue, over defaults that let nobody else in."""
    import dask
    from distributed import Security

    def given(name: str) -> Any:
        configured = dask.config.get(f"jobqueue.{settings.kind}.{name}", None)
        return settings.arguments.get(name, configured)

    security = settings.arguments.get("security", (given("protocol") or "tls").startswith("tls"))
    scheduler = dict(given("scheduler_options") or {})
    if "dashboard_address" not in scheduler:
        scheduler |= {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        scheduler["preload"] = [*scheduler.get("preload", ()), CLOSE_HTTP]
    worker = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    for script in CLOSE_HTTP, NEVER_PAUSE:
        worker += ["--preload", shlex.quote(script)]
    # The workers' keys go there, in files that only their owner can read.
    seen_by_nodes = store if Path(store).is_dir() else str(Path.cwd())
    return {
        "processes": given("cores"),
        **settings.arguments,
        "security": Security(**security) if isinstance(security, dict) else security or None,
        "scheduler_options": scheduler,
        "worker_extra_args": [*worker, *(given("worker_extra_args") or ())],
        "shared_temp_directory": given("shared_temp_directory") or seen_by_nodes,
    }
