"""``hca-self``: the default. HCA on DINOv2's features, with a prior learnt without labels."""

from pydantic import Field

from hca_core.automata import GuidedAutomata
from hca_core.backbones.dinov2 import TokenSettings, token_features
from hca_core.backbones.directions import directions
from hca_core.cca import CcaSettings
from hca_core.image.superpixels import SuperpixelSettings
from hca_core.postprocess.guided_filter import FinishSettings
from hca_core.priors.learned import LearnedPriorSettings, learned_prior, read_prior
from hca_core.priors.presence import evidence_in_tokens
from hca_core.priors.subject import SubjectSettings, subject
from hca_core.priors.zoom import ZoomSettings, both_passes, zoomed
from hca_core.sca import ScaSettings
from hca_core.settings import Settings, SettingsError
from hca_core.stage import Node
from hca_core.weights import WeightsError, hash_of_weights


class LayerSettings(Settings):
    """Which maps CCA merges."""

    prior: bool = True
    """Merge the prior too, and not only the maps that SCA makes."""
    colour_from: int = Field(default=1000, ge=0)
    """At scales with at least this many superpixels, SCA compares only colour."""


class HcaSelf(GuidedAutomata):
    calibration = "hca-self"
    layer_names = ("tokens",)
    qualities = {
        "fast": {
            "features.patches": 220,
            "presence.least": 0.9,  # fewer patches give every photo less evidence of a subject
            "superpixels.scales": (300, 1200),
            "grid.pixels": 20_000,
        },
        "balanced": {},
        "best": {"zoom.enabled": True},
    }

    features: TokenSettings = TokenSettings()
    prior: LearnedPriorSettings = LearnedPriorSettings()
    subject: SubjectSettings = SubjectSettings()
    superpixels: SuperpixelSettings = SuperpixelSettings(scales=(300, 600, 1200))
    sca: ScaSettings = ScaSettings(steps=4, sharpness=40, weights={"lab": 0.5, "tokens": 0.5})
    layers: LayerSettings = LayerSettings()
    cca: CcaSettings = CcaSettings(vote=0.02)
    finish: FinishSettings = FinishSettings(steepness=20, midpoint=0.45)
    zoom: ZoomSettings = ZoomSettings()

    def graph(self) -> Node:
        working, first = self.working(), super().graph()
        if not self.zoom.enabled:
            return first
        closer = zoomed(self.zoom, working=working, first=first)
        inputs = self._of_subject(
            self.updated({"features.patches": self.zoom.patches}).inputs(closer)
        )
        prior = both_passes(self.zoom, first=first, second=inputs["prior"], working=closer)
        return self.evolve(closer, {**inputs, "prior": prior})

    def first_inputs(self, working: Node) -> dict[str, Node]:
        return self._of_subject(super().first_inputs(working))

    def _of_subject(self, inputs: dict[str, Node]) -> dict[str, Node]:
        chosen = subject(self.subject, prior=inputs["prior"], layers=inputs["layers"])
        return {**inputs, "prior": chosen}

    def inputs(self, working: Node) -> dict[str, Node]:
        self._check_backbone()
        features = token_features(self.features, working=working)
        return {
            "layers": directions(features=features),
            "prior": learned_prior(self.prior, features=features),
        }

    def evidence(self, inputs: dict[str, Node]) -> Node:
        features = inputs["layers"].inputs["features"]
        return evidence_in_tokens(features=features, prior=inputs["prior"])

    def fused(self, lab: Node, inputs: dict[str, Node]) -> list[Node]:
        return [*super().fused(lab, inputs), *[inputs["prior"]] * self.layers.prior]

    def sca_at(self, scale: int) -> ScaSettings:
        if scale < self.layers.colour_from:
            return self.sca
        return self.sca.model_copy(update={"weights": {"lab": 1.0}})

    def _check_backbone(self) -> None:
        """A prior reads one network's features, and would make nonsense of another's."""
        _, fitted_on = read_prior(self.prior.weights)
        for key, value in backbone_of(self.features).items():
            if fitted_on[key] != value:
                raise SettingsError(
                    f"{self.prior.weights} was fitted with features.{key} = {fitted_on[key]}; "
                    "use that, or make a new prior with `hca fit`"
                )
        weights, ours = fitted_on.get("weights"), self.features.weights  # 0.2.0's priors do not say
        is_same_commit = "@" in ours and ours == fitted_on.get("hub")
        if weights and not is_same_commit and hash_of_weights(ours) != weights:
            raise WeightsError(
                f"{self.prior.weights} was fitted on other features.weights than "
                f"{ours}; make a new prior with `hca fit`"
            )


def backbone_of(features: TokenSettings) -> dict[str, object]:
    """The settings that a prior is bound to."""
    return {"architecture": features.architecture, "blocks": sorted(set(features.blocks))}
