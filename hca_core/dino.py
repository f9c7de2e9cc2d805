"""Features of a self-supervised vision transformer (DINO; Caron et al., ICCV 2021)."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from hca_core.network import NetworkSettings, as_input, dequantise, load_network, quantise
from hca_core.resizing import resize, shape_with_area
from hca_core.stage import Arrays, stage

if TYPE_CHECKING:
    import torch


class DinoSettings(NetworkSettings):
    weights: str = "hf://timm/vit_small_patch16_224.dino/model.safetensors"
    architecture: Literal[
        "vit_small_patch16_224",
        "vit_small_patch8_224",
        "vit_base_patch16_224",
        "vit_base_patch8_224",
    ] = "vit_small_patch16_224"
    """The timm model that the weights belong to."""
    patches: int = Field(default=400, ge=64, le=4096)
    """The photo is resized to about this many patches."""
    attention_blocks: int = Field(default=6, ge=1, le=12)
    """The class token's attention is kept for this many last blocks."""


def _build(architecture: str) -> "torch.nn.Module":
    import timm

    return timm.create_model(architecture, num_classes=0, dynamic_img_size=True)


@stage("features", cost_ms=200, network=True)
def dino_features(settings: DinoSettings, working: Arrays, device: str) -> Arrays:
    """On the patch grid: the last block's ``keys``, and each head's log ``attention``."""
    import torch

    network = load_network(_build, settings.architecture, settings, device)
    rows, columns = shape_with_area(working["pixels"].shape, settings.patches)
    side = network.patch_embed.patch_size[0]
    image = resize(working["pixels"], (rows * side, columns * side))
    attention = []
    with torch.inference_mode():
        tokens = network._pos_embed(network.patch_embed(as_input(image, network)))
        for done, block in enumerate(network.blocks, start=1):
            remaining = len(network.blocks) - done
            projected = block.attn.qkv(block.norm1(tokens))
            queries, keys, values = projected.unflatten(2, (3, block.attn.num_heads, -1)).permute(
                2, 0, 3, 1, 4
            )
            if remaining < settings.attention_blocks:
                logits = queries[0, :, :1].float() @ keys[0].float().mT * block.attn.scale
                attention.append(logits[:, 0].log_softmax(-1)[:, 1:])
            if remaining:  # nothing reads the last block's output
                mixed = (queries * block.attn.scale @ keys.mT).softmax(-1) @ values
                tokens = tokens + block.attn.proj(mixed.transpose(1, 2).flatten(2))
                tokens = tokens + block.mlp(block.norm2(tokens))
        return {
            **quantise("keys", keys[0, :, 1:].transpose(0, 1).reshape(rows, columns, -1)),
            **quantise("attention", torch.cat(attention).T.reshape(rows, columns, -1)),
        }


def unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...c,...c->...", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[..., None]


@stage("layers", stored=False, cost_ms=1)
def dino_layers(features: Arrays) -> Arrays:
    """What SCA compares: keys without their mean, at unit length."""
    keys = dequantise(features, "keys")
    return {"keys": unit_length(keys - keys.mean(axis=(0, 1)))}
