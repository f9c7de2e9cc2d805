"""Making each night's end known: in the history, on the trend page, and to a webhook.

Each of the three is tried whatever became of the others.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from hca_flows.errors import classified
from hca_flows.evaluation.nightly.config import Reporting
from hca_flows.evaluation.nightly.trend import Pictures, trend_files
from hca_flows.evaluation.nightly.verdicts import PASSED, explanation, verdict_of
from hca_flows.runtime.services.environment import private_environment
from hca_flows.summary import Summary
from hca_storage.outputs.folder import publish
from hca_storage.store.format import attach_store
from hca_storage.store.history import History
from hca_storage.store.runs import Record, new_run_id

KILLED = "its process was killed, or its machine went down"
MOST_FAILURES = 20


@dataclass
class Night:
    flow_run: str | None = None
    id: str = field(default_factory=new_run_id)
    summary: Summary = field(default_factory=lambda: Summary(images=0))
    regressions: list[Record] = field(default_factory=list)
    """For each series that regressed: its ``drops``, ``lost`` images, ``changes`` and ``worse``."""
    pictures: dict[str, Pictures] = field(default_factory=dict)
    used: dict[str, list[str]] = field(default_factory=dict)
    error: str = ""
    """Why it did not finish."""
    skipped: bool = False

    def record(self) -> Record:
        """What the history keeps."""
        return {
            **{
                name: getattr(self, name) for name in ("id", "flow_run", "used", "error", "skipped")
            },
            "metrics": self.summary.metrics,
            "images": self.summary.images,
            "failed": len(self.summary.failed),
            "regressed": [each["series"] for each in self.regressions],
        }

    def explanation(self) -> list[str]:
        return explanation(self.error, self.regressions, self.summary.failed)


class Logbook:
    def __init__(self, reporting: Reporting) -> None:
        self.reporting, self.settings = reporting, reporting.nightly

    def history(self) -> History:
        assert self.reporting.store
        return History(attach_store(self.reporting.store, create=True), self.settings.name)

    def open(self, night: Night) -> None:
        """Leave a mark by which a night that is killed can be found."""
        self.history().put_night({**night.record(), "unfinished": True})

    def close(self, night: Night) -> None:
        """Raises if a night that had no error cannot be recorded, after telling of that."""
        # The night that is running will draw the trend, with one that it kept out.
        fault = None if night.skipped else self._attempt(self._draw_trend, night)
        self._notify(night)  # before the record, so that a kill between them tells twice, not never
        if late_fault := self._attempt(self._record, night):
            self._notify(night)
        if fault := fault or late_fault:
            raise fault

    def _attempt(self, step: Callable[[Night], None], night: Night) -> Exception | None:
        """The step's error, if it becomes the night's first."""
        try:
            if self.reporting.store:
                step(night)
        except Exception as error:
            if not night.error:
                night.error = first_line(error)
                return error
        return None

    def close_killed(self) -> list[Record]:
        """Tell of the nights that never ended. Call it only while no night can be running."""
        killed = [each for each in self.history().nights() if each.get("unfinished")]
        for record in killed:
            self.close(Night(record["flow_run"], record["id"], used=record["used"], error=KILLED))
        return killed

    def _record(self, night: Night) -> None:
        self.history().put_night(night.record())

    def _draw_trend(self, night: Night) -> None:
        if self.reporting.out:
            nights = {each["id"]: each for each in [*self.history().nights(), night.record()]}
            files = trend_files(
                self.settings, [*nights.values()], night.regressions, night.pictures
            )
            publish(self.reporting.out, files, clean=self.reporting.clean)

    def _notify(self, night: Night) -> None:
        verdict = verdict_of(night.record())
        key = "ping" if verdict == PASSED else "webhook"
        if not (url := getattr(self.settings, key).get_secret_value()):
            return
        message = {
            "text": "\n".join([f"{self.settings.name}: {verdict}.", *night.explanation()]),
            "verdict": verdict,
            "error": night.error,
            "regressions": night.regressions,
            "failed": night.summary.failed[:MOST_FAILURES],
        }
        try:
            # A file's name need not be UTF-8, and JSON must be.
            _post(url, json.dumps(message, ensure_ascii=False).encode(errors="replace"))
        except Exception as error:  # its message holds the secret address
            print(f"hca: the {key} failed ({type(error).__name__})", file=sys.stderr)


def first_line(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "it was interrupted"
    return str(classified(error)).partition("\n")[0]


def _post(url: str, content: bytes) -> None:
    import httpx
    from tenacity import Retrying, stop_after_attempt, wait_exponential

    headers = {"Content-Type": "application/json"}
    for attempt in Retrying(stop=stop_after_attempt(4), wait=wait_exponential(), reraise=True):
        with attempt, private_environment():
            httpx.post(url, content=content, headers=headers, timeout=20).raise_for_status()
