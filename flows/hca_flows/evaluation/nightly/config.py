"""A nightly evaluation's config: a suite, with a ``[nightly]`` table."""

import os
import zoneinfo
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from pydantic import Field, SecretStr, field_validator

from hca_core.settings import Settings, SettingsError, suggest
from hca_flows.config import read_config
from hca_flows.evaluation.suite import Name, Suite
from hca_flows.report.tables import chosen_metrics
from hca_flows.runtime.services.environment import private_environment
from hca_storage.files.locations import Location
from hca_storage.store.format import default_store

CRON_FIELDS = 5


class NightlySettings(Settings):
    name: Name = "nightly"
    """Keeps its history apart from other evaluations in the store."""
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    metrics: tuple[str, ...] = Field(default=("iou", "adaptive_f", "mae"), min_length=1)
    """Compared with the baseline, as means over the images that both have."""
    tolerance: float = Field(default=0.005, ge=0)
    webhook: SecretStr = Field(default_factory=lambda: SecretStr(os.environ.get("HCA_WEBHOOK", "")))
    """Gets a JSON POST when a night does not pass."""
    ping: SecretStr = Field(default_factory=lambda: SecretStr(os.environ.get("HCA_PING", "")))
    """Gets one when a night passes, for a monitor that notices silence."""
    port: int = Field(default=0, ge=0, le=65535)
    """Of our own Prefect server; 0 takes a free one."""

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        if len(cron.split()) > CRON_FIELDS:  # Prefect would read a sixth as the seconds
            raise ValueError("give five fields: minute, hour, day of month, month and day of week")
        try:
            _next_time(cron, datetime.now(UTC))
        except ValueError:
            raise ValueError("not a cron schedule, or one that never comes") from None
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
        return tuple(chosen_metrics(metrics))

    def next_time(self) -> datetime:
        return _next_time(self.cron, datetime.now(zoneinfo.ZoneInfo(self.timezone)))


def _next_time(cron: str, now: datetime) -> datetime:
    """By the parser that will run the schedule."""
    with private_environment():
        from prefect._vendor.croniter import croniter
        from prefect.schedules import Cron

    return croniter(Cron(cron).cron, now).get_next(datetime)


class NightlyConfig(Suite):
    nightly: NightlySettings = Field(default_factory=NightlySettings)
    out: str


class Reporting(NamedTuple):
    """As much of a config as is needed to tell of a night."""

    nightly: NightlySettings
    store: str | None
    """None if the config cannot be read at all, so that no history is known to be its own."""
    out: str | None
    clean: bool
    dry_run: bool

    @classmethod
    def read(cls, path: Location, **overrides: Any) -> Self:
        """Takes each key that is valid, since a faulty config must be told of too."""
        try:
            config = read_config(path)
        except SettingsError:
            return cls(NightlySettings(), None, None, False, bool(overrides.get("dry_run")))
        nightly, table = NightlySettings(), config.get("nightly")
        for key, value in table.items() if isinstance(table, dict) else ():
            with suppress(SettingsError):
                nightly = nightly.updated({key: value})
        given = config | overrides
        clean, dry_run = (bool(given.get(key)) for key in ("clean", "dry_run"))
        return cls(nightly, given.get("store") or default_store(), given.get("out"), clean, dry_run)
