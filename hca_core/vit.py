"""Running timm's vision transformers no further than needed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from hca_core.network import NetworkSettings, load_network, normalised
from hca_core.resizing import resize, shape_with_area
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import Arrays

if TYPE_CHECKING:
    import torch

Architecture = Annotated[str, Field(pattern=r"^vit_\w+$")]
Patches = Annotated[int, Field(ge=64, le=4096)]


class VitSettings(NetworkSettings):
    precision: Literal["auto", "float32", "bfloat16", "int8"] = "auto"  # type: ignore[assignment]
    architecture: Architecture
    """The timm model that the weights belong to."""
    patches: Patches
    """The photo is resized to about this many patches."""


def _build(architecture: str) -> "torch.nn.Module":
    import timm

    return timm.create_model(architecture, num_classes=0, dynamic_img_size=True)


class Transformer:
    """A stack of photos on its way through the network."""

    def __init__(self, network: Any, pixels: "torch.Tensor") -> None:
        self.network = network
        patches = network.patch_embed(normalised(pixels, network))
        self.grid, self.tokens = patches.shape[1:3], network._pos_embed(patches)

    def attend(self, block: Any) -> tuple["torch.Tensor", "torch.Tensor", "torch.Tensor"]:
        """A block's scaled queries, keys and values, each (images, heads, tokens, channels)."""
        projected = block.attn.qkv(block.norm1(self.tokens))
        by_head = projected.unflatten(2, (3, block.attn.num_heads, -1))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        return queries * block.attn.scale, keys, values

    def advance(self, block: Any, queries: Any, keys: Any, values: Any) -> None:
        """Finish the block."""
        import torch

        if queries.is_cpu and queries.dtype == torch.bfloat16:
            mixed = (queries @ keys.mT).softmax(-1) @ values  # twice as fast as the fused kernel
        else:
            mixed = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, scale=1)
        tokens = self.tokens + block.ls1(block.attn.proj(mixed.transpose(1, 2).flatten(2)))
        self.tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))

    def on_grid(self, tokens: "torch.Tensor") -> "torch.Tensor":
        """(images, tokens, ...) as (images, rows, columns, channels), with only the patches."""
        return tokens[:, self.network.num_prefix_tokens :].flatten(2).unflatten(1, self.grid)


def transform(
    read: Callable[[Transformer], Tensors],
    settings: VitSettings,
    working: list[Arrays],
    device: str,
) -> list[Arrays]:
    """What ``read`` takes from the network, for each working copy."""
    network = load_network(_build, settings.architecture, settings, device)
    side, photos = network.patch_embed.patch_size[0], []
    for each in working:
        rows, columns = shape_with_area(each["pixels"].shape, settings.patches)
        photos.append({"pixels": resize(each["pixels"], (rows * side, columns * side))})
    return in_stacks(lambda pixels: read(Transformer(network, pixels)), photos, device)
