"""Steps: a graph's nodes with everything that decides their results pinned down.

A result's key is its step's *recipe* (settings, weights and code, of the stage and all before it)
and its *subject* (the content of the files that it starts from).
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from hca_core.network import NetworkSettings
from hca_core.settings import flatten
from hca_core.stage import Node, Source, walk
from hca_core.weights import WeightsSettings
from hca_flows.decoders import DECODERS
from hca_flows.fingerprint import fingerprint
from hca_storage.digests import digest

Parts = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    parents: tuple["Step | Source", ...]
    roles: tuple[str, ...]
    recipe: str
    code: dict[str, str]
    """The fingerprint of the stage and of the decoders that feed it."""
    weights: str
    """The digest of its weights, if it has any."""
    parts: Parts
    """All that went into the recipe, by name, from which a dry run says what changed."""
    depth: int

    @property
    def name(self) -> str:
        return self.node.stage.name

    @property
    def stored(self) -> bool:
        return self.node.stage.stored

    def needs(self) -> Iterator["Step"]:
        """The stored steps that it reads, directly or through steps that are not stored."""
        for parent in self.parents:
            if isinstance(parent, Step):
                yield from [parent] if parent.stored else parent.needs()


def code_of(node: Node, of_module: Callable[[str], dict[str, str]]) -> dict[str, str]:
    decoders = [DECODERS[parent.kind] for parent in node.parents if isinstance(parent, Source)]
    functions: list[Callable[..., Any]] = [node.stage.function, *decoders]
    return {k: v for function in functions for k, v in of_module(function.__module__).items()}


def pin(
    targets: Iterable[Node],
    resolve_weights: Callable[[str], tuple[str, str]],
    resolve_precision: Callable[[str], str],
) -> dict[Node, Step]:
    """The step of each node. Nodes that would compute the same thing share one.

    ``resolve_weights`` gives the name that workers should use, and the digest.
    ``resolve_precision`` says what ``auto`` means for the weights with a digest.
    """
    of_module = cache(fingerprint)
    steps: dict[Node, Step] = {}
    distinct: dict[tuple[str, tuple[str, ...]], Step] = {}
    for node in walk(*targets):
        settings, weights = node.settings, ""
        if isinstance(settings, WeightsSettings):
            name, weights = resolve_weights(settings.weights)
            settings = settings.model_copy(update={"weights": name})
        if isinstance(settings, NetworkSettings) and settings.precision == "auto":
            settings = settings.on_hardware(resolve_precision(weights))
        parents = tuple(steps[p] if isinstance(p, Node) else p for p in node.parents)
        step = _step(replace(node, settings=settings), parents, code_of(node, of_module), weights)
        steps[node] = distinct.setdefault((step.recipe, step.roles), step)
    return steps


def _step(
    node: Node, parents: tuple[Step | Source, ...], code: dict[str, str], weights: str
) -> Step:
    settings = node.settings.model_dump(mode="json") if node.settings else {}
    if weights:
        settings["weights"] = weights
    function = f"{node.stage.function.__module__}.{node.stage.function.__name__}"
    inputs = [
        [parent.recipe if isinstance(parent, Step) else parent.kind]
        # Roles are named by position, so that a folder's scores do not depend on its name.
        + [node.roles.index(source.role) for source in given.sources]
        for parent, given in zip(parents, node.parents, strict=True)
    ]
    arguments = [[k, len(v) if isinstance(v, list) else None] for k, v in node.inputs.items()]
    identity = json.dumps([function, settings, code, arguments, inputs], sort_keys=True)

    name = node.stage.name
    parts: Parts = {key: [_text(value)] for key, value in flatten(settings, f"{name}.")}
    parts |= {f"code:{module}": [version] for module, version in code.items()}
    earlier = [parent for parent in parents if isinstance(parent, Step)]
    for parent in earlier:
        for key, values in parent.parts.items():
            parts[key] = list(dict.fromkeys([*parts.get(key, []), *values]))
    return Step(
        node=node,
        parents=parents,
        roles=node.roles,
        recipe=f"{name}-{digest(identity)[:20]}",
        code=code,
        weights=weights,
        parts=parts,
        depth=1 + max((parent.depth for parent in earlier), default=0),
    )


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)
