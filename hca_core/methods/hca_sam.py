"""``hca-sam``: hca-self finds the subject, and SAM 2.1 draws it. The best for cut-outs."""

from importlib.util import find_spec

from pydantic import Field

from hca_core.backbones.sam import SamSettings, sam_embedding
from hca_core.basics.phrases import needs_extra
from hca_core.methods.hca_self import HcaSelf
from hca_core.outlines.outline import OutlineSettings, outline, outlined
from hca_core.postprocess.guided_filter import FinishSettings, finish
from hca_core.settings import Settings, SettingsError
from hca_core.stage import IMAGE, PROMPTS, RGBA, Node, Source


class DrawingSettings(Settings):
    """How SAM's masks become a map."""

    own_share: float = Field(default=0.15, ge=0, le=10)
    """How much our own map counts beside SAM's, in a photo that has no prompt."""


class HcaSam(HcaSelf):
    calibration = "hca-sam"
    qualities = {
        "fast": HcaSelf.qualities["fast"] | {"sam.side": 352},
        "balanced": {},
        "best": HcaSelf.qualities["best"] | {"sam.side": 672},
    }

    sam: SamSettings = SamSettings()
    outline: DrawingSettings = DrawingSettings()
    edges: FinishSettings = FinishSettings(pixels=100_000, radius=3, steepness=24, midpoint=0.45)

    def graph(self) -> Node:
        return self._finished(self._outlines(super().graph()))

    def refine(self, imported: Source | Node) -> Node:
        return self._finished(self._outlines(super().refine(imported)))

    def assessed(self) -> dict[str, Node]:
        return {**super().assessed(), "outlines": self._outlines(super().graph())}

    def _outlines(self, saliency: Node) -> Node:
        if not find_spec("transformers"):
            raise SettingsError(needs_extra("hca-sam", "sam"))
        working = self.working()
        return outline(
            OutlineSettings(weights=self.sam.weights, own_share=self.outline.own_share),
            embedding=sam_embedding(self.sam, working=working),
            saliency=saliency,
            working=working,
            prompts=PROMPTS,
        )

    def _finished(self, outlines: Node) -> Node:
        edges, coarse = finish.named("edges"), outlined(outlines=outlines)
        return edges(self.edges, coarse=coarse, working=self.working(), image=IMAGE, rgba=RGBA)
