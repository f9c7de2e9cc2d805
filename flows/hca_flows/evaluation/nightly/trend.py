"""The trend page: metrics by night, and the images that got worse."""

from zoneinfo import ZoneInfo

import numpy as np

from hca_core.stage import IMAGE, MASK
from hca_flows.evaluation.nightly.comparison import Verdict
from hca_flows.evaluation.nightly.config import NightlySettings
from hca_flows.evaluation.nightly.verdicts import verdict_of
from hca_flows.plan.job import Finished
from hca_flows.report.page import render_page, svg_uri
from hca_flows.report.plots import line_figure, save
from hca_flows.report.thumbnails import as_uri, shrink, small_pictures
from hca_flows.summary import HEADLINE
from hca_storage.errors import DamagedPackError
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import as_digests, input_hash
from hca_storage.files.redaction import printable
from hca_storage.store.index import Index
from hca_storage.store.runs import Record, start_of

Pictures = list[dict[str, str | None]]


def worse_pictures(
    finished: Finished, method: str, verdict: Verdict, baseline: Record, store: Folder
) -> Pictures:
    """For each image that got worse: the photo, the mask, the baseline's map and tonight's."""
    if not verdict.worse:
        return []
    job = finished.job
    items = np.array([job.dataset.names.index(each["name"]) for each in verdict.worse])
    columns = {s.role.title(): s for s in (IMAGE, MASK) if s.role in job.dataset.files}
    before = {}
    try:
        tonight = small_pictures(finished, [*columns.values(), job.maps[method]], items)
        if baseline["map_recipe"]:
            photos = as_digests(input_hash(each["files"][:-1]) for each in verdict.worse)
            stored = Index(store, baseline["map_recipe"]).read(photos)
            before = {row: as_uri(shrink(np.asarray(grey))) for row, grey in stored}
    except DamagedPackError:  # a lost picture must not hide the regression
        return [{} for _ in items]
    return [
        dict(zip(columns, tonight[item], strict=False))
        | {"Baseline": before.get(row), "Tonight": tonight[item][-1]}
        for row, item in enumerate(items.tolist())
    ]


def trend_files(
    settings: NightlySettings,
    nights: list[Record],
    regressions: list[Record],
    pictures: dict[str, Pictures],
) -> dict[str, bytes]:
    series = list(dict.fromkeys(name for night in nights for name in night["metrics"]))
    plots = []
    for metric in dict.fromkeys(["max_f", *settings.metrics]):
        lines = {}
        for name in series:
            points = {
                n: each["metrics"][name][metric]
                for n, each in enumerate(nights, 1)
                if metric in each["metrics"].get(name, ())
            }
            lines[printable(name)] = list(points), list(points.values())
        if lines:
            figure = line_figure(lines, "Night", HEADLINE.get(metric, metric), marker="o")
            plots.append(svg_uri(save(figure, "svg")))
    zone = ZoneInfo(settings.timezone)
    dated = [
        {"error": "", "used": {}, **night, "verdict": verdict_of(night)}
        | {"when": f"{start_of(night['id']).astimezone(zone):%Y-%m-%d %H:%M}"}
        for night in nights
    ]
    page = render_page(
        "trend.html",
        settings=settings,
        nights=dated,
        plots=plots,
        regressions=regressions,
        pictures=pictures,
    )
    return {"trend.html": page}
