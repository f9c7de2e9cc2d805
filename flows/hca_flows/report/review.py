"""What the page needs to review each image: its figures, and where its pictures are."""

import posixpath
from typing import Any

import numpy as np

from hca_core.metrics.scores import LOWER_IS_BETTER, PER_IMAGE
from hca_core.stage import IMAGE, MASK, Node, Source, walk
from hca_flows.plan.job import Finished
from hca_flows.report.links import links_to, mask_reading
from hca_flows.report.thumbnails import small_pictures
from hca_flows.summary import HEADLINE
from hca_storage.files.locations import File, is_remote
from hca_storage.files.redaction import redact

SHOWN_METRICS = "iou", "mae", "adaptive_f", "boundary_iou"
MOST_METHODS, MOST_INPUT_COLUMNS, LONGEST_TEXT = 12, 12, 80
MOST_CELLS = 200_000  # rows × methods
WITH_STAGES = 12  # images; each stage of each must be fetched from the store
MOST_EMBEDDED, MOST_EMBEDDED_ROWS = 480, 160  # pictures and images, where files cannot be linked

Column = dict[str, Any]


def review(finished: Finished) -> dict[str, Any]:
    """A table by column, with the worst images first."""
    job, dataset = finished.job, finished.job.dataset
    methods = list(job.maps)[:MOST_METHODS]
    figures = _figures(finished, methods)
    badness = figures[0]["values"][finished.done] if figures else np.zeros(len(finished.done))
    items = finished.done[np.argsort(badness, kind="stable")][: MOST_CELLS // len(methods)].tolist()
    names = list(map(dataset.file_name, items))
    columns = [each | {"values": _rounded(each["values"][items])} for each in figures]
    columns += _groups(finished, items, names)

    layers: dict[str, Node | Source] = {
        each.role: each for each in (IMAGE, MASK) if each.role in dataset.files
    }
    layers |= {f"map {number}": job.maps[name] for number, name in enumerate(methods)}
    links = {name: links_to(finished, given, items) for name, given in layers.items()}
    lacks_links = bool(job.shards) or not all(links.values())
    rows = _spread(len(items), min(MOST_EMBEDDED_ROWS, MOST_EMBEDDED // len(layers)) * lacks_links)
    stages = _stages(job.maps[methods[0]]) if job.measures else {}
    first = range(min(WITH_STAGES, len(items)))
    embedded = _embedded(finished, layers, items, sorted({*first, *rows}))
    return {
        "methods": methods,
        "names": names,
        "columns": columns,
        "links": links,
        "maskReading": mask_reading(finished),
        "embedded": embedded,
        "stages": _embedded(finished, stages, items, list(first)),
        "paths": {
            role: _paths(dataset.files[role], items) for role in layers.keys() & {"image", "mask"}
        },
        "total": finished.counts.images - finished.counts.failed,
    }


def _figures(finished: Finished, methods: list[str]) -> list[Column]:
    """The first is the one that the worst images have least of. NaN where an item has none."""
    job, columns, ious = finished.job, [], []
    for number, method in enumerate(methods if finished.evaluations else ()):
        per_image = finished.evaluations[method].per_image
        for name in SHOWN_METRICS:
            values = np.full(len(job.dataset), np.nan)
            values[finished.scored] = per_image[:, PER_IMAGE.index(name)]
            title = HEADLINE[name] + f" of {method}" * (len(methods) > 1)
            columns.append({"title": title, "values": values, "method": number, "metric": name})
            columns[-1]["worst"] = "high" if name in LOWER_IS_BETTER else "low"
            ious += [values] * (name == "iou")
    if len(ious) > 1:
        columns.insert(0, {"title": "mean IoU", "values": np.mean(ious, axis=0), "worst": "low"})
        columns.insert(1, {"title": "gap in IoU", "values": np.ptp(ious, axis=0), "worst": "high"})
    if job.rating:
        columns.append(
            {
                "title": job.rating.stage.name,
                "values": finished.ratings,
                "worst": "low",
                "rating": True,
            }
        )
    if job.measures:
        height, width, pixels, objects = finished.measures.T
        columns += [
            {"title": "area", "values": pixels / height / width},
            {"title": "objects", "values": objects},
        ]
    return columns


def _groups(finished: Finished, items: list[int], names: list[str]) -> list[Column]:
    """The folder, and what a list or a container knew. A column of one value tells nothing."""
    given = {"folder": [posixpath.dirname(name) or "." for name in names]}
    for key, values in finished.job.dataset.details.items():
        if key not in ("key", "source"):
            given[f"input_{key}" if key in given else key] = [
                _shortened(values[item]) for item in items
            ]
    varied = [
        {"title": key, "values": v, "group": True} for key, v in given.items() if len(set(v)) > 1
    ]
    return varied[:MOST_INPUT_COLUMNS]


def _shortened(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value if np.isfinite(float(value)) else None
    return None if value is None else str(value)[:LONGEST_TEXT]


def _rounded(values: np.ndarray) -> list[float | None]:
    return np.where(np.isnan(values), None, values.round(3)).tolist()  # type: ignore[call-overload]


def _paths(files: list[File | None], items: list[int]) -> dict[str, Any]:
    """For a list that ``hca run`` takes. No list can name a container's member."""
    chosen = (files[item] for item in items)
    addresses = (file.address if file and not file.is_packed else "" for file in chosen)
    paths = [redact(each) if is_remote(each) else each for each in addresses]
    shared = posixpath.commonprefix(list(filter(None, paths))).rpartition("/")[0]
    return {"folder": shared, "files": [path[len(shared) :] for path in paths]}


def _stages(final: Node | Source) -> dict[str, Node | Source]:
    """Those that can be drawn, with one scale of superpixels standing for all."""
    nodes = list(walk(final))[:-1] if isinstance(final, Node) else []
    if sum(source.kind == "map" for source in final.sources) > 1:
        return {}
    labels = [node for node in nodes if node.stage.picture == "labels"][:1]
    stages: dict[str, Node | Source] = {}
    for node in labels + [node for node in nodes if node.stage.picture == "map"]:
        title = f"{node.stage.name} {node.label}".strip()
        stages[f"{title}, second pass" if title in stages else title] = node
    return stages


def _spread(rows: int, count: int) -> list[int]:
    """Mostly the worst, and some from across the whole range."""
    across = np.linspace(0, rows - 1, min(count // 4, rows)).astype(int).tolist()
    return list(dict.fromkeys([*across, *range(min(rows, count))]))[:count]


def _embedded(
    finished: Finished, layers: dict[str, Node | Source], items: list[int], rows: list[int]
) -> list[tuple[str, dict[int, str | None]]]:
    """Each layer's name, and a picture for each of the rows."""
    chosen = [items[row] for row in rows]
    pictures = small_pictures(finished, list(layers.values()), np.array(chosen))
    return [
        (name, {row: pictures[item][number] for row, item in zip(rows, chosen, strict=True)})
        for number, name in enumerate(layers)
    ]
