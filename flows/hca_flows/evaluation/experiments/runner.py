"""Running an experiment, and writing its table and figure."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hca_core.settings import SettingsError, flatten, suggest
from hca_core.stage import IMAGE, Node, evaluate, stepwise
from hca_flows.evaluation.experiments.catalogue import EXPERIMENTS, Experiment, Setup
from hca_flows.messages import with_messages
from hca_flows.options import split_keywords
from hca_flows.plan.decoders import decode_image
from hca_flows.plan.inputs import Folders, Locations, attach_maps, find_scored_photos, listed, named
from hca_flows.plan.job import Job
from hca_flows.report.plots import figure_files, line_figure
from hca_flows.report.tables import csv_bytes
from hca_flows.runtime.executors.children import Child
from hca_flows.runtime.listings import lister
from hca_flows.runtime.pipeline import execute
from hca_flows.summary import HEADLINE, Summary
from hca_storage.datasets.finding import find_photos
from hca_storage.datasets.sampling import contents
from hca_storage.errors import BadFileError, InputError
from hca_storage.files.locations import File, Location
from hca_storage.outputs.folder import publish

TIMED_IMAGES = 12
METRICS = ("max_f", "adaptive_f", "mae", "iou", "boundary_iou")

Row = dict[str, Any]


@with_messages
def experiment(
    name: str,
    inputs: Locations,
    out: Location,
    *,
    masks: Location | None = None,
    maps: Folders = (),
    method: str | None = None,
    settings: Mapping[str, Any] | None = None,
    every: int = 1,
    common: bool = False,
    **options: Any,
) -> tuple[list[Row], Summary]:
    """Write ``out/name.csv``, ``.pdf`` and ``.svg``, from each ``every``-th image."""
    if name not in EXPERIMENTS:
        raise SettingsError(f"unknown experiment {name!r}; {suggest(name, list(EXPERIMENTS))}")
    chosen, (how, stated) = EXPERIMENTS[name], split_keywords(options)
    if len(listed(maps)) < chosen.needs_maps:  # type: ignore[arg-type]
        raise InputError(f"{name} needs --maps, at least {chosen.needs_maps}")
    dataset = (
        find_scored_photos(inputs, masks, lister(how))
        if chosen.is_scored
        else find_photos(listed(inputs), None, lister(how))
    )
    given = attach_maps(dataset, named(maps), out, lister(how)) if chosen.needs_maps else {}
    dataset = dataset.complete() if common else dataset
    dataset = dataset.select(range(0, len(dataset), every))
    variants = chosen.variants(Setup(method or chosen.method, dict(flatten(settings or {})), given))
    graphs = {f"{each.series} {each.setting}".strip(): each.graph for each in variants}

    summary = Summary(images=len(dataset))
    if chosen.is_scored:
        summary = execute(Job(f"experiment {name}", dataset, graphs, masks=stated), how)
    if how.dry_run or (chosen.is_scored and not summary.metrics):
        return [], summary
    rows: list[Row] = [
        ({"series": each.series} if each.series else {}) | {chosen.axis: each.setting}
        for each in variants
    ]
    for row, metrics in zip(rows, summary.metrics.values(), strict=False):
        row |= {metric: metrics[metric] for metric in METRICS}
    if chosen.timed:
        files = list(filter(None, dataset.files["image"][:TIMED_IMAGES]))
        child = Child()  # one thread, as in a worker
        with child.process:
            for row, graph in zip(rows, graphs.values(), strict=True):
                row |= child.call(time_stages, graph, files, how.device)()
    publish(out, _files(name, chosen, rows), clean=how.clean)
    return rows, summary


def time_stages(graph: Node, files: list[File], device: str) -> dict[str, float]:
    """Milliseconds an image, in all and by stage, without the store or a first call's costs."""
    photos = []
    for content in contents(files):
        with suppress(BadFileError):
            photos.append(decode_image(content))
    if not photos:
        raise InputError(
            f"none of the first {len(files)} photos can be read, such as {files[0].url}"
        )
    times: dict[str, float] = defaultdict(float)
    evaluate(graph, {IMAGE: photos[0]}, device)
    start = time.perf_counter()
    for node, _ in stepwise([graph], [{IMAGE: photo} for photo in photos], device):
        times[f"{node.stage.name} ms"] += (time.perf_counter() - start) * 1000 / len(photos)
        start = time.perf_counter()
    return {"ms": sum(times.values()), **times}


def columns(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _files(name: str, chosen: Experiment, rows: list[Row]) -> dict[str, bytes]:
    lines: dict[str, tuple[list[Any], list[float]]] = defaultdict(lambda: ([], []))
    for row in rows:
        x, y = lines[row.get("series", "")]
        x.append(row[chosen.axis])
        y.append(row[chosen.plotted])
    ylabel = HEADLINE.get(chosen.plotted, "ms an image")
    figure = line_figure(lines, chosen.axis, ylabel, marker="o", width=7 if len(rows) > 20 else 4.6)
    header = columns(rows)
    table = csv_bytes(header, ([row.get(key, "") for key in header] for row in rows))
    return {f"{name}.csv": table, **figure_files(name, figure)}
