"""One night: evaluate, compare, record, tell."""

import sys
from dataclasses import dataclass, field

from hca_flows.nightly.comparison import compare, series_of
from hca_flows.nightly.config import NightlyConfig
from hca_flows.nightly.trend import trend_files, worse_pictures
from hca_flows.pipeline import execute
from hca_flows.summary import Summary, merge
from hca_storage.errors import InputError
from hca_storage.history import History
from hca_storage.outputs import publish
from hca_storage.runs import Record, new_run_id
from hca_storage.store import attach_store


@dataclass
class Night:
    summary: Summary
    regressions: list[Record] = field(default_factory=list)
    """For each series that regressed: its ``drops``, ``changes`` and ``worse`` images."""

    def explanation(self) -> list[str]:
        lines = []
        for each in self.regressions:
            drops = ", ".join(f"{metric} by {drop:.3f}" for metric, drop in each["drops"].items())
            worse = (
                f"{w['name']} ({w['before']:.2f} → {w['after']:.2f})" for w in each["worse"][:5]
            )
            lines += [
                f"Regression in {each['series']}, on {each['compared']} images: {drops}.",
                f"  Changed since the baseline: {'; '.join(each['changes'])}.",
                f"  Worst: {', '.join(worse)}.",
            ]
        return lines


def run_night(config: NightlyConfig) -> Night:
    jobs = config.jobs(config.nightly.name)
    if config.options.dry_run:
        return Night(merge({name: execute(job, config.options) for name, job in jobs.items()}))
    history = History(attach_store(config.options.store, create=True), config.nightly.name)
    with history.exclusive():
        baseline = history.baseline()
        summaries = {name: execute(job, config.options) for name, job in jobs.items()}
        night, tonight, pictures = Night(merge(summaries)), {}, {}
        for dataset, summary in summaries.items():
            assert summary.details and summary.run
            for method in summary.metrics:
                name = f"{dataset}/{method}"
                tonight[name] = series_of(summary.details, method, summary.run)
                old = baseline.setdefault(name, tonight[name])
                verdict = compare(old, tonight[name], config.nightly)
                if verdict.drops:
                    shown = ("compared", "drops", "changes", "worse")
                    night.regressions.append(
                        {"series": name, **{k: getattr(verdict, k) for k in shown}}
                    )
                    pictures[name] = worse_pictures(
                        summary.details, method, verdict, old, history.store
                    )
                else:
                    # Only new images join: moving the others would let a slow drift through.
                    old["images"] |= verdict.added
        history.set_baseline(baseline)
        record = {
            "id": new_run_id(),
            "metrics": night.summary.metrics,
            "images": night.summary.images,
            "failed": len(night.summary.failed),
            "regressed": [each["series"] for each in night.regressions],
        }
        history.add_night(record, tonight)
        if night.regressions and (webhook := config.nightly.webhook.get_secret_value()):
            _notify(webhook, night)
        files = trend_files(config.nightly, history.nights(), night.regressions, pictures)
        publish(config.out, files, clean=config.options.clean)
    return night


def accept(config: NightlyConfig) -> int:
    """Make the latest night the baseline, and say how many series that covers."""
    history = History(attach_store(config.options.store, must_exist=True), config.nightly.name)
    with history.exclusive():
        if not (latest := history.latest()):
            raise InputError(f"{config.nightly.name} has no night yet; run one with --once")
        history.set_baseline(history.baseline() | latest)
    return len(latest)


def _notify(url: str, night: Night) -> None:
    import httpx

    message = {"text": "\n".join(night.explanation()), "regressions": night.regressions}
    try:
        httpx.post(url, json=message, timeout=20).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:  # its message holds the secret address
        print(f"hca: the webhook failed ({type(error).__name__})", file=sys.stderr)
