"""The graph that the HCA methods share: SCA at several scales, CCA, and the finish."""

from typing import ClassVar, Self

from pydantic import model_validator

from hca_core.backbones.vit import VitSettings
from hca_core.cca import CcaSettings, cca
from hca_core.image.colour import GridSettings, lab_grid
from hca_core.image.superpixels import SuperpixelSettings, superpixels
from hca_core.image.working_copy import ImageSettings, working_copy
from hca_core.method import Method
from hca_core.postprocess.assessment import assessment, calibration_of, estimated_iou
from hca_core.postprocess.confidence import confidence
from hca_core.postprocess.guided_filter import FinishSettings, finish
from hca_core.priors.guided import (
    GuideSettings,
    KeepInputSettings,
    guided_prior,
    keep_input,
    roughness,
)
from hca_core.priors.imported import cropped_map
from hca_core.priors.presence import PresenceSettings, if_present
from hca_core.sca import ScaSettings, sca
from hca_core.settings import suggest
from hca_core.stage import IMAGE, RGBA, Node, Source


class Automata(Method):
    """Subclasses say in ``inputs`` what SCA starts from and what it compares."""

    layer_names: ClassVar[tuple[str, ...]] = ()
    """The features, besides ``lab``, that ``sca.weights`` may name."""

    image: ImageSettings = ImageSettings()
    grid: GridSettings = GridSettings()
    superpixels: SuperpixelSettings = SuperpixelSettings()
    sca: ScaSettings = ScaSettings()
    cca: CcaSettings = CcaSettings()
    finish: FinishSettings = FinishSettings()

    @model_validator(mode="after")
    def _layers_exist(self) -> Self:
        valid = ["lab", *self.layer_names]
        for name in self.sca.weights.keys() - valid:
            raise ValueError(f"sca.weights has no feature {name!r}; {suggest(name, valid)}")
        return self

    def inputs(self, working: Node) -> dict[str, Node]:
        """SCA's ``prior``, an 8-bit map, and its ``layers`` of features. Each is optional."""
        raise NotImplementedError

    def graph(self) -> Node:
        working = self.working()
        return self.evolve(working, self.inputs(working))

    def refine(self, imported: Source | Node) -> Node:
        """The same automata, started from another method's map."""
        working = self.working()
        prior = cropped_map(imported=imported, working=working)
        return self.evolve(working, {**self.inputs(working), "prior": prior})

    def confidence(self) -> Node | None:
        """How far the prior and the scales agree."""
        scales: list[Node] = []
        waiting = [self.graph()]
        while waiting and not scales:  # level by level, back from the end
            scales = [node for node in waiting if node.stage.name == "sca"]
            waiting = [each for node in waiting for each in node.parents if isinstance(each, Node)]
        priors = dict.fromkeys(
            prior for node in scales if isinstance(prior := node.inputs.get("prior"), Node)
        )
        nodes = [*priors, *scales]
        return confidence(maps=nodes) if len(nodes) > 1 else None

    def working(self) -> Node:
        return working_copy(self.image, image=IMAGE)

    def evolve(self, working: Node, inputs: dict[str, Node]) -> Node:
        coarse = self.coarse(working, inputs)
        return finish(self.finish, coarse=coarse, working=working, image=IMAGE, rgba=RGBA)

    def coarse(self, working: Node, inputs: dict[str, Node]) -> Node:
        maps = self.fused(lab_grid(self.grid, working=working), inputs)
        return cca(self.cca, layers=maps) if len(maps) > 1 else maps[0]

    def fused(self, lab: Node, inputs: dict[str, Node]) -> list[Node]:
        """The maps that CCA fuses."""
        maps = []
        for scale in sorted(set(self.superpixels.scales)):
            labels = superpixels(self.superpixels.at(scale), lab=lab, label=str(scale))
            maps.append(sca(self.sca_at(scale), labels=labels, lab=lab, label=str(scale), **inputs))
        return maps

    def sca_at(self, scale: int) -> ScaSettings:
        return self.sca


class GuidedAutomata(Automata):
    """Automata whose own prior is good enough to help in refining, and to judge the map by."""

    calibration: ClassVar[str]
    """Its name in ``calibrations.json``."""

    only_for = {"guide": "refine", "spare": "refine"} | dict.fromkeys(
        ["presence", "subject", "zoom"], "run"
    )

    features: VitSettings
    presence: PresenceSettings = PresenceSettings()
    guide: GuideSettings = GuideSettings()
    spare: KeepInputSettings = KeepInputSettings()

    def graph(self) -> Node:
        working = self.working()
        return self.evolve(working, self.first_inputs(working))

    def first_inputs(self, working: Node) -> dict[str, Node]:
        """With an empty prior if the photo has no subject. In ``refine``, the given map decides."""
        inputs = self.inputs(working)
        if not self.presence.least or not self.features.is_usual_network():
            return inputs
        lab, evidence = lab_grid(self.grid, working=working), self.evidence(inputs)
        prior = if_present(self.presence, prior=inputs["prior"], evidence=evidence, lab=lab)
        return {**inputs, "prior": prior}

    def evidence(self, inputs: dict[str, Node]) -> Node:
        """Of a subject, with 1 as the limit. That was set for the usual network alone."""
        raise NotImplementedError

    def confidence(self) -> Node:
        return estimated_iou(assessed=self.assessment())

    def assessment(self) -> Node:
        calibration, inputs = calibration_of(self.calibration), self.assessed()
        if not any(name.startswith("like") for name in calibration.powers):
            del inputs["layers"]
        return assessment(calibration, **inputs)  # type: ignore[arg-type]

    def assessed(self) -> dict[str, Node]:
        """The final map, and what the first pass made of the whole photo."""
        working = self.working()
        fused = self.coarse(working, self.first_inputs(working))
        return {
            "saliency": self.graph(),
            "fused": fused,
            "working": working,
            **self.inputs(working),
        }

    def refine(self, imported: Source | Node) -> Node:
        working = self.working()
        inputs, cropped = self.inputs(working), cropped_map(imported=imported, working=working)
        rough = roughness(imported=cropped, lab=lab_grid(self.grid, working=working))
        prior = guided_prior(self.guide, imported=cropped, rough=rough, label="guided", **inputs)
        refined = self.evolve(working, {**inputs, "prior": prior})
        return keep_input(self.spare, imported=imported, refined=refined, rough=rough, rgba=RGBA)
