"""How a stage's code enters its key: by a version if it is as released, or else by fingerprint.

``released.json`` holds each built-in function's version and fingerprint. ``make lock`` writes it,
and raises a version only where the function's output has changed.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from hca_core.models.running import ModelSettings
from hca_core.settings import Settings
from hca_core.stage import Node, Source
from hca_flows.plan.decoders import DECODERS
from hca_flows.plan.fingerprint import Fingerprint, Reader, fingerprint, is_ours
from hca_flows.plan.sources import on_disk

LOCK_FILE = Path(__file__).with_name("released.json")
# Upgrading these only changes how a network's sums are rounded.
ROUNDING = {"torch", "torchvision", "numpy", "cv2"}


@dataclass
class Code:
    identity: dict[str, str] = field(default_factory=dict)
    """What the key holds."""
    parts: dict[str, str] = field(default_factory=dict)
    """The same by module, version and library, for saying what has changed."""


@cache
def released() -> dict[str, Any]:
    return dict(json.loads(LOCK_FILE.read_text()))


def name_of(function: Any) -> str:
    """Ours have no module in their name, so that they can move."""
    return function.__name__ if is_ours(function) else f"{function.__module__}.{function.__name__}"


class CodeReader:
    """Reads each function once, so keep one only while the code cannot have changed."""

    def __init__(self, read: Reader = on_disk) -> None:
        self._fingerprint = cache(partial(fingerprint, read=cache(read)))

    def of(self, node: Node) -> Code:
        """The code of the stage, of its settings, and of the decoders that feed it."""
        stage, code = node.stage, Code()
        decoders = [DECODERS[parent.kind] for parent in node.parents if isinstance(parent, Source)]
        classes = [kind for kind in _settings_classes(node.settings) if not is_ours(kind)]
        named = node.settings.code() if isinstance(node.settings, ModelSettings) else []
        for root in stage.function, *decoders, *classes, *named:
            found = self._fingerprint(root)
            _add(code, root, found)
            # Our features, and all that leads to them, are checked against stored outputs instead.
            is_cheap = root is stage.function and stage.stored and not stage.network
            if is_cheap or not is_ours(root):
                for library, version in found.libraries.items():
                    if not (stage.network and library in ROUNDING):
                        code.identity[library] = code.parts[library] = version
        return code


def _add(code: Code, root: Any, found: Fingerprint) -> None:
    name = name_of(root)
    entry = released().get(name) if is_ours(root) else None
    if entry and entry["fingerprint"] == found.digest:
        code.identity[name] = code.parts[name] = f"version {entry['version']}"
    else:
        code.identity[name] = found.digest
        code.parts |= {name: f"version {entry['version']}"} if entry else {}
        unchanged = entry["modules"] if entry else ()
        code.parts |= {
            module: each for module, each in found.modules.items() if each not in unchanged
        }


def _settings_classes(settings: Any) -> Iterator[type]:
    if isinstance(settings, Settings):
        yield type(settings)
        settings = dict(settings)
    for value in settings.values() if isinstance(settings, dict) else ():
        yield from _settings_classes(value)
    for value in settings if isinstance(settings, tuple | list) else ():
        yield from _settings_classes(value)
