"""What a run reports: the object behind ``--json``."""

from dataclasses import dataclass, field, fields
from typing import Any

from hca_flows.plan.job import Finished
from hca_storage.files.redaction import printable

HEADLINE = {
    "max_f": "max F",
    "adaptive_f": "adaptive F",
    "mae": "MAE",
    "iou": "IoU",
    "boundary_iou": "boundary IoU",
    "s_measure": "S",
    "max_e": "max E",
    "weighted_f": "weighted F",
    "mse": "MSE",
}


@dataclass
class Summary:
    images: int
    failed: list[dict[str, str]] = field(default_factory=list)
    """``file`` and ``reason`` for each image that failed."""
    more_failed: int = 0
    """A run of shards lists only its first failures. The table of images has them all."""
    no_subject: int = 0
    """Photos whose map has no object, as for a texture or a page of text."""
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Images ``computed`` and ``reused`` by each stage; in a dry run, ``reasons`` too."""
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    agreement: float | None = None
    """From ``compare``: the mean soft IoU of the maps."""
    scored: int = 0
    """The images that the metrics cover, which are the same for every method."""
    resized: dict[str, int] = field(default_factory=dict)
    """How many of each method's maps were resized to their masks."""
    resized_files: dict[str, list[str]] = field(default_factory=dict)
    """Their images' names."""
    written: int = 0
    """Pictures written to the output folder."""
    replaced: int = 0
    """Files of an earlier run that were written again."""
    deleted: list[str] = field(default_factory=list)
    """Files of an earlier run that are gone."""
    outdated: list[str] = field(default_factory=list)
    """Files of an earlier run that were left, although they no longer fit the photos or maps."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The workers' time by stage, and the run's ``total`` by the clock."""
    run: str | None = None
    """The id of the run's record; None in a dry run."""
    traceback: str = field(default="", repr=False)
    """Of the first stage that raised."""
    details: Finished | None = field(default=None, repr=False)

    @property
    def failures(self) -> int:
        return len(self.failed) + self.more_failed

    def as_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.repr}

    def headline(self) -> list[dict[str, Any]]:
        """A row of the main metrics for each method, under the names that papers use."""
        return [
            {
                "method": printable(method),
                **{title: round(metrics[name], 4) for name, title in HEADLINE.items()},
            }
            for method, metrics in self.metrics.items()
        ]


def merge(summaries: dict[str, Summary]) -> Summary:
    """One summary of several datasets. Metrics and failures are named ``dataset/…``."""
    merged = Summary(images=0)
    for name, summary in summaries.items():
        merged.images += summary.images
        merged.no_subject += summary.no_subject
        merged.scored += summary.scored
        merged.written += summary.written
        merged.replaced += summary.replaced
        merged.deleted += [f"{name}/{file}" for file in summary.deleted]
        merged.outdated += [f"{name}/{file}" for file in summary.outdated]
        merged.traceback = merged.traceback or summary.traceback
        merged.run = summary.run
        merged.failed += [{**each, "file": f"{name}/{each['file']}"} for each in summary.failed]
        merged.metrics |= {f"{name}/{method}": each for method, each in summary.metrics.items()}
        merged.resized |= {f"{name}/{method}": each for method, each in summary.resized.items()}
        merged.resized_files |= {f"{name}/{m}": each for m, each in summary.resized_files.items()}
        add_counts(merged.stages, summary.stages)
        add_counts(merged.seconds, summary.seconds)
    return merged


def add_counts(totals: dict[str, Any], more: dict[str, Any]) -> None:
    """Add numbers by name, in tables of any depth."""
    for key, value in more.items():
        if isinstance(value, dict):
            add_counts(totals.setdefault(key, {}), value)
        else:
            totals[key] = totals.get(key, 0) + value
