"""Patch tokens of a self-supervised transformer (DINOv2; Oquab et al., 2023)."""

from functools import partial
from typing import Annotated

from pydantic import Field

from hca_core.backbones.vit import Architecture, Patches, Transformer, VitSettings, transform
from hca_core.network import quantise
from hca_core.stacks import Tensors
from hca_core.stage import Arrays, stage
from hca_core.weights import WeightsError


class TokenSettings(VitSettings):
    """The network that describes each patch, a small square of the photo."""

    weights: str = (
        "hf://timm/vit_small_patch14_reg4_dinov2.lvd142m"
        "@c04b5193082a8d5b0c4856c7937384a48136c5de/model.safetensors"
    )
    architecture: Architecture = "vit_small_patch14_reg4_dinov2"
    patches: Patches = 450
    blocks: tuple[Annotated[int, Field(ge=1, le=40)], ...] = Field(default=(8, 10), min_length=1)
    """The network's layers whose output is kept. It stops after the last of them."""


@stage("features", cost_ms=200, network=True, batched=True)
def token_features(settings: TokenSettings, working: list[Arrays], device: str) -> list[Arrays]:
    """On the patch grid: ``tokens``, with the blocks' channels side by side."""
    return transform(partial(_tokens, settings), settings, working, device)


def _tokens(settings: TokenSettings, transformer: Transformer) -> Tensors:
    import torch

    network, kept = transformer.network, []
    if max(settings.blocks) > len(network.blocks):
        raise WeightsError(f"{settings.architecture} has only {len(network.blocks)} blocks")
    for done, block in enumerate(network.blocks[: max(settings.blocks)], start=1):
        transformer.advance(block, *transformer.attend(block))
        if done in settings.blocks:
            kept.append(transformer.on_grid(network.norm(transformer.tokens)))
    return quantise("tokens", torch.cat(kept, dim=-1))
