"""Pointing a page at files on disk, so that it can show every image and stay small."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hca_core.postprocess.exports import preview
from hca_core.stage import IMAGE, MASK, Node, Source
from hca_flows.plan.job import Finished, Job, Picture
from hca_storage.datasets.listing import JPEG
from hca_storage.files.locations import File, is_remote, to_url
from hca_storage.files.names import split_extension

SHOWN_BY_BROWSERS = JPEG | {".png", ".webp", ".gif", ".bmp", ".avif"}
PREVIEWS = "report/photos/{}.jpg"


def can_link(file: File | None) -> bool:
    if not file or file.is_packed or is_remote(file.address):
        return False
    return split_extension(file.name)[1] in SHOWN_BY_BROWSERS


def _needs_preview(file: File | None) -> bool:
    return not can_link(file)


def previews(job: Job) -> list[Picture]:
    """Copies of the photos that a browser cannot open, such as HEIC files or a zip's members."""
    if is_remote(to_url(job.out or "")) or all(map(can_link, job.dataset.files.get("image", ()))):
        return []
    return [Picture(PREVIEWS, "", preview(image=IMAGE), "preview", only=_needs_preview)]


def links_to(finished: Finished, given: Node | Source, items: list[int]) -> dict[str, Any] | None:
    """The files' shared folder, from the page and from the root, and each one's path in it."""
    out = to_url(finished.job.out or "")
    paths = [] if is_remote(out) else _paths(finished, given, items, out)
    if not any(paths):
        return None
    shared = os.path.commonpath([os.path.dirname(path) for path in paths if path])  # noqa: PTH120
    below = (path and _quoted(path[len(shared) :].lstrip("/")) for path in paths)
    relative = f"./{_quoted(os.path.relpath(shared, out))}/"
    return {"folders": [relative, f"{Path(shared).as_uri().rstrip('/')}/"], "files": list(below)}


def _paths(finished: Finished, given: Node | Source, items: list[int], out: str) -> Sequence[str]:
    job, names = finished.job, finished.job.dataset.names
    written = next((each for each in job.pictures if each.node is given), None)
    if given == IMAGE:
        written = next((each for each in job.pictures if each.kind == "preview"), None)
    if given == MASK and not mask_reading(finished):
        return []
    files = job.dataset.files[given.role] if isinstance(given, Source) else [None] * len(names)

    def path_of(item: int) -> str:
        if (file := files[item]) and can_link(file):
            return file.address
        is_written = written and item < finished.loose
        return f"{out}/{written.pattern.format(names[item])}" if written and is_written else ""

    return list(map(path_of, items))


def mask_reading(finished: Finished) -> str:
    """How a page can tell the object in the masks' files. Empty if only we can."""
    survey = finished.job.survey
    if not survey or survey.alignment.orientation == "stored":
        return ""
    convention = survey.convention
    if convention.ignore or convention.void or isinstance(convention.foreground, tuple):
        return ""
    if convention.foreground != "auto":
        return convention.foreground
    return {"binary": "bright", "graded": "bright", "labels": "nonzero"}[convention.folder]


def _quoted(path: str) -> str:
    return quote(os.fsencode(path))
