"""Patch tokens of a self-supervised transformer (DINOv2; Oquab et al., 2023)."""

from typing import Annotated

from pydantic import Field

from hca_core.network import quantise
from hca_core.stage import Arrays, stage
from hca_core.vit import Transformer, VitSettings
from hca_core.weights import WeightsError


class TokenSettings(VitSettings):
    weights: str = "hf://timm/vit_small_patch14_reg4_dinov2.lvd142m/model.safetensors"
    architecture: str = Field(default="vit_small_patch14_reg4_dinov2", pattern=r"^vit_\w+$")
    """The timm model that the weights belong to."""
    patches: int = Field(default=480, ge=64, le=4096)
    """The photo is resized to about this many patches."""
    blocks: tuple[Annotated[int, Field(ge=1, le=40)], ...] = Field(default=(8, 10), min_length=1)
    """The blocks whose output is kept. The network stops after the last of them."""


@stage("features", cost_ms=200, network=True)
def token_features(settings: TokenSettings, working: Arrays, device: str) -> Arrays:
    """On the patch grid: ``tokens``, with the blocks' channels side by side."""
    import torch

    kept = []
    with torch.inference_mode():
        transformer = Transformer(settings, working["pixels"], device)
        network = transformer.network
        if max(settings.blocks) > len(network.blocks):
            raise WeightsError(f"{settings.architecture} has only {len(network.blocks)} blocks")
        for done, block in enumerate(network.blocks[: max(settings.blocks)], start=1):
            transformer.advance(block, *transformer.attend(block))
            if done in settings.blocks:
                kept.append(transformer.on_grid(network.norm(transformer.tokens)))
        return quantise("tokens", torch.cat(kept, dim=-1))
