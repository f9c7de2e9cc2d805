"""Keys and attention of a self-supervised transformer (DINO; Caron et al., ICCV 2021)."""

from pydantic import Field

from hca_core.network import quantise
from hca_core.stage import Arrays, stage
from hca_core.vit import Transformer, VitSettings


class DinoSettings(VitSettings):
    weights: str = "hf://timm/vit_small_patch16_224.dino/model.safetensors"
    architecture: str = Field(default="vit_small_patch16_224", pattern=r"^vit_\w+$")
    """The timm model that the weights belong to."""
    patches: int = Field(default=400, ge=64, le=4096)
    """The photo is resized to about this many patches."""
    attention_blocks: int = Field(default=6, ge=1, le=12)
    """The class token's attention is kept for this many last blocks."""


@stage("features", cost_ms=200, network=True)
def dino_features(settings: DinoSettings, working: Arrays, device: str) -> Arrays:
    """On the patch grid: the last block's ``keys``, and each head's log ``attention``."""
    import torch

    attention = []
    with torch.inference_mode():
        transformer = Transformer(settings, working["pixels"], device)
        blocks = transformer.network.blocks
        for done, block in enumerate(blocks, start=1):
            queries, keys, values = transformer.attend(block)
            if len(blocks) - done < settings.attention_blocks:
                attention.append((queries[:, :1].float() @ keys.float().mT)[:, 0].log_softmax(-1))
            if done < len(blocks):  # nothing reads the last block's output
                transformer.advance(block, queries, keys, values)
        return {
            **quantise("keys", transformer.on_grid(keys.transpose(0, 1))),
            **quantise("attention", transformer.on_grid(torch.cat(attention).T)),
        }
