"""Keys and attention of a self-supervised transformer (DINO; Caron et al., ICCV 2021)."""

from functools import partial

from pydantic import Field

from hca_core.backbones.vit import Architecture, Patches, Transformer, VitSettings, transform
from hca_core.network import quantise
from hca_core.stacks import Tensors
from hca_core.stage import Arrays, stage


class DinoSettings(VitSettings):
    """The network that describes each patch, a small square of the photo."""

    weights: str = (
        "hf://timm/vit_small_patch16_224.dino"
        "@10e440b8a34dfd657a90f2fcaa988c6b6a2f0da4/model.safetensors"
    )
    architecture: Architecture = "vit_small_patch16_224"
    patches: Patches = 400
    attention_blocks: int = Field(default=6, ge=1, le=12)
    """Keep where the network attends in this many of its last layers."""


@stage("features", cost_ms=200, network=True, batched=True)
def dino_features(settings: DinoSettings, working: list[Arrays], device: str) -> list[Arrays]:
    """On the patch grid: the last block's ``keys``, and each head's log ``attention``."""
    return transform(partial(_keys_and_attention, settings), settings, working, device)


def _keys_and_attention(settings: DinoSettings, transformer: Transformer) -> Tensors:
    import torch

    blocks, attention = transformer.network.blocks, []
    for done, block in enumerate(blocks, start=1):
        queries, keys, values = transformer.attend(block)
        if len(blocks) - done < settings.attention_blocks:
            attention.append((queries[:, :, :1].float() @ keys.float().mT)[:, :, 0].log_softmax(-1))
        if done < len(blocks):  # nothing reads the last block's output
            transformer.advance(block, queries, keys, values)
    return {
        **quantise("keys", transformer.on_grid(keys.transpose(1, 2))),
        **quantise("attention", transformer.on_grid(torch.cat(attention, dim=1).mT)),
    }
