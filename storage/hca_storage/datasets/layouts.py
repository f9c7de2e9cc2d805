"""Telling a dataset's photos from its masks and other data, by names and a look at a few files."""

import difflib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from hca_storage.datasets.listing import JPEG
from hca_storage.datasets.sampling import contents
from hca_storage.errors import BadFileError, InputError
from hca_storage.files.locations import File
from hca_storage.files.names import split_extension
from hca_storage.files.redaction import redact
from hca_storage.images.masks import is_grey, looks_like_mask

SIDE_DATA = (
    "depths?|disparity|edges?|contours?|boundary|boundaries|skeletons?|trimaps?|scribbles?"
    "|thermal|normals|flow"
)
SIDE_FOLDER = re.compile(rf"(?<![a-z])({SIDE_DATA})(maps?)?(?![a-z])", re.I)
MASK_FOLDER = re.compile(
    r"mask|ground.?truth|annotation|label|(?<![a-z])gts?(?![a-z])|(?-i:GT)", re.I
)
PHOTO_FOLDER = re.compile(r"image|img|photo|rgb|colou?r", re.I)
SUFFIX = re.compile(rf"[ _.-](mask|gt|seg|segmentation|{SIDE_DATA})$")
SAMPLE = 12


class Group(NamedTuple):
    """Files that were evidently made together."""

    folder: str
    suffix: str
    extension: str

    @property
    def named_as_side_data(self) -> bool:
        return bool(SIDE_FOLDER.search(f"{self.folder}/{self.suffix}"))

    @property
    def named_as_masks(self) -> bool:
        is_suffixed = self.suffix and not SIDE_FOLDER.search(self.suffix)
        return bool(is_suffixed or MASK_FOLDER.search(self.folder))


Members = dict[str, File]  # by the stem that a photo and its mask share
Groups = dict[Group, Members]


class Layout(NamedTuple):
    photos: list[File]
    mask_of: dict[File, File]
    masks: set[File]
    """Those without a photo too."""
    passed_over: list[File]
    """Side data, such as depth maps, and strays among the masks."""


def separate(files: list[File]) -> Layout:
    groups: Groups = defaultdict(dict)
    for file in files:
        folder, _, name = file.name.rpartition("/")
        stem, extension = split_extension(name.casefold())
        bare = SUFFIX.sub("", stem)
        groups[Group(folder, stem[len(bare) :], extension)][bare] = file
    if len(groups) == 1:
        return Layout(files, {}, set(), [])
    others: set[File] = set()
    for group in _side_data(groups):
        others.update(groups.pop(group).values())
    holders = _holders(groups)
    candidates = {
        group: _masks_among(group, members, holders)
        for group, members in groups.items()
        if group.named_as_masks or group.extension not in JPEG
        if any(len(holders[stem]) > 1 for stem in members)
    }
    claims = _claims(groups, holders, candidates)
    mask_folders = _mask_folders(groups, claims, candidates)
    mask_of: dict[File, File] = {}
    masks: set[File] = set()
    for source, claimants in claims.items():
        claimants = {g: stems for g, stems in claimants.items() if g.folder not in mask_folders}
        owners, rivals = _owners(source, claimants, groups)
        others.update(file for rival in rivals for file in groups[rival].values())
        mask_of |= {groups[g][stem]: groups[source][stem] for stem, g in owners.items()}
        masks.update(candidates[source].values() if owners else ())
    masks -= mask_of.keys()
    others.update(f for g in groups if g.folder in mask_folders for f in groups[g].values())
    others -= masks | mask_of.keys()
    photos = [file for file in files if file not in masks and file not in others]
    return Layout(photos, mask_of, masks, sorted(others))


def without_strays(masks: list[File]) -> list[File]:
    """Of a folder of masks, less the files of a rarer type that are copies, or are no masks."""
    usual = Counter(split_extension(file.name)[1] for file in masks).most_common(1)[0][0]
    names = {split_extension(file.name) for file in masks}
    rare = {file.url: file for file in masks if split_extension(file.name)[1] != usual}
    verdicts = _verdicts(rare, list(rare), partial(looks_like_mask, named_so=True))
    return [
        file
        for file in masks
        if file.url not in rare
        or (verdicts.get(file.url, True) and (split_extension(file.name)[0], usual) not in names)
    ]


def _holders(groups: Mapping[Group, Iterable[str]]) -> dict[str, list[Group]]:
    holders = defaultdict(list)
    for group, members in groups.items():
        for stem in members:
            holders[stem].append(group)
    return holders


def _side_data(groups: Groups) -> list[Group]:
    """Named as such, and about other files. Colour JPEGs may still be photos of edges or flow."""
    suspects = [group for group in groups if group.named_as_side_data]
    stems = (
        {stem for group in groups.keys() - suspects for stem in groups[group]} if suspects else ()
    )
    return [
        group
        for group in suspects
        if sum(stem in stems for stem in groups[group]) > len(groups[group]) / 2
        and (group.suffix or _has_no_colour(groups[group]) or _stands_out(group, groups))
    ]


