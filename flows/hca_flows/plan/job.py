"""What a command asks for: results for a dataset, and files made from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hca_core.basics.phrases import counted
from hca_core.metrics.mask_conventions import MaskSettings
from hca_core.metrics.scores import Evaluation
from hca_core.stage import Node, Source
from hca_flows.plan.keys import Step
from hca_flows.plan.mask_survey import MaskSurvey
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.matching import match
from hca_storage.datasets.prompts import Prompts
from hca_storage.datasets.shards import Shard
from hca_storage.files.locations import File, Location
from hca_storage.files.redaction import redact, unreadable
from hca_storage.outputs.manifest import Kind


@dataclass(frozen=True)
class Picture:
    """A file for each item, which workers write."""

    pattern: str
    """Its path as a loose file, where ``{}`` is the item's name. Empty if it is only for shards."""
    field: str
    """Its name in a shard's sample. Empty if it is only a loose file."""
    node: Node
    kind: Kind = "export"
    only: Callable[[File | None], bool] | None = None
    """Picks the photos that get one, if not all do."""


class Counts(NamedTuple):
    """Of a whole run."""

    images: int
    failed: int
    scored: int
    has_masks: bool


@dataclass(frozen=True)
class Documents:
    """Files about the whole dataset, which the client writes at the end."""

    names: Sequence[str]
    render: Callable[["Finished"], Mapping[str, bytes | Callable[[Path], None]]]
    """Gives each one's content or, for a large one, a function that writes it."""
    identity: str = ""
    """Whatever shapes them besides the job and the code."""
    kind: Kind = "report"
    only: Callable[[Counts], list[str]] | None = None
    """Picks those of ``names`` that a run has, if it does not have them all."""

    def expected(self, counts: Counts) -> Sequence[str]:
        return self.only(counts) if self.only else self.names


@dataclass
class Job:
    command: str
    dataset: Dataset
    """The photos that are not in ``shards``. In the job of one partition, that partition's."""
    maps: dict[str, Node | Source]
    """The maps to make or to score, by the name of their method."""
    out: Location | None = None
    masks: MaskSettings = field(default_factory=MaskSettings)
    """What the user has stated of them."""
    pictures: list[Picture] = field(default_factory=list)
    documents: list[Documents] = field(default_factory=list)
    also: list[Node] = field(default_factory=list)
    """Further results to have in the store."""
    rating: Node | None = None
    """From 0 to 1 for each image, under its stage's name. The report shows the lowest first."""
    measures: Node | None = None
    """Of the first map, for the table of images."""
    min_confidence: float = 0
    """The lowest rating that is exported."""
    shards: Sequence[Shard] = ()
    mask_files: Sequence[File] = ()
    """Masks for the shards' photos, if they were given apart."""
    prompts: Prompts = field(default_factory=Prompts)
    survey: MaskSurvey | None = None
    """Like ``scores``, it is known only in the job of a partition with masks."""
    scores: dict[str, Node] = field(default_factory=dict)

    def with_masks(self, of_shard: Dataset) -> Dataset:
        """With the masks that were given apart in place of its own, if any were."""
        if not self.mask_files:
            return of_shard
        masks = match(of_shard.names, self.mask_files)
        files = {"image": of_shard.files["image"]} | ({"mask": masks} if any(masks) else {})
        return replace(of_shard, files=files)

    def size(self) -> str:
        counts = {"image": len(self.dataset), "shard": len(self.shards)}
        return " and ".join(counted(n, kind) for kind, n in counts.items() if n)

    def folders(self) -> dict[str, list[str]]:
        """Where each role's files are, safe to show."""
        folders = self.dataset.folders()
        if self.shards:
            folders["shard"] = sorted({redact(shard.file.folder) for shard in self.shards})
        return folders

    def describe(self, is_of_shard: bool) -> str:
        """What was found, and how its masks are read."""
        text = self.dataset.describe() + (self.survey.describe() if self.survey else "")
        if more := len(self.shards) - is_of_shard:
            text += (
                f" {counted(more, 'more shard' if is_of_shard else 'shard')} will be read in turn."
            )
        return text

    def describe_emptiness(self, listed: list[Dataset]) -> str:
        causes = [f"; {url} {unreadable(e)}" for each in listed for url, e in each.unlisted.items()]
        others = " or the other shards" if len(listed) > 1 else ""
        return redact(f"no photos in {self.shards[0].file.url}{others}{''.join(causes[:3])}")

    def targets(self) -> list[Node]:
        """The results that the store must hold when the job is done."""
        maps = [node for node in self.maps.values() if isinstance(node, Node)]
        return [
            *maps,
            *self.scores.values(),
            *self.also,
            *filter(None, [self.rating, self.measures]),
        ]


@dataclass
class Finished:
    """What documents are made from. For a run of shards, its items are a sample."""

    job: Job
    done: np.ndarray
    """The items that did not fail."""
    made: np.ndarray
    """Those, and the ones whose only fault is their mask."""
    scored: np.ndarray
    """Those of ``done`` that have a mask: the rows of every evaluation."""
    evaluations: dict[str, Evaluation]
    failed: list[dict[str, str]]
    store: str
    steps: dict[Node, Step]
    digests: dict[str, np.ndarray]
    read: Callable[[Node, np.ndarray], Iterator[tuple[int, Any]]]
    """Yields (item, result) for those of the items that are stored, in no set order."""
    errors: dict[int, str]
    """Why each of the other items failed."""
    resized: dict[str, list[str]]
    counts: Counts
    loose: int
    """How many of the first items are not in shards."""
    shard: Shard | None
    on_worker: Callable[..., Any]
    """Calls a function that reads photos."""
    column_types: dict[str, str] = field(default_factory=dict)
    """Of the table of all images."""
    tables: Callable[[], Iterable[bytes]] = list
    """Gives each partition's rows of it, as Parquet."""

    @cached_property
    def ratings(self) -> np.ndarray:
        """Each item's, or NaN."""
        return self._for_each_item(self.job.rating, ())

    @cached_property
    def measures(self) -> np.ndarray:
        """Each item's height, width, salient pixels and objects, or NaN."""
        return self._for_each_item(self.job.measures, (4,))

    def _for_each_item(self, node: Node | None, shape: tuple[int, ...]) -> np.ndarray:
        values = np.full((len(self.job.dataset), *shape), np.nan)
        for item, value in self.read(node, self.made) if node else ():
            values[item] = value
        return values
