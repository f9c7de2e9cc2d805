"""What ``--export`` adds to a job: pictures in sub-folders, and boxes and masks as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from PIL import ImageColor

from hca_core.postprocess.cutouts import CutoutSettings, cutout
from hca_core.postprocess.exports import (
    CropSettings,
    binary_mask,
    crop,
    draw_boxes,
    overlay,
)
from hca_core.postprocess.objects import boxes, instances
from hca_core.settings import SettingsError, suggest
from hca_core.stage import IMAGE, RGBA, Node
from hca_flows.choices import EXPORTS
from hca_flows.plan.job import Documents, Finished, Job, Picture
from hca_flows.results.annotations import boxes_entry, coco_annotations


@dataclass(frozen=True)
class Exports:
    """What a command asks for, besides the maps."""

    export: Sequence[str] = ()
    aspect: str | float = 1
    main_object: bool = False
    trim: float | None = None
    background: str | None = None

    def kinds(self) -> list[str]:
        given = self.export.split(",") if isinstance(self.export, str) else self.export
        for kind in set(given) - set(EXPORTS):
            raise SettingsError(f"unknown export {kind!r}; {suggest(kind, EXPORTS)}")
        if self.cutout_settings() != CutoutSettings() and "cutout" not in given:
            raise SettingsError("--main-object, --trim and --background need --export cutout")
        return list(dict.fromkeys(given))

    def crop_settings(self) -> CropSettings:
        width, _, height = str(self.aspect).partition(":")
        try:
            ratio = float(width) / float(height or 1)
        except (ValueError, ZeroDivisionError):
            raise SettingsError(f"aspect {self.aspect!r} is not like 16:9 or 1.5") from None
        return CropSettings().updated({"aspect": ratio})

    def cutout_settings(self) -> CutoutSettings:
        try:
            colour = self.background and ImageColor.getrgb(self.background)[:3]
        except (ValueError, TypeError):
            raise SettingsError(
                f"background {self.background!r} is not like white or '#ff00ff'"
            ) from None
        return CutoutSettings().updated(
            {"main_object": self.main_object, "trim": self.trim, "background": colour or None}
        )


def add_exports(job: Job, objects: dict[str, Any], exports: Exports) -> None:
    """``objects`` are the inputs from which a map's objects are found."""
    saliency = objects["saliency"]
    both: dict[str, Any] = {"image": IMAGE, "saliency": saliency}
    found, regions = boxes(saliency=saliency), instances(**objects)
    cut = cutout(exports.cutout_settings(), **both | objects, rgba=RGBA)
    pictures = {
        "binary": Picture("binary/{}.png", "binary.png", binary_mask(saliency=saliency)),
        "cutout": Picture("cutouts/{}.png", "cutout.png", cut),
        "overlay": Picture("overlays/{}.jpg", "overlay.jpg", overlay(**both)),
        "boxes": Picture("boxes/{}.jpg", "boxes.jpg", draw_boxes(image=IMAGE, boxes=found)),
        "crop": Picture("crops/{}.jpg", "crop.jpg", crop(exports.crop_settings(), **both)),
    }
    documents = {"boxes": (found, _boxes_json), "coco": (regions, _coco_json)}
    for kind in exports.kinds():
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


def _exported(node: Node, finished: Finished) -> list[tuple[int, Any]]:
    """The results of the loose items that are confident enough, in order."""
    job, items = finished.job, finished.done[finished.done < finished.loose]
    if job.rating and job.min_confidence:
        items = items[finished.ratings[items] >= job.min_confidence]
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
