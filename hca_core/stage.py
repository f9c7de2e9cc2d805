"""Stages, and the graphs that methods build from them.

The planner, the workers and the in-memory ``saliency`` all walk these graphs, so they need no
change when a method is added.
"""

import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hca_core.basics.results import Arrays as Arrays
from hca_core.basics.results import Result, read_only
from hca_core.settings import Settings


class UnfitInputError(ValueError):
    """For a stage to raise when the input called ``argument`` is at fault, and always will be."""

    def __init__(self, reason: str, argument: str = "") -> None:
        super().__init__(reason)
        self.argument = argument


@dataclass(frozen=True)
class Source:
    """One of an item's files: its photo, its mask or another method's map.

    ``role`` says which file, and ``kind`` how it is read.
    """

    role: str
    kind: Literal["image", "rgba", "orientation", "mask", "map", "prompts"]

    @property
    def sources(self) -> tuple["Source", ...]:
        return (self,)


IMAGE = Source("image", "image")
RGBA = Source("image", "rgba")
"""The photo with its own alpha, or ``OPAQUE``."""
ORIENTATION = Source("image", "orientation")
MASK = Source("mask", "mask")
PROMPTS = Source("prompt", "prompts")
"""Rows of (object, label, x, y, x, y), in pixels. ``basics/prompt_labels.py`` has the labels."""

OPAQUE = np.empty((0, 0, 4), dtype=np.uint8)
NO_PROMPTS = np.empty((0, 6))


@dataclass(frozen=True)
class Stage:
    """A pure function of one image's inputs. Declare it with ``@stage``."""

    name: str
    function: Callable[..., Any]
    cost_ms: float
    stored: bool
    network: bool
    batched: bool
    picture: Literal["map", "labels"] | None

    @property
    def accelerated(self) -> bool:
        return self.network or self.batched

    def __call__(
        self, settings: Settings | None = None, /, *, label: str = "", **inputs: "Inputs"
    ) -> "Node":
        """Place the stage in a graph. ``label`` tells apart nodes of one stage, such as scales."""
        return Node(self, settings, inputs, label)

    def named(self, name: str) -> "Stage":
        """The same under another name, for a method that uses it for two purposes."""
        return replace(self, name=name)

    def __reduce__(self) -> tuple[Any, ...]:
        # The decorator took the function's name, so workers look the stage up under it.
        return _find_stage, (f"{self.function.__module__}:{self.function.__name__}", self.name)


def _find_stage(reference: str, name: str) -> Stage:
    return pkgutil.resolve_name(reference).named(name)


def stage(
    name: str,
    *,
    cost_ms: float = 5,
    stored: bool = True,
    network: bool = False,
    batched: bool = False,
    picture: Literal["map", "labels"] | None = None,
) -> Callable[[Callable[..., Result | list[Any]]], Stage]:
    """Declare ``function(settings, **inputs)``, which returns an array or a dict of arrays.

    Parameters
    ----------
    name
        What plans, the store and ``open_store`` call the stage.
    cost_ms
        Rough time an image on one core. It decides whether a job is worth starting Dask for.
    stored
        False for a result that is cheaper to compute again than to keep.
    network
        True if the function runs a network. It is then given ``device`` too, and goes to a
        worker with a GPU where there is one.
    batched
        True if the function takes a list for each input, with an entry for each of several images,
        and returns a list. It too is given ``device``, and goes to a worker with a GPU.
    picture
        How the report draws the result, if at all.
    """
    return lambda function: Stage(name, function, cost_ms, stored, network, batched, picture)


@dataclass(frozen=True, eq=False)
class Node:
    """A stage with its settings and inputs."""

    stage: Stage
    settings: Settings | None
    inputs: dict[str, "Inputs"]
    label: str = ""

    @cached_property
    def parents(self) -> tuple["Node | Source", ...]:
        groups = (given if isinstance(given, list) else [given] for given in self.inputs.values())
        return tuple(parent for group in groups for parent in group)

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        return tuple(dict.fromkeys(source for parent in self.parents for source in parent.sources))

    @cached_property
    def roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(source.role for source in self.sources))

    def compute(self, images: list[list[Result]], device: str) -> list[Result]:
        """The stage's result for each image, given the image's value of each of ``parents``."""
        shared: dict[str, Any] = {"device": device} if self.stage.accelerated else {}
        if self.settings is not None:
            shared["settings"] = self.settings
        # Other stages share these values. torch writes to a read-only array if it is told to, so
        # code that is not ours gets copies too.
        copy = not self.stage.function.__module__.startswith("hca_core.")
        calls = [self._arguments(read_only(each, copy) for each in values) for values in images]
        if not self.stage.batched:
            return [self.stage.function(**shared, **arguments) for arguments in calls]
        lists = {name: [arguments[name] for arguments in calls] for name in self.inputs}
        return self.stage.function(**shared, **lists)

    def _arguments(self, values: Iterator[Result]) -> dict[str, Any]:
        return {
            name: [next(values) for _ in given] if isinstance(given, list) else next(values)
            for name, given in self.inputs.items()
        }


Inputs = Node | Source | list[Node] | list[Source] | list[Node | Source]


def walk(*targets: Node) -> Iterator[Node]:
    """Yield each node once, after its inputs."""
    seen: set[Node] = set()

    def visit(node: Node | Source) -> Iterator[Node]:
        if isinstance(node, Node) and node not in seen:
            seen.add(node)
            for parent in node.parents:
                yield from visit(parent)
            yield node

    for target in targets:
        yield from visit(target)


def stepwise(
    targets: list[Node], images: list[dict[Source, np.ndarray]], device: str
) -> Iterator[tuple[Node, list[Result]]]:
    """Compute graphs in memory, and yield each node with its result for each image."""
    filled = [{RGBA: OPAQUE, PROMPTS: NO_PROMPTS} | sources for sources in images]
    known: dict[Any, list[Any]] = {s: [each[s] for each in filled] for s in filled[0]}
    # Two graphs may each have their own copy of a node.
    alike: dict[tuple[Any, ...], list[Result]] = {}
    for node in walk(*targets):
        given = [known[parent] for parent in node.parents]
        identity = node.stage, repr(node.settings), *node.inputs, *map(id, given)
        if identity not in alike:
            alike[identity] = node.compute(list(map(list, zip(*given, strict=True))), device)
        known[node] = alike[identity]
        yield node, known[node]


def evaluate(target: Node, sources: dict[Source, np.ndarray], device: str = "auto") -> Any:
    """The graph's result for one image."""
    return dict(stepwise([target], [sources], device))[target][0]
