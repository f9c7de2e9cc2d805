"""The automata on a ResNet: a backbone and a method from outside hca-saliency."""

from typing import Any

from hca_core.automata import Automata
from hca_core.network import NetworkSettings, as_input, load_network
from hca_core.resizing import resize
from hca_core.sca import ScaSettings
from hca_core.stage import Arrays, Node, stage


class ResnetSettings(NetworkSettings):
    weights: str = "hf://timm/resnet18.a1_in1k/model.safetensors"
    side: int = 320
    """The photo is resized to this square."""


def build(name: str) -> Any:
    import timm  # here, so that a run with nothing to do never imports it

    return timm.create_model(name)


@stage("features", cost_ms=100, network=True)
def resnet_features(settings: ResnetSettings, working: Arrays, device: str) -> Arrays:
    import torch

    network = load_network(build, "resnet18", settings, device)
    image = as_input(resize(working["pixels"], (settings.side, settings.side)), network)
    with torch.inference_mode():
        return {"last": network.forward_features(image)[0].permute(1, 2, 0).half().cpu().numpy()}


class HcaResnet(Automata):
    layer_names = ("last",)

    features: ResnetSettings = ResnetSettings()
    sca: ScaSettings = ScaSettings(steps=20, dynamics="released", weights={"lab": 1, "last": 1})

    def inputs(self, working: Node) -> dict[str, Node]:
        return {"layers": resnet_features(self.features, working=working)}
