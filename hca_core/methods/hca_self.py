"""``hca-self``: the automata on DINOv2's features and a prior learnt from unlabelled photos."""

from typing import Annotated

from pydantic import Field

from hca_core.automata import GuidedAutomata
from hca_core.directions import directions
from hca_core.finish import FinishSettings
from hca_core.learned_prior import LearnedPriorSettings, learned_prior, read_prior
from hca_core.sca import ScaSettings
from hca_core.settings import Settings, SettingsError
from hca_core.stage import Node
from hca_core.superpixels import SuperpixelSettings
from hca_core.tokens import TokenSettings, token_features


class ViewSettings(Settings):
    mirrored: tuple[Annotated[int, Field(ge=64, le=4096)], ...] = ()
    """For each entry, the prior also looks at the mirror image with that many patches."""


class HcaSelf(GuidedAutomata):
    layer_names = ("tokens",)
    qualities = {
        "fast": {"features.patches": 256, "superpixels.scales": [300, 600]},
        "balanced": {},
        "best": {"views.mirrored": [256, 900]},
    }

    features: TokenSettings = TokenSettings()
    views: ViewSettings = ViewSettings()
    prior: LearnedPriorSettings = LearnedPriorSettings()
    superpixels: SuperpixelSettings = SuperpixelSettings(scales=(300, 600, 1200))
    sca: ScaSettings = ScaSettings(steps=4, sharpness=40, weights={"lab": 0.5, "tokens": 0.5})
    finish: FinishSettings = FinishSettings(steepness=20)

    def inputs(self, working: Node) -> dict[str, Node]:
        _, fitted_on = read_prior(self.prior.weights)
        for key, value in backbone_of(self.features).items():
            if fitted_on[key] != value:
                raise SettingsError(
                    f"{self.prior.weights} was fitted with features.{key} = {fitted_on[key]}; "
                    "use that, or make a new prior with `hca fit`"
                )
        views = [token_features(self.features, working=working)]
        for patches in self.views.mirrored:
            mirrored = self.features.updated(
                {"patches": patches, "mirror": not self.features.mirror}
            )
            views.append(token_features(mirrored, working=working, label=f"mirrored {patches}"))
        return {
            "layers": directions(features=views[0]),
            "prior": learned_prior(self.prior, views=views),
        }


def backbone_of(features: TokenSettings) -> dict[str, object]:
    """The settings that a prior is bound to."""
    return {"architecture": features.architecture, "blocks": sorted(set(features.blocks))}
