"""The process behind a local cluster: a scheduler, and nannies that restart their workers."""

import argparse
import asyncio
import importlib
import json
import os
from multiprocessing import forkserver
from typing import Any

import dask
from distributed import Nanny, Scheduler, Security
from distributed.utils import get_mp_context

from hca_flows.runtime.services.dashboard_login import require_login
from hca_flows.runtime.services.dask_settings import CLOSE_HTTP, NO_MESSAGE_LOG
from hca_flows.runtime.services.environment import new_login

LOOPBACK: dict[str, Any] = {
    "host": "127.0.0.1",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
CLIENT_KEYS = "require_encryption", "tls_ca_file", "tls_client_cert", "tls_client_key"


async def serve(workers: int, accelerators: list[str], preload: list[str], dashboard: bool) -> None:
    dask.config.set(
        {
            **NO_MESSAGE_LOG,
            # The driver halves a batch whose worker died: that finds the cause, retries do not.
            "distributed.scheduler.allowed-failures": 0,
            "distributed.scheduler.http.routes": [],
            "distributed.worker.http.routes": [],
            "distributed.worker.profile.enabled": False,
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.nanny.pre-spawn-environ": {},  # ours stands
            "distributed.admin.tick.interval": "500ms",
            "distributed.admin.system-monitor.gil.enabled": False,
        }
    )
    # Imported once and then forked, torch costs its seconds once, and a dead worker is soon back.
    modules = [
        "hca_flows.runtime.services.worker_template",
        "distributed",
        "pandas",  # each worker tells the scheduler its version
        "zarr.codecs",
        "hca_flows.runtime.flow",
        "hca_flows.runtime.tasks",
        *preload,
    ]
    get_mp_context().set_forkserver_preload(modules)
    forkserver.ensure_running()
    # The scheduler unpickles each task, and the workers would be idle while it imported this.
    importlib.import_module("hca_flows.runtime.tasks")
    # Loopback is open to every user of the machine, so only the holders of this key may connect.
    security = Security.temporary()
    private = {**LOOPBACK, "protocol": "tls", "security": security, "preload": [CLOSE_HTTP]}
    shown: dict[str, Any] = {"dashboard": True, "preload": []} if dashboard else {}
    scheduler, login = Scheduler(port=0, **private | shown), new_login()
    require_login(scheduler.http_application, login)
    async with scheduler:
        keys = {name: getattr(security, name) for name in CLIENT_KEYS}
        page = dashboard and f"http://{login}@127.0.0.1:{scheduler.http_server.port}/status"
        print(json.dumps([scheduler.address, keys, page or ""]), flush=True)
        os.dup2(2, 1)  # nobody reads the pipe after that line
        kinds: list[dict[str, Any]] = [{} for _ in range(workers)]
        kinds += [
            {"resources": {"GPU": 1}, "env": {"CUDA_VISIBLE_DEVICES": a}} for a in accelerators
        ]
        nannies = [
            Nanny(scheduler.address, nthreads=1, memory_limit=0, **private, **kind)
            for kind in kinds
        ]
        await asyncio.gather(*nannies, scheduler.finished())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("workers", type=int)
    parser.add_argument("--accelerators", nargs="*")
    parser.add_argument("--preload", nargs="*")
    parser.add_argument("--dashboard", action="store_true")
    asyncio.run(serve(**vars(parser.parse_args())))
