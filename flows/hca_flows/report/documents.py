"""The files of a report, and of a sweep's ranking."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_core.settings import SettingsError, suggest
from hca_flows.plan.job import Counts, Documents, Finished, Job
from hca_flows.report.gallery import gallery
from hca_flows.report.image_table import image_table
from hca_flows.report.page import render_page, svg_uri
from hca_flows.report.plots import curve_figures, figure_files, sweep_figure
from hca_flows.report.statistics import Comparison
from hca_flows.report.tables import csv_bytes, latex_table

PAGE = ["report.html"]
SCORE_FILES = [
    f"report/{name}" for name in ("scores.json", "table.tex", "pr.pdf", "pr.svg", "f.pdf", "f.svg")
]


def report(job: Job) -> list[Documents]:
    if job.out is None:
        return []
    return [Documents(PAGE + SCORE_FILES, _render_report, only=_files_for), image_table()]


def _files_for(counts: Counts) -> list[str]:
    return PAGE + SCORE_FILES if counts.has_masks else PAGE


def _render_report(finished: Finished) -> dict[str, bytes]:
    job, evaluations = finished.job, finished.evaluations
    rated = finished.read(job.rating, finished.done) if job.rating else ()
    ratings = {item: float(value) for item, value in rated}
    files: dict[str, bytes] = {}
    comparison = Comparison(finished) if evaluations else None
    if comparison:
        for name, figure in curve_figures(evaluations).items():
            files |= figure_files(name, figure)
        metrics = {method: evaluation.metrics for method, evaluation in evaluations.items()}
        files["table.tex"] = latex_table({"": metrics})
        files["scores.json"] = _scores_json(finished, comparison)
    page = render_page(
        "report.html",
        command=job.command,
        folders=job.folders(),
        counts=finished.counts,
        failed=finished.failed,
        resized=finished.resized,
        masks=job.survey.describe() if job.survey else "",
        comparison=comparison,
        curves=[svg_uri(files[name]) for name in ("pr.svg", "f.svg") if name in files],
        gallery=gallery(finished, ratings),
    )
    return {"report.html": page, **{f"report/{name}": raw for name, raw in files.items()}}


def _scores_json(finished: Finished, comparison: Comparison) -> bytes:
    methods = {
        method: {
            "metrics": evaluation.metrics,
            "margins": comparison.margins[method],
            "differences": comparison.differences[method],
            "resized": len(finished.resized.get(method, ())),
            "resized_files": finished.resized.get(method, []),
            "curves": {name: curve.round(6).tolist() for name, curve in evaluation.curves.items()},
        }
        for method, evaluation in finished.evaluations.items()
    }
    content = {"scored": finished.counts.scored, "failed": finished.failed, "methods": methods}
    return json.dumps(content).encode()


def ranked(metrics: Mapping[str, Mapping[str, float]], by: str) -> list[str]:
    return sorted(metrics, key=lambda name: metrics[name][by], reverse=by not in LOWER_IS_BETTER)


def ranking(variants: dict[str, dict[str, Any]], by: str) -> Documents:
    if by not in PER_IMAGE:
        raise SettingsError(f"unknown metric {by!r}; {suggest(by, list(PER_IMAGE))}")
    names = ["ranking.csv", "sweep.pdf", "sweep.svg"]
    return Documents(names, partial(_render_ranking, variants, by), identity=by)


def _render_ranking(
    variants: dict[str, dict[str, Any]], by: str, finished: Finished
) -> dict[str, bytes]:
    metrics = {name: evaluation.metrics for name, evaluation in finished.evaluations.items()}
    rows = (
        [rank, *variants[name].values(), *metrics[name].values()]
        for rank, name in enumerate(ranked(metrics, by), start=1)
    )
    keys = list(next(iter(variants.values())))
    figure = sweep_figure([(variants[name], each[by]) for name, each in metrics.items()], by)
    return {
        "ranking.csv": csv_bytes(["rank", *keys, *PER_IMAGE], rows),
        **figure_files("sweep", figure),
    }
