"""A user's own network, run as any method is."""

from functools import cached_property

from hca_core.method import Method
from hca_core.models.checkpoints import STATE_DICTS, WHOLE_MODELS, newest
from hca_core.models.running import ModelSettings, hashes_of_data, model_maps
from hca_core.models.snapshots import initial_weights
from hca_core.postprocess.confidence import confidence
from hca_core.postprocess.exports import binary_mask
from hca_core.stage import IMAGE, RGBA, Node


class UserModel(Method):
    model: ModelSettings = ModelSettings()

    def graph(self) -> Node:
        return self._maps

    def confidence(self) -> Node:
        """How decided the map is: its soft IoU with its own binary mask."""
        return confidence(maps=[self._maps, binary_mask(saliency=self._maps)])

    @cached_property
    def _maps(self) -> Node:
        """Once, since a newer checkpoint may appear at any moment."""
        model = self.model
        if model.builder and not model.weights:
            weights = initial_weights(model.builder)
        else:
            weights = newest(model.weights, STATE_DICTS if model.builder else WHOLE_MODELS)
        settled = model.model_copy(update={"weights": weights, "data": hashes_of_data(weights)})
        return model_maps(settled, image=IMAGE, rgba=RGBA)
