"""95% intervals for each method's scores, and for the differences between methods."""

import numpy as np

from hca_core.metrics.scores import CURVES, PER_IMAGE
from hca_flows.plan.job import Finished
from hca_flows.summary import HEADLINE

PEAKS = {"max_f": "f", "max_e": "e"}


def margin(variance: np.ndarray, count: int) -> np.ndarray:
    """Half the width of Student's 95% interval for a mean of ``count`` values."""
    from scipy.special import stdtrit

    return stdtrit(max(count - 1, 1), 0.975) * np.sqrt(np.maximum(variance, 0) / count)


def contributions(finished: Finished, method: str) -> dict[str, np.ndarray]:
    """Each image's part in each headline metric: the metric is their mean.

    For max F and max E that is the image's value at the dataset's best threshold.
    """
    evaluation = finished.evaluations[method]
    values = {name: evaluation.per_image[:, PER_IMAGE.index(name)].copy() for name in HEADLINE}
    best = {name: (CURVES.index(c), evaluation.curves[c].argmax()) for name, c in PEAKS.items()}
    rows = {item: row for row, item in enumerate(finished.scored.tolist())}
    for item, result in finished.read(finished.job.scores[method], finished.scored):
        for name, place in best.items():
            values[name][rows[item]] = result["curves"][place]
    return values


class Comparison:
    """Margins are None for a single image. Differences are paired: image by image.

    For a run of shards, the spread is that of the report's sample.
    """

    def __init__(self, finished: Finished) -> None:
        methods, count = list(finished.evaluations), finished.counts.scored
        parts = [contributions(finished, method) for method in methods]
        self.means = {method: finished.evaluations[method].metrics for method in methods}
        self.margins: dict[str, dict[str, float | None]] = {method: {} for method in methods}
        self.differences: dict[str, dict[str, dict[str, list[float | None]]]] = {
            method: {other: {} for other in methods if other != method} for method in methods
        }
        for name in HEADLINE:
            means = [self.means[method][name] for method in methods]
            covariance = np.atleast_2d(
                np.cov([each[name] for each in parts], ddof=min(len(finished.scored) - 1, 1))
            )
            variance = covariance.diagonal()
            own = margin(variance, count)
            paired = margin(variance[:, None] + variance - 2 * covariance, count)
            for row, method in enumerate(methods):
                self.margins[method][name] = round(own[row], 6) if count > 1 else None
                for column, other in enumerate(methods):
                    if other != method:
                        self.differences[method][other][name] = [
                            round(means[row] - means[column], 6),
                            round(paired[row, column], 6) if count > 1 else None,
                        ]
