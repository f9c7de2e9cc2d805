"""Looking at a sample of a dataset's masks, to settle what one mask cannot tell by itself."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from hca_core.image.proportions import are_alike
from hca_core.metrics.ground_truth import AlignmentSettings, aligned, ground_truth
from hca_core.metrics.mask_conventions import (
    Convention,
    MaskSettings,
    agreed,
    classify,
    doubt_about,
    examine,
    looks_inverted,
)
from hca_core.metrics.scores import scores
from hca_core.settings import Settings
from hca_core.stage import MASK, ORIENTATION, Arrays, Node, Source, UnfitInputError
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.sampling import contents
from hca_storage.errors import BadFileError, InputError
from hca_storage.files.redaction import redact
from hca_storage.images.masks import decode_mask
from hca_storage.images.opening import HEADER_BYTES, open_header, orientation_of

SAMPLE = 16
SAMPLED_PIXELS = 40_000_000  # of large masks, fewer are looked at
MOSTLY = 0.7


class MaskSurvey(Settings):
    convention: Convention
    alignment: AlignmentSettings
    has_all_photos: bool
    is_stated: bool
    """Whether the user gave the orientation."""

    def scores(self, maps: dict[str, Node | Source]) -> dict[str, Node]:
        truth = ground_truth(self.convention, mask=MASK)
        return {
            name: scores(prediction=given, mask=self._aligned(given, truth))
            for name, given in maps.items()
        }

    def _aligned(self, given: Node | Source, truth: Node) -> Node:
        alignment = self.alignment
        if all(source.role != ORIENTATION.role for source in given.sources):
            # Others' maps may lack the rotation as the masks do, so only their shape can tell.
            if alignment.orientation != "stored" or not self.has_all_photos:
                return aligned(alignment, prediction=given, truth=truth)
            if not self.is_stated:
                alignment = alignment.model_copy(update={"orientation": "unknown"})
        return aligned(alignment, prediction=given, truth=truth, orientation=ORIENTATION)

    def describe(self) -> str:
        """Empty for the usual masks: white on black, and upright."""
        convention, notes = self.convention, []
        if isinstance(convention.foreground, tuple):
            notes.append(f"the object is {_listed(convention.foreground)}")
        elif convention.foreground != "auto":
            notes.append(f"the object is {convention.foreground}")
        elif convention.folder == "labels":
            notes.append("labels, of which all but 0 are the object")
        elif convention.folder == "graded":
            notes.append("graded, with the object above 128 of 255")
        if ignored := convention.ignore + convention.void:
            notes.append(f"{_listed(ignored)} is ignored")
        if self.alignment.orientation == "stored":
            notes.append("drawn before the photos' EXIF rotation")
        return f" Masks: {'; '.join(notes)}." if notes else ""


def sample_of(dataset: Dataset) -> Dataset:
    """Masks from across the dataset, with their photos. The first few are spread too."""
    masked = [item for item, file in enumerate(dataset.files["mask"]) if file]
    spread = masked[:: math.ceil(len(masked) / SAMPLE) or 1]
    sample = dataset.select([item for start in range(4) for item in spread[start::4]])
    return Dataset(sample.names, {k: v for k, v in sample.files.items() if k in ("image", "mask")})


def survey_masks(dataset: Dataset, stated: MaskSettings, has_all_photos: bool) -> MaskSurvey:
    """Of ``sample_of`` a dataset. Raises ``InputError`` if the folder as a whole is in doubt."""
    sample = dict(_sample(dataset))
    seen = [examine(mask, stated.ignore) for mask in sample.values()]
    convention = agreed(seen, stated)
    if stated.foreground == "auto":
        place = redact(", ".join(dataset.folders()["mask"][:3]))
        telling = [each for each in seen if each.kind != "blank"]
        unclear = [each for each in telling if each.kind == "unclear"]
        if len(unclear) > len(telling) / 2:
            raise InputError(f"{place}: {doubt_about(unclear[0])}")
        if _inverted(list(sample.values()), convention) > MOSTLY * len(telling):
            raise InputError(
                f"the masks in {place} look inverted, since what they mark lines the border; pass "
                "--mask-foreground dark if the object is dark, or bright if it is not"
            )
    orientation = stated.orientation
    return MaskSurvey(
        convention=convention,
        alignment=AlignmentSettings(
            orientation=_orientation(dataset, sample) if orientation == "auto" else orientation,
            stretch=stated.stretch,
        ),
        has_all_photos=has_all_photos,
        is_stated=orientation != "auto",
    )


def _sample(dataset: Dataset) -> Iterator[tuple[int, Arrays]]:
    """By item. Those that cannot be read fail later, by name."""
    pixels = 0
    for item, content in enumerate(contents(dataset.files["mask"])):
        with suppress(BadFileError):
            yield item, (mask := decode_mask(content))
            if (pixels := pixels + mask["values"].size) > SAMPLED_PIXELS:
                return


def _inverted(masks: list[Arrays], convention: Convention) -> int:
    count = 0
    for mask in masks:
        with suppress(UnfitInputError):
            count += looks_inverted(classify(mask, convention))
    return count


def _orientation(
    dataset: Dataset, sample: dict[int, Arrays]
) -> Literal["unknown", "upright", "stored"]:
    """What the photos with a quarter turn show, whose masks can fit only one way."""
    photos = dataset.files.get("image", [None] * len(dataset))
    heads = contents([photos[item] for item in sample], HEADER_BYTES)
    are_stored = set()
    for mask, head in zip(sample.values(), heads, strict=True):
        with suppress(BadFileError):
            photo = open_header(head)
            is_telling = photo.format in ("JPEG", "MPO", "PNG") and photo.width != photo.height
            if is_telling and orientation_of(photo) > 4 and not mask["is_upright"]:
                are_stored.add(are_alike(mask["values"].shape, photo.size[::-1]))
    return "unknown" if len(are_stored) != 1 else "stored" if are_stored.pop() else "upright"


def _listed(values: tuple[int, ...]) -> str:
    return " or ".join(f"0x{value:06x}" if value > 65535 else str(value) for value in values)
