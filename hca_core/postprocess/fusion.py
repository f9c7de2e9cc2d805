"""Combining several methods' maps."""

from hca_core.cca import CcaSettings, cca
from hca_core.settings import Settings
from hca_core.stage import Node, Source

MCA = {"neighbours": "pixel", "vote": 0.15, "steps": 5}


class Fusion(Settings):
    cca: CcaSettings = CcaSettings()

    def graph(self, maps: list[Node | Source]) -> Node:
        return cca(self.cca, layers=maps, label="fused")
