"""A method is its settings, and the graph of stages that they describe."""

from typing import Any, ClassVar

from hca_core.settings import Settings
from hca_core.stage import Node


class Method(Settings):
    """Subclass it with one field for each section of settings, and a ``graph``."""

    qualities: ClassVar[dict[str, dict[str, Any]]] = {"balanced": {}}
    """The overrides that each value of ``--quality`` stands for."""
    only_for: ClassVar[dict[str, str]] = {}
    """Sections of the settings that only one command uses, and that command."""

    def graph(self) -> Node:
        """The node that gives an 8-bit map of the photo's size."""
        raise NotImplementedError

    def confidence(self) -> Node | None:
        """A node that rates the map from 0 to 1 without a mask, if the method has one."""
        return None

    def assessment(self) -> Node | None:
        """A node that rates each object and may tell touching ones apart, if there is one."""
        return None
