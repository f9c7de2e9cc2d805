"""A series (one method on one dataset) against its baseline, image by image."""

from dataclasses import dataclass

import numpy as np

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_core.stage import Node, Source, walk
from hca_flows.evaluation.nightly.config import NightlySettings
from hca_flows.plan.job import Finished
from hca_flows.plan.reasons import differences
from hca_storage.store.runs import Record

MOST_WORSE = 12


def series_of(finished: Finished, method: str, run_id: str) -> Record:
    """All that a later night needs to compare itself with this one."""
    step, given = finished.steps[finished.job.scores[method]], finished.job.maps[method]
    per_image = finished.evaluations[method].per_image if finished.evaluations else ()
    rows = zip(finished.scored.tolist(), per_image, strict=True)
    return {
        "run": run_id,
        "parts": step.parts,
        "map_recipe": finished.steps[given].stage_key if isinstance(given, Node) else None,
        "checkpoints": _checkpoints(finished, given),
        "metrics": PER_IMAGE,
        "images": {
            finished.job.dataset.names[item]: {
                "files": [finished.digests[role][item].decode() for role in step.roles],
                "values": values.round(6).tolist(),
            }
            for item, values in rows
        },
    }


def _checkpoints(finished: Finished, given: Node | Source) -> list[str]:
    """The weights files that are not ours or a hub's."""
    steps = [finished.steps[node] for node in walk(given)] if isinstance(given, Node) else []
    names = {step.node.settings.weights for step in steps if step.weights}  # type: ignore[union-attr]
    return sorted(name for name in names if "://" not in name)


def failed_names(finished: Finished) -> set[str]:
    names = finished.job.dataset.names
    return {names[item] for item in np.setdiff1d(np.arange(len(names)), finished.done)}


@dataclass(frozen=True)
class Verdict:
    compared: int
    drops: dict[str, float]
    """By how much each metric that is beyond the tolerance got worse."""
    changes: list[str]
    worse: list[Record]
    """The images that lost most, with their ``name``, ``before``, ``after`` and old ``files``."""
    added: Record
    """The images that the baseline lacks."""
    lost: list[str]
    """The baseline's images that were not scored, and did not fail either."""
    unknown: list[str]
    """Watched metrics that the baseline lacks, since it is older than they are."""

    @property
    def is_regression(self) -> bool:
        return bool(self.drops or self.lost or self.unknown)

    def shown(self, series: str) -> Record:
        return {
            "series": series,
            **{name: getattr(self, name) for name in ("compared", "drops", "changes", "worse")},
            "lost": len(self.lost),
            "lost_names": self.lost[:MOST_WORSE],
            "unknown": self.unknown,
        }


def compare(
    baseline: Record, tonight: Record, failed: set[str], settings: NightlySettings
) -> Verdict:
    by_content = {tuple(image["files"]): image for image in baseline["images"].values()}
    pairs, added = {}, {}
    for name, image in tonight["images"].items():
        if before := by_content.get(tuple(image["files"])) or baseline["images"].get(name):
            pairs[name] = before, image
        else:
            added[name] = image
    contents = {tuple(image["files"]) for image in tonight["images"].values()}
    lost = [
        name
        for name, image in baseline["images"].items()
        if name not in pairs and name not in failed and tuple(image["files"]) not in contents
    ]

    def values(metric: str, side: int) -> np.ndarray:
        column = list((baseline, tonight)[side]["metrics"]).index(metric)
        return np.array([pair[side]["values"][column] for pair in pairs.values()])

    unknown = [metric for metric in settings.metrics if metric not in baseline["metrics"]]
    losses = {
        metric: (values(metric, 1) - values(metric, 0)) * (1 if metric in LOWER_IS_BETTER else -1)
        for metric in (settings.metrics if pairs else ())
        if metric not in unknown
    }
    drops = {
        m: float(loss.mean()) for m, loss in losses.items() if loss.mean() > settings.tolerance
    }
    worse = []
    if drops:
        metric, names = next(iter(drops)), list(pairs)
        old, new = values(metric, 0), values(metric, 1)
        worse = [
            {"name": names[row], "metric": metric, "before": old[row], "after": new[row]}
            | {"files": pairs[names[row]][0]["files"]}
            for row in np.argsort(-losses[metric])[:MOST_WORSE]
            if losses[metric][row] > 0
        ]
    changes = _changes(baseline, tonight, list(pairs.values()), len(added), len(lost))
    return Verdict(len(pairs), drops, changes, worse, added, lost, unknown)


def _changes(
    baseline: Record, tonight: Record, pairs: list[tuple[Record, Record]], added: int, lost: int
) -> list[str]:
    found = differences(baseline["parts"], tonight["parts"])
    changes = [f"{change.kind}: {change.text}" for change in found if change.text]
    if any(not change.text for change in found):
        changes.append("code: the method has other stages or settings")
    has_other_weights = any(".weights" in each or ".data" in each for each in changes)
    if has_other_weights and tonight.get("checkpoints"):
        before, after = (", ".join(each.get("checkpoints", ())) for each in (baseline, tonight))
        changes.append(f"checkpoint: {after}" + f", after {before}" * (before not in ("", after)))
    counts = {
        "photos or maps changed": sum(old["files"][0] != new["files"][0] for old, new in pairs),
        "masks changed": sum(old["files"][-1] != new["files"][-1] for old, new in pairs),
        "images added": added,
        "images or masks removed": lost,
    }
    return changes + [f"data: {count} {what}" for what, count in counts.items() if count > 0]
