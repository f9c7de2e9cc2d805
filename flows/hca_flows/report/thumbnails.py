"""Small pictures for pages."""

import warnings

import numpy as np

from hca_core.basics.orientation import upright
from hca_core.image.proportions import are_alike
from hca_core.metrics.mask_conventions import classify
from hca_core.resizing import resize
from hca_core.stage import IMAGE, MASK, Node, Source, UnfitInputError
from hca_flows.plan.decoders import decode_image
from hca_flows.plan.job import Finished
from hca_flows.plan.mask_survey import MaskSurvey
from hca_flows.report.page import data_uri
from hca_storage.datasets.sampling import contents
from hca_storage.errors import BadFileError
from hca_storage.files.concurrency import each_at, in_threads
from hca_storage.files.locations import File
from hca_storage.images.encoding import encode_picture
from hca_storage.images.masks import decode_map, decode_mask
from hca_storage.images.opening import HEADER_BYTES, open_header
from hca_storage.images.photos import decode_orientation

DECODING_THREADS = 2  # each may hold a whole mask
SIDE = 400
MASK_SHADES = np.array([0, 255, 110], dtype=np.uint8)  # background, object, ignored


def shrink(array: np.ndarray) -> np.ndarray:
    step = max(min(array.shape[:2]) // (2 * SIDE), 1)
    array = array[::step, ::step]
    scale = min(SIDE / max(array.shape[:2]), 1)
    return resize(array, tuple(max(1, round(length * scale)) for length in array.shape[:2]))


def small_pictures(
    finished: Finished, columns: list[Node | Source], items: np.ndarray
) -> dict[int, list[str | None]]:
    """For each item, a data URI for each column."""
    wanted = items.tolist()
    files = finished.job.dataset.select(wanted).files

    def column(given: Node | Source) -> dict[int, str | None]:
        if isinstance(given, Source):
            found = finished.on_worker(read_small, files, finished.job.survey, given)
            return dict(zip(wanted, found, strict=True))
        draw = _outlines if given.stage.picture == "labels" else shrink
        return {item: as_uri(draw(array)) for item, array in finished.read(given, items)}

    found = list(each_at(finished.store, column, columns))
    return {item: [each.get(item) for each in found] for item in wanted}


def read_small(
    files: dict[str, list[File | None]], survey: MaskSurvey | None, source: Source
) -> list[str | None]:
    """Data URIs. None for a missing or bad file, since a picture is not worth a failure."""

    def decode(pair: tuple[bytes, bytes]) -> str | None:
        content, photo = pair
        try:
            if source == MASK and survey:
                return as_uri(_small_mask(survey, content, photo))
            whole = decode_image(content, SIDE * 3 // 4) if source == IMAGE else decode_map(content)
            return as_uri(shrink(whole))
        except (BadFileError, UnfitInputError):
            return None

    wanted = files[source.role]
    turned = files.get(IMAGE.role) if source == MASK else None
    pairs = zip(
        contents(wanted), contents(turned or [None] * len(wanted), HEADER_BYTES), strict=True
    )
    with warnings.catch_warnings():  # the threads may restore each other's filters
        return list(in_threads(decode, pairs, DECODING_THREADS))


def _small_mask(survey: MaskSurvey, content: bytes, photo: bytes) -> np.ndarray:
    """As it was scored."""
    mask, orientation = decode_mask(content), int(decode_orientation(photo))
    small = shrink(MASK_SHADES[classify(mask, survey.convention)])
    is_stored = survey.alignment.orientation == "stored"
    if orientation > 4 and small.shape[0] != small.shape[1]:
        is_stored = are_alike(mask["values"].shape, open_header(photo).size[::-1])
    return (
        np.ascontiguousarray(upright(small, orientation))
        if is_stored and not mask["is_upright"]
        else small
    )


def _outlines(labels: np.ndarray) -> np.ndarray:
    """Superpixels' borders."""
    borders = (np.diff(labels, axis=0)[:, 1:] != 0) | (np.diff(labels, axis=1)[1:] != 0)
    return np.where(borders, np.uint8(90), np.uint8(235))


def as_uri(small: np.ndarray) -> str:
    return data_uri("image/jpeg", encode_picture(small, "jpg", 75))
