"""What ``--export`` adds to a job: pictures in sub-folders, and boxes and masks as JSON."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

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

EXPORTS = ["binary", "cutout", "overlay", "boxes", "coco", "crop"]


def add_exports(job: Job, saliency: Node, kinds: Sequence[str], aspect: str | float) -> None:
    both: dict[str, Any] = {"image": IMAGE, "saliency": saliency}
    found, regions = boxes(saliency=saliency), instances(saliency=saliency)
    pictures = {
        "binary": Picture("binary/{}.png", binary_mask(saliency=saliency)),
        "cutout": Picture("cutouts/{}.png", cutout(**both, rgba=RGBA)),
        "overlay": Picture("overlays/{}.jpg", overlay(**both)),
        "boxes": Picture("boxes/{}.jpg", draw_boxes(image=IMAGE, boxes=found)),
        "crop": Picture("crops/{}.jpg", crop(_crop_settings(aspect), **both)),
    }
    documents = {
        "boxes": Documents(["boxes.json"], partial(_boxes_json, found), [found], kind="export"),
        "coco": Documents(["coco.json"], partial(_coco_json, regions), [regions], kind="export"),
    }
    for kind in dict.fromkeys(kinds.split(",") if isinstance(kinds, str) else kinds):
        if kind not in EXPORTS:
            raise SettingsError(f"unknown export {kind!r}; {suggest(kind, EXPORTS)}")
        if kind in documents:
            job.documents.append(documents[kind])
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


def _boxes_json(node: Node, finished: Finished) -> dict[str, bytes]:
    entries = {
        item: {
            "file": finished.job.dataset.file_name(item),
            "height": int(found["shape"][0]),
            "width": int(found["shape"][1]),
            "objects": found["objects"].tolist(),
            "parts": found["parts"].tolist(),
        }
        for item, found in finished.read(node, finished.done)
    }
    return {"boxes.json": json.dumps([entries[item] for item in sorted(entries)]).encode()}


def _coco_json(node: Node, finished: Finished) -> dict[str, bytes]:
    images, annotations = [], []
    for item, found in finished.read(node, finished.done):
        height, width = found["shape"].tolist()
        name = finished.job.dataset.file_name(item)
        images.append({"id": item + 1, "file_name": name, "height": height, "width": width})
        for number, (*box, area) in enumerate(found["statistics"].tolist()):
            counts = _compressed(found[f"runs{number}"].tolist())
            annotations.append(
                {
                    "image_id": item + 1,
                    "category_id": 1,
                    "bbox": box,
                    "area": area,
                    "iscrowd": 0,
                    "score": round(float(found["scores"][number]), 4),
                    "segmentation": {"size": [height, width], "counts": counts},
                }
            )
    annotations.sort(key=lambda annotation: annotation["image_id"])
    coco = {
        "info": {"description": "Salient objects, model-labelled by hca-saliency"},
        "licenses": [],
        "categories": [{"id": 1, "name": "salient object"}],
        "images": sorted(images, key=lambda image: image["id"]),
        "annotations": [{"id": n, **each} for n, each in enumerate(annotations, start=1)],
    }
    return {"coco.json": json.dumps(coco).encode()}


def _compressed(runs: list[int]) -> str:
    """COCO's text for run lengths: differences, in signed groups of five bits."""
    characters = []
    for position, run in enumerate(runs):
        rest, more = run - runs[position - 2] if position > 2 else run, True
        while more:
            group, rest = rest & 31, rest >> 5
            more = rest != (-1 if group & 16 else 0)
            characters.append(chr(48 + group + 32 * more))
    return "".join(characters)
