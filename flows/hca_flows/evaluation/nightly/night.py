"""One night: evaluate, compare with the baseline, and make the result known."""

from contextlib import ExitStack
from typing import Any

from hca_flows.config import read_config
from hca_flows.evaluation.nightly.comparison import compare, failed_names, series_of
from hca_flows.evaluation.nightly.config import NightlyConfig, Reporting
from hca_flows.evaluation.nightly.logbook import Logbook, Night, first_line
from hca_flows.evaluation.nightly.provenance import what_was_used
from hca_flows.evaluation.nightly.trend import worse_pictures
from hca_flows.evaluation.nightly.verdicts import verdict_of
from hca_flows.evaluation.suite import evaluate_suite
from hca_flows.summary import Summary, merge
from hca_storage.errors import InputError
from hca_storage.files.locations import Location
from hca_storage.store.format import attach_store
from hca_storage.store.history import History, NightRunningError
from hca_storage.store.runs import Record


def run_night(path: Location, flow_run: str | None = None, **overrides: Any) -> Night:
    """However it ends, even on a config that no longer loads, the logbook hears of it."""
    logbook, night = Logbook(Reporting.read(path, **overrides)), Night(flow_run)
    with ExitStack() as held:
        try:
            read_config(path)  # without it, not even the store is known
            history = logbook.history()
            held.enter_context(history.exclusive())
            logbook.close_killed()
            logbook.open(night)
            _evaluate(night, NightlyConfig.read(path, **overrides), history)
        except BaseException as error:
            night.error, night.skipped = first_line(error), isinstance(error, NightRunningError)
            raise
        finally:
            logbook.close(night)
    return night


def run_datasets(config: NightlyConfig) -> dict[str, Summary]:
    return evaluate_suite(config, config.nightly.name)


def _evaluate(night: Night, config: NightlyConfig, history: History) -> None:
    night.used = what_was_used(config, [])
    baseline, summaries = history.baseline(), run_datasets(config)
    night.summary = merge(summaries)
    night.used = what_was_used(
        config, (each.details for each in summaries.values() if each.details)
    )
    tonight: dict[str, Record] = {}
    for dataset, summary in summaries.items():
        assert summary.details and summary.run
        finished = summary.details
        for method in finished.job.scores:
            name = f"{dataset}/{method}"
            tonight[name] = series_of(finished, method, summary.run)
            if name not in baseline:
                baseline |= {name: tonight[name]} if tonight[name]["images"] else {}
                continue
            verdict = compare(baseline[name], tonight[name], failed_names(finished), config.nightly)
            if verdict.is_regression:
                night.regressions.append(verdict.shown(name))
                night.pictures[name] = worse_pictures(
                    finished, method, verdict, baseline[name], history.store
                )
            elif not summary.failed:
                # Only new images join: moving the others would let a slow drift through.
                baseline[name]["images"] |= verdict.added
    for name in sorted(baseline.keys() - tonight.keys()):  # it has left the config
        nothing = {**baseline[name], "images": {}}
        night.regressions.append(
            compare(baseline[name], nothing, set(), config.nightly).shown(name)
        )
    history.set_baseline(baseline)
    history.set_latest(tonight)


def accept(config: NightlyConfig) -> int:
    """Make the latest night the baseline, and say how many series that covers."""
    name = config.nightly.name
    history = History(attach_store(config.options.store, must_exist=True), name)
    with history.exclusive():
        nights = [each for each in history.nights() if not each.get("skipped")]
        if not nights:
            raise InputError(f"{name} has no night yet; run one with --once")
        # Images that it lacks would come back as new ones, and never be compared.
        if nights[-1]["failed"] or nights[-1].get("error") or nights[-1].get("unfinished"):
            cause = f"{nights[-1]['failed']} images failed" if nights[-1]["failed"] else None
            raise InputError(
                f"the latest night of {name} is incomplete ({cause or verdict_of(nights[-1])}), so "
                "it cannot be the baseline; mend or remove the cause, and run one with --once"
            )
        history.set_baseline(latest := history.latest())
    return len(latest)
