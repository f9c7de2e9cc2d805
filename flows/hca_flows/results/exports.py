"""What ``--export`` adds to a job: pictures in sub-folders, and boxes and masks as JSON."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hca_core.postprocess.exports import (
    CropSettings,
    binary_mask,
    crop,
    cutout,
    draw_boxes,
    overlay,
)
from hca_core.postprocess.objects import boxes, instances
from hca_core.settings import SettingsError, suggest
from hca_core.stage import IMAGE, RGBA, Node
from hca_flows.plan.job import Documents, Finished, Job, Picture
from hca_flows.results.annotations import boxes_entry, coco_annotations

EXPORTS = ["binary", "cutout", "overlay", "boxes", "coco", "crop"]


def add_exports(job: Job, saliency: Node, kinds: Sequence[str], aspect: str | float) -> None:
    both: dict[str, Any] = {"image": IMAGE, "saliency": saliency}
    found, regions = boxes(saliency=saliency), instances(saliency=saliency)
    pictures = {
        "binary": Picture("binary/{}.png", "binary.png", binary_mask(saliency=saliency)),
        "cutout": Picture("cutouts/{}.png", "cutout.png", cutout(**both, rgba=RGBA)),
        "overlay": Picture("overlays/{}.jpg", "overlay.jpg", overlay(**both)),
        "boxes": Picture("boxes/{}.jpg", "boxes.jpg", draw_boxes(image=IMAGE, boxes=found)),
        "crop": Picture("crops/{}.jpg", "crop.jpg", crop(_crop_settings(aspect), **both)),
    }
    documents = {"boxes": (found, _boxes_json), "coco": (regions, _coco_json)}
    for kind in dict.fromkeys(kinds.split(",") if isinstance(kinds, str) else kinds):
        if kind not in EXPORTS:
            raise SettingsError(f"unknown export {kind!r}; {suggest(kind, EXPORTS)}")
        if kind in documents:
            name, (node, render) = f"{kind}.json", documents[kind]
            job.also.append(node)
            job.pictures.append(Picture("", name, node))
            if len(job.dataset):
                job.documents.append(Documents([name], partial(render, node), kind="export"))
        if kind in pictures and (kind == "binary" or "image" in job.dataset.files):
            job.pictures.append(pictures[kind])
        elif kind not in documents:
            raise SettingsError(f"the {kind} export needs the photos; give them with --images")


def _crop_settings(aspect: str | float) -> CropSettings:
    width, _, height = str(aspect).partition(":")
    try:
        ratio = float(width) / float(height or 1)
    except (ValueError, ZeroDivisionError):
        raise SettingsError(f"aspect {aspect!r} is not like 16:9 or 1.5") from None
    return CropSettings().updated({"aspect": ratio})


def _exported(node: Node, finished: Finished) -> list[tuple[int, Any]]:
    """The results of the loose items that are confident enough, in order."""
    job, items = finished.job, finished.done[finished.done < finished.loose]
    if job.rating and job.min_confidence:
        ratings = finished.read(job.rating, items)
        items = np.array([item for item, rating in ratings if rating >= job.min_confidence], int)
    return sorted(finished.read(node, items), key=lambda pair: pair[0])


def _boxes_json(node: Node, finished: Finished) -> dict[str, bytes]:
    name = finished.job.dataset.file_name
    entries = [
        {"file": name(item), **boxes_entry(each)} for item, each in _exported(node, finished)
    ]
    return {"boxes.json": json.dumps(entries).encode()}


def _coco_json(node: Node, finished: Finished) -> dict[str, bytes]:
    images, annotations = [], []
    for item, found in _exported(node, finished):
        height, width = found["shape"].tolist()
        name = finished.job.dataset.file_name(item)
        images.append({"id": item + 1, "file_name": name, "height": height, "width": width})
        annotations += [{"image_id": item + 1, **each} for each in coco_annotations(found)]
    coco = {
        "info": {"description": "Salient objects, model-labelled by hca-saliency"},
        "licenses": [],
        "categories": [{"id": 1, "name": "salient object"}],
        "images": images,
        "annotations": [{"id": n, **each} for n, each in enumerate(annotations, start=1)],
    }
    return {"coco.json": json.dumps(coco).encode()}
