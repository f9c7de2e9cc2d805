"""``deep-salience``: the method of the Deep Salience paper. It needs no network."""

from hca_core.classical.deep_salience import BeliefSettings, deep_salience
from hca_core.classical.saliency_filters import SaliencyFilterSettings
from hca_core.methods.sf import Sf
from hca_core.postprocess.guided_filter import FinishSettings
from hca_core.stage import Node


class DeepSalience(Sf):
    sf: SaliencyFilterSettings = SaliencyFilterSettings(white_at=100)  # brightening costs border
    belief: BeliefSettings = BeliefSettings()
    finish: FinishSettings = FinishSettings(radius=16, smoothness=0.003, steepness=0)

    def coarse(self, lab: Node) -> Node:
        return deep_salience(self.belief, lab=lab, border_map=super().coarse(lab))
