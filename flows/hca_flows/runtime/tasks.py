"""The Prefect tasks that run on workers: one for each batch, and in it one for each stage.

Submitting a task costs far more than calling one, and a batch's stages share their decoded
images, so the stages are called where their batch runs.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
from distributed import get_worker
from prefect import task
from prefect.cache_policies import NO_CACHE

from hca_flows.errors import SetupError, StageError, classified
from hca_flows.plan.batch import Batch, Outcome
from hca_flows.runtime.opaque import Content, Opaque
from hca_flows.runtime.worker import BatchWork, at_most_every

PROGRESS_TOPIC = "hca-progress"
# The store is the only cache.
PLAIN: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}


class Local(Opaque[Content]):
    """It stays in its process, although Prefect sends a flow's arguments with each task."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, (None,)


@contextmanager
def without_credentials() -> Iterator[None]:
    """Prefect stores each error's message on its server."""
    try:
        yield
    except httpx.HTTPError:  # Prefect's own
        raise
    except Exception as error:
        raise classified(error) from None


@task(name="stage", task_run_name="{stage} · {images}", **PLAIN)
def stage_task(stage: str, images: str, work: Local[BatchWork], position: int) -> None:
    with without_credentials():
        work.content.run_stage(position)


@task(name="batch", task_run_name="images {images}", **PLAIN)
def batch_task(images: str, batch: Opaque[Batch], key: str, pause: float) -> Outcome:
    tell = at_most_every(pause, lambda done: get_worker().log_event(PROGRESS_TOPIC, [key, done]))
    try:
        with without_credentials(), BatchWork(batch.content, tell) as work:
            for position, stage in enumerate(work.stage_names):
                stage_task(stage, images, Local(work), position)
    except StageError:
        raise
    except SetupError as error:
        raise SetupError(f"the worker on {socket.gethostname()}: {error}") from None
    return work.outcome
