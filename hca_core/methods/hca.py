"""``hca``: the method of the Hierarchical Cellular Automata paper, on VGG16's features."""

from hca_core.automata import Automata
from hca_core.backbones.vgg import LAYERS, VggSettings, vgg_features, vgg_layers
from hca_core.cca import CcaSettings
from hca_core.image.superpixels import SuperpixelSettings
from hca_core.image.working_copy import ImageSettings
from hca_core.postprocess.guided_filter import FinishSettings
from hca_core.sca import ScaSettings
from hca_core.stage import Node


class Hca(Automata):
    layer_names = tuple(LAYERS)

    image: ImageSettings = ImageSettings(remove_frame=True)
    features: VggSettings = VggSettings()
    superpixels: SuperpixelSettings = SuperpixelSettings(
        scales=(120, 140, 160, 180, 200), iterations=8
    )
    sca: ScaSettings = ScaSettings(
        steps=26,
        dynamics="released",
        weights={"lab": 0.45, "pool1": 0.325, "pool5": 0.675},
        sharpness=22,
        coherence_floor=0,
        coherence_range=0.9,
        join_border_first=True,
    )
    cca: CcaSettings = CcaSettings(steps=6, vote=0.04)
    finish: FinishSettings = FinishSettings(radius=0, steepness=0)

    def inputs(self, working: Node) -> dict[str, Node]:
        compared = [name for name, weight in self.sca.weights.items() if weight and name != "lab"]
        if not compared:
            return {}
        stored = self.features.updated({"layers": [*self.features.layers, *compared]})
        return {"layers": vgg_layers(features=vgg_features(stored, working=working))}
