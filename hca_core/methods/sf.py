"""``sf``: Saliency Filters, which use colour alone (Perazzi et al., CVPR 2012)."""

from pydantic import field_validator

from hca_core.classical.saliency_filters import SaliencyFilterSettings, saliency_filters
from hca_core.image.colour import GridSettings, lab_grid
from hca_core.image.superpixels import SuperpixelSettings, superpixels
from hca_core.image.working_copy import ImageSettings, working_copy
from hca_core.method import Method
from hca_core.postprocess.guided_filter import FinishSettings, finish
from hca_core.stage import IMAGE, RGBA, Node


class Sf(Method):
    image: ImageSettings = ImageSettings()
    grid: GridSettings = GridSettings()
    superpixels: SuperpixelSettings = SuperpixelSettings(scales=(300,))
    sf: SaliencyFilterSettings = SaliencyFilterSettings()
    finish: FinishSettings = FinishSettings(radius=0, steepness=0)

    @field_validator("superpixels")
    @classmethod
    def _one_scale(cls, settings: SuperpixelSettings) -> SuperpixelSettings:
        if len(settings.scales) > 1:
            raise ValueError("this method works at one of the scales, not several")
        return settings

    def coarse(self, lab: Node) -> Node:
        labels = superpixels(self.superpixels, lab=lab, label=str(self.superpixels.scales[0]))
        return saliency_filters(self.sf, labels=labels, lab=lab)

    def graph(self) -> Node:
        working = working_copy(self.image, image=IMAGE)
        coarse = self.coarse(lab_grid(self.grid, working=working))
        return finish(self.finish, coarse=coarse, working=working, image=IMAGE, rgba=RGBA)
