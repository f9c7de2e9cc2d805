"""``hca-dino``: HCA on DINO's features. Nothing in it was trained for saliency."""

from hca_core.automata import GuidedAutomata
from hca_core.backbones.dino import DinoSettings, dino_features
from hca_core.backbones.directions import directions
from hca_core.image.colour import GridSettings
from hca_core.priors.cut import CutPriorSettings, cut_prior
from hca_core.priors.presence import evidence_in_attention
from hca_core.stage import Node


class HcaDino(GuidedAutomata):
    calibration = "hca-dino"
    layer_names = ("keys",)

    grid: GridSettings = GridSettings(pixels=15_000)
    features: DinoSettings = DinoSettings()
    prior: CutPriorSettings = CutPriorSettings()

    def inputs(self, working: Node) -> dict[str, Node]:
        features = dino_features(self.features, working=working)
        return {
            "layers": directions(features=features),
            "prior": cut_prior(self.prior, features=features),
        }

    def evidence(self, inputs: dict[str, Node]) -> Node:
        return evidence_in_attention(features=inputs["layers"].inputs["features"])
