"""Running timm's vision transformers no further than needed."""

from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from hca_core.network import NetworkSettings, as_input, load_network
from hca_core.resizing import resize, shape_with_area

if TYPE_CHECKING:
    import torch


class VitSettings(NetworkSettings):
    architecture: str = Field(pattern=r"^vit_\w+$")
    """The timm model that the weights belong to."""
    patches: int = Field(ge=64, le=4096)
    """The photo is resized to about this many patches."""


def _build(architecture: str) -> "torch.nn.Module":
    import timm

    return timm.create_model(architecture, num_classes=0, dynamic_img_size=True)


class Transformer:
    """One photo's pass through the network. Use it in ``torch.inference_mode``."""

    def __init__(self, settings: VitSettings, image: np.ndarray, device: str) -> None:
        self.network: Any = load_network(_build, settings.architecture, settings, device)
        self.grid = shape_with_area(image.shape, settings.patches)
        side = self.network.patch_embed.patch_size[0]
        pixels = as_input(resize(image, (self.grid[0] * side, self.grid[1] * side)), self.network)
        self.tokens = self.network._pos_embed(self.network.patch_embed(pixels))[0]

    def attend(self, block: Any) -> tuple["torch.Tensor", "torch.Tensor", "torch.Tensor"]:
        """A block's scaled queries, keys and values, each (heads, tokens, channels)."""
        projected = block.attn.qkv(block.norm1(self.tokens))
        queries, keys, values = projected.unflatten(1, (3, block.attn.num_heads, -1)).permute(
            1, 2, 0, 3
        )
        return queries * block.attn.scale, keys, values

    def advance(self, block: Any, queries: Any, keys: Any, values: Any) -> None:
        """Finish the block."""
        import torch

        if queries.is_cpu and queries.dtype == torch.bfloat16:
            mixed = (queries @ keys.mT).softmax(-1) @ values  # twice as fast as the fused kernel
        else:
            attention = torch.nn.functional.scaled_dot_product_attention
            mixed = attention(queries[None], keys[None], values[None], scale=1)[0]
        tokens = self.tokens + block.ls1(block.attn.proj(mixed.transpose(0, 1).flatten(1)))
        self.tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))

    def on_grid(self, per_token: "torch.Tensor") -> "torch.Tensor":
        """(tokens, ...) as (rows, columns, channels), without the class and register tokens."""
        return per_token[self.network.num_prefix_tokens :].reshape(*self.grid, -1)
