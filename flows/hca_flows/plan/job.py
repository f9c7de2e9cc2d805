"""What a command asks for: results for a dataset, and files made from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hca_core.metrics.mask_conventions import MaskSettings
from hca_core.metrics.scores import Evaluation
from hca_core.stage import Node, Source
from hca_flows.plan.keys import Step
from hca_flows.plan.mask_survey import MaskSurvey, survey_masks
from hca_storage.datasets.dataset import Dataset
from hca_storage.files.folders import Location
from hca_storage.outputs.manifest import Kind


@dataclass(frozen=True)
class Picture:
    """A file for each item, which workers write. ``{}`` in the pattern is the item's name."""

    pattern: str
    node: Node
    kind: Kind = "export"


@dataclass(frozen=True)
class Documents:
    """Files about the whole dataset, which the client writes at the end."""

    names: Sequence[str]
    render: Callable[["Finished"], dict[str, bytes]]
    needs: Sequence[Node] = ()
    identity: str = ""
    """Whatever shapes them besides the job and the code."""
    kind: Kind = "report"


@dataclass
class Job:
    command: str
    dataset: Dataset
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
    survey: MaskSurvey | None = field(init=False)
    scores: dict[str, Node] = field(init=False)

    def __post_init__(self) -> None:
        has_masks = "mask" in self.dataset.files
        self.survey = survey_masks(self.dataset, self.masks) if has_masks else None
        self.scores = self.survey.scores(self.maps) if self.survey else {}

    def describe(self) -> str:
        """What was found, and how its masks are read."""
        return self.dataset.describe() + (self.survey.describe() if self.survey else "")

    def targets(self) -> list[Node]:
        """The results that the store must hold when the job is done."""
        maps = [node for node in self.maps.values() if isinstance(node, Node)]
        needs = [node for documents in self.documents for node in documents.needs]
        return [*maps, *self.scores.values(), *needs, *self.also, *filter(None, [self.rating])]


@dataclass
class Finished:
    """What documents are made from."""

    job: Job
    done: np.ndarray
    """The items that did not fail."""
    scored: np.ndarray
    """Those of them that have a mask: the rows of every evaluation."""
    evaluations: dict[str, Evaluation]
    failed: list[dict[str, str]]
    steps: dict[Node, Step]
    digests: dict[str, np.ndarray]
    read: Callable[[Node, np.ndarray], Iterator[tuple[int, Any]]]
    """Yields (item, result) for those of the items that are stored, in no set order."""
