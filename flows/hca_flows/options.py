"""How and where a job runs. None of this affects a result, so none of it is in a key."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from hca_core.metrics.mask_conventions import MaskSettings
from hca_core.settings import Settings, SettingsError
from hca_storage.store.format import default_store


def configured_server() -> str | None:
    """The Prefect server of the flow that called us, or the one in ``PREFECT_API_URL``.

    Prefect's profiles are never obeyed: a login made for other work must not be sent file names.
    """
    if "prefect" in sys.modules:  # a small job should not pay for importing it
        from prefect.context import FlowRunContext, TaskRunContext

        if caller := FlowRunContext.get() or TaskRunContext.get():
            return str(caller.client.api_url).rstrip("/")
    return os.environ.get("PREFECT_API_URL", "").rstrip("/") or None


class ClusterOptions(Settings):
    kind: Literal["slurm", "pbs"] | None = None
    """Start a cluster through dask-jobqueue."""
    jobs: int = Field(default=1, ge=1)
    """How many of the queue's jobs to keep going."""
    arguments: dict[str, Any] = {}
    """Passed to dask-jobqueue: `cores`, `memory`, `queue`, `walltime` and so on."""
    wait_seconds: float = Field(default=600, gt=0)
    """A run breaks off when it has had no worker for this long."""


class Options(Settings):
    store: str = Field(default_factory=default_store)
    """A folder or an fsspec URL."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """Local worker processes; by default one for each core, as far as the memory allows."""
    scheduler: str | None = None
    """The address of an existing Dask scheduler."""
    cluster: ClusterOptions = ClusterOptions()
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """Where networks run."""
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    """Images in a task. By default 64, or fewer if they are large."""
    limit: int | None = Field(default=None, ge=1)
    """Take only the first images, for a trial."""
    dry_run: bool = False
    """Say what would run and why, and change nothing."""
    retry_failed: bool = False
    """Try again the images whose failure is stored."""
    clean: bool = False
    """Delete earlier outputs of ours that this run does not replace, and replace edited ones."""
    quiet: bool = False
    """No progress on standard error."""
    verbose: bool = False
    """A line for each plan and batch too."""
    log_file: str | None = None
    """A local file to add all those lines to, with their times."""
    dashboard: bool = False
    """Run on Prefect and Dask however small the job is, and show their dashboards' addresses."""

    @field_validator("store", "log_file", mode="before")
    @classmethod
    def _accept_paths(cls, store: Any) -> Any:
        return os.fspath(store) if isinstance(store, Path) else store

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.cluster.kind)


MASK_KEYS = [f"mask_{name}" for name in MaskSettings.model_fields]


def split_keywords(keywords: Mapping[str, Any]) -> tuple[Options, MaskSettings]:
    """The options, and what keywords such as ``mask_ignore`` state of the masks."""
    options = {key: value for key, value in keywords.items() if key not in MASK_KEYS}
    return Options().updated(options), stated_of_masks(keywords)


def stated_of_masks(keywords: Mapping[str, Any]) -> MaskSettings:
    stated = {key.removeprefix("mask_"): keywords[key] for key in MASK_KEYS if key in keywords}
    if isinstance(stated.get("foreground"), int):
        stated["foreground"] = [stated["foreground"]]
    try:
        return MaskSettings().updated(stated)
    except SettingsError as error:
        raise SettingsError(f"mask_{error}") from None
