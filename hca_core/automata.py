"""The graph that the HCA methods share: SCA at several scales, CCA, and the finish."""

from typing import ClassVar, Self

from pydantic import model_validator

from hca_core.cca import CcaSettings, cca
from hca_core.colour import GridSettings, lab_grid
from hca_core.confidence import confidence
from hca_core.finish import FinishSettings, finish
from hca_core.imported import cropped_map
from hca_core.method import Method
from hca_core.refinement import GuideSettings, SpareSettings, guided_prior, spare
from hca_core.sca import ScaSettings, sca
from hca_core.settings import suggest
from hca_core.stage import IMAGE, RGBA, Node, Source, walk
from hca_core.superpixels import SuperpixelSettings, superpixels
from hca_core.working_copy import ImageSettings, working_copy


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

    def refine(self, imported: Source) -> Node:
        """The same automata, started from another method's map."""
        working = self.working()
        prior = cropped_map(imported=imported, working=working)
        return self.evolve(working, {**self.inputs(working), "prior": prior})

    def confidence(self) -> Node | None:
        first_look = Automata.graph(self)  # a subclass's later looks cover other windows
        nodes = [node for node in walk(first_look) if node.stage.name in ("prior", "sca")]
        return confidence(maps=nodes) if len(nodes) > 1 else None

    def working(self) -> Node:
        return working_copy(self.image, image=IMAGE)

    def evolve(self, working: Node, inputs: dict[str, Node]) -> Node:
        lab = lab_grid(self.grid, working=working)
        maps = []
        for scale in sorted(set(self.superpixels.scales)):
            labels = superpixels(self.superpixels.at(scale), lab=lab, label=str(scale))
            maps.append(sca(self.sca, labels=labels, lab=lab, label=str(scale), **inputs))
        coarse = cca(self.cca, layers=maps) if len(maps) > 1 else maps[0]
        return finish(self.finish, coarse=coarse, working=working, image=IMAGE, rgba=RGBA)


class GuidedAutomata(Automata):
    """Automata whose own prior is good enough to help in refining."""

    guide: GuideSettings = GuideSettings()
    spare: SpareSettings = SpareSettings()

    def refine(self, imported: Source) -> Node:
        working = self.working()
        inputs, cropped = self.inputs(working), cropped_map(imported=imported, working=working)
        prior = guided_prior(self.guide, imported=cropped, label="guided", **inputs)
        refined = self.evolve(working, {**inputs, "prior": prior})
        return spare(self.spare, imported=imported, refined=refined, rgba=RGBA)
