"""A nightly evaluation's config: a suite, with a ``[nightly]`` table."""

import os
import zoneinfo
from datetime import UTC, datetime

from pydantic import Field, SecretStr, field_validator

from hca_core.metrics import PER_IMAGE
from hca_core.settings import Settings, suggest
from hca_flows.suite import Name, Suite


class NightlySettings(Settings):
    name: Name = "nightly"
    """Keeps its history apart from other evaluations in the store."""
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    metrics: tuple[str, ...] = Field(default=("iou", "adaptive_f", "mae"), min_length=1)
    """Compared with the baseline, as means over the images that both have."""
    tolerance: float = Field(default=0.005, ge=0)
    webhook: SecretStr = Field(default_factory=lambda: SecretStr(os.environ.get("HCA_WEBHOOK", "")))
    """Gets a JSON POST when a night regresses."""
    port: int = Field(default=0, ge=0, le=65535)
    """Of our own Prefect server; 0 takes a free one."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        import cronsim

        try:
            cronsim.CronSim(cron, datetime.now(UTC))
        except cronsim.CronSimError as error:
            raise ValueError(f"not a cron schedule: {error}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, zone: str) -> str:
        if zone not in (zones := zoneinfo.available_timezones()):
            raise ValueError(f"unknown time zone; {suggest(zone, list(zones))}")
        return zone

    @field_validator("metrics")
    @classmethod
    def _are_metrics(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        for name in set(metrics) - set(PER_IMAGE):
            raise ValueError(f"unknown metric {name!r}; {suggest(name, list(PER_IMAGE))}")
        return metrics


class NightlyConfig(Suite):
    nightly: NightlySettings = Field(default_factory=NightlySettings)
    out: str
