"""The files of a report, and of a sweep's ranking."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_core.settings import SettingsError, suggest
from hca_flows.plan.job import Documents, Finished, Job
from hca_flows.report.gallery import gallery
from hca_flows.report.page import render_page, svg_uri
from hca_flows.report.plots import curve_figures, figure_files, sweep_figure
from hca_flows.report.statistics import Comparison
from hca_flows.report.tables import csv_bytes, latex_table

SCORE_FILES = ("scores.json", "table.tex", "pr.pdf", "pr.svg", "f.pdf", "f.svg")


def report(job: Job) -> list[Documents]:
    if job.out is None:
        return []
    names = ["images.csv", *(SCORE_FILES if job.scores else ())]
    return [Documents(["report.html", *(f"report/{name}" for name in names)], _render_report)]


def _render_report(finished: Finished) -> dict[str, bytes]:
    job, evaluations = finished.job, finished.evaluations
    rated = finished.read(job.rating, finished.done) if job.rating else ()
    ratings = {item: float(value) for item, value in rated}
    files = {"images.csv": _per_image_csv(finished, ratings)}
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
        folders=job.dataset.folders(),
        images=len(job.dataset),
        scored=len(finished.scored),
        failed=finished.failed,
        resized={method: _resized(finished, method) for method in evaluations},
        masks=job.survey.describe() if job.survey else "",
        comparison=comparison,
        curves=[svg_uri(files[name]) for name in ("pr.svg", "f.svg") if name in files],
        gallery=gallery(finished, ratings),
    )
    return {"report.html": page, **{f"report/{name}": raw for name, raw in files.items()}}


def _resized(finished: Finished, method: str) -> list[str]:
    return list(map(finished.job.dataset.file_name, finished.evaluations[method].resized))


def _per_image_csv(finished: Finished, ratings: dict[int, float]) -> bytes:
    name, rating = finished.job.dataset.file_name, finished.job.rating

    def leading(item: int) -> list[Any]:
        return [name(item), ratings[item]] if ratings else [name(item)]

    header = ["image", *([rating.stage.name] if rating else [])]
    if not finished.evaluations:
        return csv_bytes(header, map(leading, finished.done.tolist()))
    rows = (
        [method, *leading(item), *values.tolist()]
        for method, evaluation in finished.evaluations.items()
        for item, values in zip(finished.scored.tolist(), evaluation.per_image, strict=True)
    )
    return csv_bytes(["method", *header, *PER_IMAGE], rows)


def _scores_json(finished: Finished, comparison: Comparison) -> bytes:
    methods = {
        method: {
            "metrics": evaluation.metrics,
            "margins": comparison.margins[method],
            "differences": comparison.differences[method],
            "resized": len(evaluation.resized),
            "resized_files": _resized(finished, method),
            "curves": {name: curve.round(6).tolist() for name, curve in evaluation.curves.items()},
        }
        for method, evaluation in finished.evaluations.items()
    }
    content = {"scored": len(finished.scored), "failed": finished.failed, "methods": methods}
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
