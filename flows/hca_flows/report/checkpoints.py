"""Scores against a series of checkpoints."""

from functools import partial

from hca_flows.plan.job import Documents, Finished
from hca_flows.report.plots import figure_files, line_figure
from hca_flows.report.tables import csv_bytes
from hca_flows.summary import HEADLINE

PLOTTED = "max_f", "s_measure", "iou", "mae"


def checkpoint_plot(checkpoints: list[str]) -> Documents:
    names = [f"checkpoints.{kind}" for kind in ("csv", "pdf", "svg")]
    return Documents(names, partial(_render, checkpoints), identity=" ".join(checkpoints))


def _render(checkpoints: list[str], finished: Finished) -> dict[str, bytes]:
    if not finished.evaluations:
        return {}
    metrics = [finished.evaluations[name].metrics for name in checkpoints]
    lines = {HEADLINE[name]: (checkpoints, [each[name] for each in metrics]) for name in PLOTTED}
    figure = line_figure(lines, "Checkpoint", "Score", "o", width=max(4.6, len(checkpoints) / 6))
    rows = ([name, *each.values()] for name, each in zip(checkpoints, metrics, strict=True))
    table = csv_bytes(["checkpoint", *metrics[0]], rows)
    return {"checkpoints.csv": table, **figure_files("checkpoints", figure)}
