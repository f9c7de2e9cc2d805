"""What a run of shards has come to, added up a partition at a time in bounded memory."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hca_core.metrics.scores import CURVE_UNITS, CURVES, PER_IMAGE, Evaluation, peaks
from hca_flows.summary import Summary, add_counts

MOST_LISTED = 10_000  # failures, and resized maps; the table of images has every failure


def score_sums(evaluation: Evaluation) -> list[int]:
    """Whole numbers, which add up alike in any order."""
    curves = np.concatenate([evaluation.curves[name] for name in CURVES])
    sums = np.concatenate([evaluation.per_image.sum(axis=0), curves * len(evaluation.per_image)])
    return list(map(round, sums * CURVE_UNITS))


@dataclass
class Totals:
    summary: Summary
    _sums: dict[str, Any] = field(default_factory=lambda: defaultdict(int))

    def add(self, part: Summary, sums: Mapping[str, list[int]]) -> None:
        whole = self.summary
        for name in "images", "scored", "written", "no_subject":
            setattr(whole, name, getattr(whole, name) + getattr(part, name))
        listed = part.failed[: max(MOST_LISTED - len(whole.failed), 0)]
        whole.failed += listed
        whole.more_failed += len(part.failed) - len(listed)
        whole.traceback = whole.traceback or part.traceback
        for stage, seconds in part.seconds.items():
            whole.seconds[stage] = round(whole.seconds.get(stage, 0) + seconds, 3)
        add_counts(whole.stages, part.stages)
        add_counts(whole.resized, part.resized)
        for method, names in part.resized_files.items():
            earlier = whole.resized_files.get(method, [])
            whole.resized_files[method] = (earlier + names)[:MOST_LISTED]
        for method, more in sums.items():
            self._sums[method] += np.array(more, dtype=object)

    def close(self) -> None:
        self.summary.failed.sort(key=lambda failure: failure["file"])
        self.summary.metrics = {method: self._means(method)[0] for method in self._sums}

    def over_all(self, method: str, sample: Evaluation) -> Evaluation:
        """A sample's scores for each image, with the whole run's means."""
        metrics, curves = self._means(method)
        return replace(sample, metrics=metrics, curves=curves)

    def _means(self, method: str) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        means = (self._sums[method] / self.summary.scored / CURVE_UNITS).astype(float)
        curves = dict(zip(CURVES, means[len(PER_IMAGE) :].reshape(len(CURVES), -1), strict=True))
        return dict(zip(PER_IMAGE, means.tolist(), strict=False)) | peaks(curves), curves
