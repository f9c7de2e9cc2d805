"""``bsca``: HCA's predecessor, which uses colour alone (Qin et al., CVPR 2015)."""

from hca_core.automata import Automata
from hca_core.image.colour import lab_grid
from hca_core.image.superpixels import SuperpixelSettings, superpixels
from hca_core.postprocess.guided_filter import FinishSettings
from hca_core.priors.border import BackgroundPriorSettings, background_prior
from hca_core.sca import ScaSettings
from hca_core.stage import Node


class Bsca(Automata):
    superpixels: SuperpixelSettings = SuperpixelSettings(scales=(300,))
    prior: BackgroundPriorSettings = BackgroundPriorSettings()
    sca: ScaSettings = ScaSettings(
        steps=20,
        dynamics="released",
        weights={"lab": 1},
        sharpness=20,
        coherence_floor=0,
        coherence_range=0.9,
        join_border_first=True,
    )
    finish: FinishSettings = FinishSettings(radius=0, steepness=0)

    def inputs(self, working: Node) -> dict[str, Node]:
        lab, scale = lab_grid(self.grid, working=working), max(self.superpixels.scales)
        labels = superpixels(self.superpixels.at(scale), lab=lab, label=str(scale))
        return {"prior": background_prior(self.prior, labels=labels, lab=lab)}