def _stands_out(group: Group, groups: Groups) -> bool:
    """Whether it lies beside folders that are named for photos or masks, as in a dataset's root."""
    return any(PHOTO_FOLDER.search(g.folder) or g.named_as_masks for g in groups if g != group)


def _has_no_colour(members: Members) -> bool:
    return set(_verdicts(members, _spread(list(members)), is_grey).values()) == {True}


def _claims(
    groups: Groups, holders: dict[str, list[Group]], candidates: Groups
) -> dict[Group, dict[Group, list[str]]]:
    """For each group of masks, the groups that have files of its names, with those names."""
    claims: dict[Group, dict[Group, list[str]]] = defaultdict(lambda: defaultdict(list))
    for stem, sharing in holders.items():
        offers = [group for group in sharing if stem in candidates.get(group, ())]
        # Where every file of a name looks like a mask, the folders' names decide.
        if len(offers) == len(sharing) > 1:
            offers = [group for group in offers if group.named_as_masks]
        for group in sharing:
            if offers and group not in offers:
                best = max(offers, key=lambda offer: (*_affinity(group, offer), len(groups[offer])))
                claims[best][group].append(stem)
    return claims


def _mask_folders(
    groups: Groups, claims: dict[Group, dict[Group, list[str]]], candidates: Groups
) -> set[str]:
    """Those that mostly hold masks of photos that are elsewhere. No file in them is a photo."""
    files, masks = Counter[str](), Counter[str]()
    for group, members in groups.items():
        files[group.folder] += len(members)
        masks[group.folder] += len(candidates.get(group, ()))
    return {
        source.folder
        for source, claimants in claims.items()
        if masks[source.folder] >= files[source.folder] / 2
        and sum(
            len(stems) * (1 if g.folder != source.folder else -1) for g, stems in claimants.items()
        )
        >= 0
    }


def _owners(
    source: Group, claimants: dict[Group, list[str]], groups: Groups
) -> tuple[dict[str, Group], list[Group]]:
    """The one group whose photo each mask is of, and the groups that prove to be side data."""
    nearest = max((_nearness(group, source) for group in claimants), default=None)
    near = [group for group in claimants if _nearness(group, source) == nearest]

    @cache
    def rank(group: Group) -> tuple[bool, bool]:
        return not _has_no_colour(groups[group]), bool(PHOTO_FOLDER.search(group.folder))

    owners: dict[str, Group] = {}
    lost = Counter[Group]()
    for stem, rivals in _holders({group: claimants[group] for group in near}).items():
        if len(rivals) > 1:
            rivals.sort(key=lambda group: (rank(group), len(groups[group])), reverse=True)
            first, second = rivals[:2]
            if rank(first) == rank(second) and len(groups[second]) > len(groups[first]) / 2:
                names = " and ".join(groups[group][stem].name for group in (first, second))
                raise InputError(
                    redact(
                        f"{groups[source][stem].url} fits both {names}; give the folder of the "
                        "photos alone, and the masks with --masks"
                    )
                )
            lost.update(group for group in rivals[1:] if rank(group) < rank(first))
        owners[stem] = rivals[0]
    return owners, [group for group, count in lost.items() if count > len(groups[group]) / 2]


def _masks_among(group: Group, members: Members, holders: dict[str, list[Group]]) -> Members:
    """A sample speaks for the group if it is of one mind; otherwise each file is looked at."""
    verdicts = partial(
        _verdicts, members, judge=partial(looks_like_mask, named_so=group.named_as_masks)
    )
    paired = [stem for stem in members if len(holders[stem]) > 1]
    seen = set(verdicts(_spread(paired)).values())
    if True not in seen:
        return members if group.named_as_masks and not seen else {}
    lone = [stem for stem in members if len(holders[stem]) == 1]
    is_mask = dict.fromkeys(paired, True) | verdicts(lone + paired if False in seen else lone)
    return {stem: members[stem] for stem in is_mask if is_mask[stem]}


def _spread(stems: list[str]) -> list[str]:
    return stems[:: max(1, len(stems) // SAMPLE)]


def _verdicts(
    members: Members, stems: list[str], judge: Callable[[bytes], bool]
) -> dict[str, bool]:
    """Files that cannot be read have none."""
    found = {}
    for stem, content in zip(stems, contents([members[s] for s in stems]), strict=True):
        with suppress(BadFileError):
            found[stem] = judge(content)
    return found


@cache
def _nearness(photos: Group, masks: Group) -> int:
    """How many parts their paths share, as ``train/`` or ``/cats``."""
    first, second = (group.folder.split("/") for group in (photos, masks))
    ways = (map(str.__eq__, first[::way], second[::way]) for way in (1, -1))
    return sum(sum(itertools.takewhile(bool, alike)) for alike in ways)


@cache
def _affinity(photos: Group, masks: Group) -> tuple[bool, int, float]:
    """Prefers masks that are called so, then those in the folder most like the photos'."""
    likeness = difflib.SequenceMatcher(None, photos.folder, masks.folder).ratio()
    return masks.named_as_masks, _nearness(photos, masks), likeness
