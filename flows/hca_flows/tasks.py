"""The Prefect tasks that run on workers: one for each batch, and in it one for each stage.

Submitting a task costs far more than calling one, and a batch's stages share their decoded
images, so the stages are called where their batch runs.
"""

import socket
from typing import Any

import hca_flows.prefect_server  # noqa: F401  # isort: skip

from prefect import task
from prefect.cache_policies import NO_CACHE

from hca_flows.batch import Outcome
from hca_flows.errors import SetupError, StageError, classified
from hca_flows.worker import run_batch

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
        raise classified(error) from None


@task(name="batch", task_run_name="images {images}", **PLAIN)
def batch_task(images: str, batch: Sealed) -> Outcome:
    try:
        return run_batch(batch.content, lambda stage, work: stage_task(stage, images, Sealed(work)))
    except StageError:
        raise
    except SetupError as error:
        raise SetupError(f"the worker on {socket.gethostname()}: {error}") from None
    except Exception as error:
        raise classified(error) from None
