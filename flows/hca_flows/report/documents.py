"""The files of a report, and of a sweep's ranking."""

import importlib
import json
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_flows.plan.job import Counts, Documents, Finished, Job
from hca_flows.report.image_table import image_table
from hca_flows.report.page import render_page, svg_uri
from hca_flows.report.plots import curve_figures, figure_files, sweep_figure
from hca_flows.report.provenance import provenance
from hca_flows.report.review import review
from hca_flows.report.statistics import Comparison
from hca_flows.report.tables import chosen_metrics, csv_bytes, latex_table
from hca_flows.summary import HEADLINE

PAGE = ["report.html"]
SCORE_FILES = [
    f"report/{name}" for name in ("scores.json", "table.tex", "pr.pdf", "pr.svg", "f.pdf", "f.svg")
]


def report(job: Job, metrics: Sequence[str] = ()) -> list[Documents]:
    """``metrics`` are the columns of the LaTeX table."""
    metrics = chosen_metrics(metrics) or list(HEADLINE)
    if job.out is None:
        return []
    render, identity = partial(_render_report, metrics), " ".join(metrics)
    return [Documents(PAGE + SCORE_FILES, render, identity, only=_files_for), image_table()]


@cache
def import_libraries(has_plots: bool) -> None:
    """Those that the end of a run needs. They take up to a second, so they are fetched ahead."""
    plotting = "scipy.special", "matplotlib.figure", "matplotlib.backends.backend_pdf"
    for module in "zarr", "pyarrow.parquet", "jinja2", *(plotting if has_plots else ()):
        importlib.import_module(module)


def _files_for(counts: Counts) -> list[str]:
    return PAGE + SCORE_FILES if counts.has_masks else PAGE


def _render_report(columns: list[str], finished: Finished) -> dict[str, bytes]:
    job, evaluations = finished.job, finished.evaluations
    files: dict[str, bytes] = {}
    comparison = Comparison(finished) if evaluations else None
    if comparison:
        for name, figure in curve_figures(evaluations).items():
            files |= figure_files(name, figure)
        metrics = {method: evaluation.metrics for method, evaluation in evaluations.items()}
        files["table.tex"] = latex_table({"": metrics}, columns)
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
        review=review(finished),
        made=provenance(finished),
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
    chosen_metrics([by])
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
