"""The report's gallery: each image's scores, and pictures for as many as keep the page small."""

from typing import Any

import numpy as np

from hca_core.metrics.scores import PER_IMAGE
from hca_core.stage import IMAGE, MASK, Node, Source, walk
from hca_flows.plan.job import Finished
from hca_flows.report.thumbnails import as_uri, outline, read_small, shrink

SHOWN_METRICS = ("iou", "mae", "adaptive_f", "s_measure")
MOST_PICTURES = 1200
MOST_PICTURED_ROWS = 160
MOST_SCORED_CELLS = 200_000  # rows × methods
MOST_METHODS = 12

Column = tuple[str, Node | Source]


def gallery(finished: Finished, ratings: dict[int, float]) -> dict[str, Any]:
    """Rows come worst first: by mean IoU, or without masks by rating."""
    job, evaluations = finished.job, finished.evaluations
    methods = list(job.maps)[:MOST_METHODS]
    items = finished.done
    scores = np.full((len(items), len(methods) if evaluations else 0, len(SHOWN_METRICS)), np.nan)
    for number, method in enumerate(methods if evaluations else ()):
        shown = evaluations[method].per_image[:, [PER_IMAGE.index(name) for name in SHOWN_METRICS]]
        scores[np.searchsorted(items, finished.scored), number] = shown
    doubt = np.array([ratings.get(item, 0) for item in items.tolist()])
    order = np.argsort(scores[..., 0].mean(axis=1) if evaluations else doubt, kind="stable")
    order = order[: MOST_SCORED_CELLS // len(methods)]

    inputs = [(s.role.title(), s) for s in (IMAGE, MASK) if s.role in job.dataset.files]
    steps = _way_there(job.maps[methods[0]]) if job.pictures else []
    columns: list[Column] = [*inputs, *((name, job.maps[name]) for name in methods), *steps]
    pictured = items[_choose(order, scores, min(MOST_PICTURED_ROWS, MOST_PICTURES // len(columns)))]
    pictures = small_pictures(finished, [given for _, given in columns], pictured)

    def row(item: int, values: np.ndarray) -> dict[str, Any]:
        found: dict[str, Any] = {"name": job.dataset.file_name(item)}
        if values.size and np.isfinite(values).all():
            found["scores"] = values.round(3).tolist()
        if ratings:
            found["rating"] = round(ratings[item], 3)
        if item in pictures:
            found["pictures"] = pictures[item]
        return found

    return {
        "columns": [title for title, _ in columns],
        "first_method": len(inputs),
        "methods": methods,
        "metrics": SHOWN_METRICS if evaluations else (),
        "rating": job.rating.stage.name if job.rating else None,
        "total": finished.counts.images - finished.counts.failed,
        "rows": list(map(row, items[order].tolist(), scores[order])),
    }


def _way_there(final: Node | Source) -> list[Column]:
    """The stages that can be drawn, with one scale of superpixels standing for all."""
    nodes = list(walk(final))[:-1] if isinstance(final, Node) else []
    if isinstance(final, Node) and sum(source.kind == "map" for source in final.sources) > 1:
        return []
    labels = [node for node in nodes if node.stage.picture == "labels"][:1]
    maps = [node for node in nodes if node.stage.picture == "map"]
    return [(f"{node.stage.name} {node.label}".strip(), node) for node in labels + maps]


def _choose(order: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The worst, those on which methods differ most, and some from across the whole range."""
    if len(order) <= count:
        return order
    across = order[np.linspace(0, len(order) - 1, count // 5).astype(int)]
    if scores.shape[1] > 1:
        spread = np.ptp(scores[order, :, 0], axis=1)
        across = np.concatenate([across, order[np.argsort(-spread)[: count // 4]]])
    return np.array(list(dict.fromkeys([*across, *order[:count]]))[:count])


def small_pictures(
    finished: Finished, columns: list[Node | Source], items: np.ndarray
) -> dict[int, list[str | None]]:
    """For each item, a data URI for each column. Photos must come before superpixels."""
    pictures: dict[int, list[str | None]] = {item: [] for item in items.tolist()}
    photos: dict[int, Any] = {}
    files = finished.job.dataset.select(list(pictures)).files
    for given in columns:
        small: dict[int, Any] = {}
        if isinstance(given, Source):
            found = finished.on_worker(read_small, files, finished.job.survey, given)
            small = dict(zip(pictures, found, strict=True))
            photos = small if given == IMAGE else photos
        else:
            for item, array in finished.read(given, items):
                if given.stage.picture != "labels":
                    small[item] = shrink(array)
                elif photos.get(item) is not None:
                    small[item] = outline(array, photos[item])
        for item, row in pictures.items():
            row.append(as_uri(small.get(item)))
    return pictures
