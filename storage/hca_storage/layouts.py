"""Telling a dataset's masks from its photos, by their names and a look at a few of them."""

import difflib
import re
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from hca_storage.errors import BadFileError
from hca_storage.folders import File
from hca_storage.listing import JPEG, split_extension
from hca_storage.masks import looks_like_mask
from hca_storage.sampling import contents

MASK_FOLDER = re.compile(
    r"mask|ground.?truth|annotation|label|(?<![a-z])gts?(?![a-z])|(?-i:GT)", re.I
)
MASK_SUFFIX = re.compile(r"[ _.-](mask|gt|seg|segmentation)$")
SAMPLE = 12


class Group(NamedTuple):
    """Files that were evidently made together."""

    folder: str
    suffix: str
    extension: str

    @property
    def named_as_masks(self) -> bool:
        return bool(self.suffix or MASK_FOLDER.search(self.folder))


Members = dict[str, File]  # by the stem that a photo and its mask share


def separate(files: list[File]) -> tuple[list[File], dict[File, File], set[File]]:
    """The photos, the mask of each photo that has one, and all the masks."""
    groups: dict[Group, Members] = defaultdict(dict)
    for file in files:
        folder, _, name = file.name.rpartition("/")
        stem, extension = split_extension(name.casefold())
        bare = MASK_SUFFIX.sub("", stem)
        groups[Group(folder, stem[len(bare) :], extension)][bare] = file
    suspects = [group for group in groups if group.named_as_masks or group.extension not in JPEG]
    if not suspects or len(groups) == 1:
        return files, {}, set()

    holders: dict[str, list[Group]] = defaultdict(list)
    for group, members in groups.items():
        for stem in members:
            holders[stem].append(group)
    candidates = {
        group: _masks_among(group, groups[group], holders)
        for group in suspects
        if any(len(holders[stem]) > 1 for stem in groups[group])
    }
    mask_of: dict[File, File] = {}
    used: set[Group] = set()
    for stem, sharing in holders.items():
        offers = [group for group in sharing if stem in candidates.get(group, ())]
        # Where every file of a name looks like a mask, the folders' names decide.
        if len(offers) == len(sharing) > 1:
            offers = [group for group in offers if group.named_as_masks]
        for group in sharing:
            if offers and group not in offers:
                best = max(offers, key=partial(_affinity, group))
                mask_of[groups[group][stem]] = groups[best][stem]
                used.add(best)
    masks = {file for group in used for file in candidates[group].values()} - mask_of.keys()
    return [file for file in files if file not in masks], mask_of, masks


def _masks_among(group: Group, members: Members, holders: dict[str, list[Group]]) -> Members:
    """A sample speaks for the group if it is of one mind; otherwise each file is looked at."""

    def verdicts(stems: list[str]) -> dict[str, bool]:
        """Files that cannot be read have none."""
        found = {}
        for stem, content in zip(stems, contents([members[s].url for s in stems]), strict=True):
            with suppress(BadFileError):
                found[stem] = looks_like_mask(content, group.named_as_masks)
        return found

    paired = [stem for stem in members if len(holders[stem]) > 1]
    seen = set(verdicts(paired[:: max(1, len(paired) // SAMPLE)]).values())
    if True not in seen:
        return members if group.named_as_masks and not seen else {}
    lone = [stem for stem in members if len(holders[stem]) == 1]
    is_mask = dict.fromkeys(paired, True) | verdicts(lone + paired if False in seen else lone)
    return {stem: members[stem] for stem in is_mask if is_mask[stem]}


@cache
def _affinity(photos: Group, masks: Group) -> tuple[bool, float]:
    """Prefers masks that are called so, then those in the folder most like the photos'."""
    likeness = difflib.SequenceMatcher(None, photos.folder, masks.folder).ratio()
    return masks.named_as_masks, likeness
