"""One image's boxes and COCO annotations, as they appear in JSON."""

from typing import Any

from hca_core.stage import Arrays


def boxes_entry(found: Arrays) -> dict[str, Any]:
    return {
        "height": int(found["shape"][0]),
        "width": int(found["shape"][1]),
        "objects": found["objects"].tolist(),
        "parts": found["parts"].tolist(),
    }


def coco_annotations(found: Arrays) -> list[dict[str, Any]]:
    size = found["shape"].tolist()
    return [
        {
            "category_id": 1,
            "bbox": box,
            "area": area,
            "iscrowd": 0,
            "score": round(float(found["scores"][number]), 4),
            "segmentation": {"size": size, "counts": _compressed(found[f"runs{number}"].tolist())},
        }
        for number, (*box, area) in enumerate(found["statistics"].tolist())
    ]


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


ANNOTATIONS = {"boxes.json": boxes_entry, "coco.json": coco_annotations}  # a sample's, in a shard
