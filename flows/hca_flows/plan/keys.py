"""Steps: a graph's nodes, each with the key that its results are stored under.

A result is stored under two hashes. The *stage key* covers the code, settings and weights of the
stage and of all before it. The *input hash* covers the files that it starts from.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from hca_core.models.running import ModelSettings
from hca_core.network import NetworkSettings
from hca_core.settings import flatten
from hca_core.stage import PROMPTS, Node, Source, walk
from hca_core.weights import WeightsSettings
from hca_flows.plan.code import Code, CodeReader
from hca_storage.files.hashing import digest

Parts = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Step:
    node: Node
    parents: tuple["Step | Source", ...]
    roles: tuple[str, ...]
    stage_key: str
    code: Code
    weights: str
    """The digest of its weights, if it has any."""
    parts: Parts
    """All that went into the stage key, by name, from which a dry run says what changed."""
    depth: int

    @property
    def name(self) -> str:
        return self.node.stage.name

    @property
    def stored(self) -> bool:
        return self.node.stage.stored

    @property
    def suspect(self) -> str:
        """The role of the file that a failure is put down to, if the stage names none."""
        return [role for role in self.roles if role != PROMPTS.role][-1]

    def needs(self) -> Iterator["Step"]:
        """The stored steps that it reads, directly or through steps that are not stored."""
        for parent in self.parents:
            if isinstance(parent, Step):
                yield from [parent] if parent.stored else parent.needs()

    def reads(self) -> Iterator[Source]:
        """The files that it reads, likewise."""
        for parent in self.parents:
            if isinstance(parent, Source):
                yield parent
            elif not parent.stored:
                yield from parent.reads()


def has_auto_precision(node: Node) -> bool:
    return isinstance(node.settings, NetworkSettings) and node.settings.precision == "auto"


def resolve(
    targets: Iterable[Node],
    find_weights: Callable[[str], tuple[str, str]],
    precision: str,
    code: CodeReader,
) -> dict[Node, Step]:
    """The step of each node. Nodes that would compute the same thing share one.

    ``find_weights`` gives the name that workers should use, and the digest. ``precision`` is what
    ``auto`` stands for.
    """
    steps: dict[Node, Step] = {}
    distinct: dict[tuple[str, tuple[str, ...]], Step] = {}
    for node in walk(*targets):
        settings, weights = node.settings, ""
        if isinstance(settings, WeightsSettings):
            name, weights = find_weights(settings.weights)
            settings = settings.model_copy(update={"weights": name})
        if isinstance(settings, NetworkSettings) and has_auto_precision(node):
            settings = settings.on_hardware(precision)
        parents = tuple(steps[p] if isinstance(p, Node) else p for p in node.parents)
        step = _step(replace(node, settings=settings), parents, code.of(node), weights)
        steps[node] = distinct.setdefault((step.stage_key, step.roles), step)
    return steps


def _step(node: Node, parents: tuple[Step | Source, ...], code: Code, weights: str) -> Step:
    settings = node.settings.model_dump(mode="json") if node.settings else {}
    if isinstance(node.settings, ModelSettings):
        del settings["builder"]  # its code is in the key, and its place must not be
    if weights:
        settings["weights"] = weights
    inputs = [
        [parent.stage_key if isinstance(parent, Step) else parent.kind]
        # Roles are named by position, so that a folder's scores do not depend on its name.
        + [node.roles.index(source.role) for source in given.sources]
        for parent, given in zip(parents, node.parents, strict=True)
    ]
    arguments = [[k, len(v) if isinstance(v, list) else None] for k, v in node.inputs.items()]
    identity = json.dumps([settings, code.identity, arguments, inputs], sort_keys=True)

    name = node.stage.name
    parts: Parts = {key: [_text(value)] for key, value in flatten(settings, f"{name}.")}
    parts |= {f"code:{module}": [version] for module, version in code.parts.items()}
    earlier = [parent for parent in parents if isinstance(parent, Step)]
    for parent in earlier:
        for key, values in parent.parts.items():
            parts[key] = list(dict.fromkeys([*parts.get(key, []), *values]))
    return Step(
        node=node,
        parents=parents,
        roles=node.roles,
        stage_key=f"{name}-{digest(identity)[:20]}",
        code=code,
        weights=weights,
        parts=parts,
        depth=1 + max((parent.depth for parent in earlier), default=0),
    )


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)
