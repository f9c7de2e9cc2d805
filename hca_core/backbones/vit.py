"""Running timm's vision transformers no further than needed."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_validator

from hca_core.network import NetworkSettings, load_network, normalised
from hca_core.resizing import resize, shape_with_area
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import Arrays
from hca_core.weights import WeightsError

if TYPE_CHECKING:
    import torch

FEWEST_PATCHES = 64

Architecture = Annotated[str, Field(pattern=r"^vit_\w+(\.\w+)?$")]
Patches = Annotated[int, Field(ge=FEWEST_PATCHES, le=4096)]
Precision = Literal["auto", "float32", "bfloat16", "int8", "int8-bfloat16"]
"""The last has its linear layers in int8, and its attention in bfloat16."""

TIMM_WEIGHTS = re.compile(r"hf://timm/(vit_\w+)\.(\w+)")
SELF_SUPERVISED = "dino", "lvd142m"  # the tags that a name without one stands for
MOST_DRIFT = 1e-3
# A patch's side, the side of the grid that it was trained on, and how many registers it has.
SMALL_VITS = {"vit_small_patch16_224": (16, 14, 0), "vit_small_patch14_reg4_dinov2": (14, 37, 4)}


class VitSettings(NetworkSettings):
    precision: Precision = "auto"  # type: ignore[assignment]
    architecture: Architecture
    """The name in timm of the model that the weights belong to. A tag, as in `NAME.openai`, says
    how its input is normalised."""
    patches: Patches
    """The photo is resized to about this many patches. More find smaller subjects, and take
    longer."""

    def is_usual_network(self) -> bool:
        """Whether its architecture and layers are the defaults. Its weights may be a local copy."""
        return self.model_dump(exclude_defaults=True).keys() <= {"patches", "precision", "weights"}

    @model_validator(mode="before")
    @classmethod
    def _take_the_tag_of_timms_weights(cls, values: Any) -> Any:
        found = isinstance(values, dict) and TIMM_WEIGHTS.match(str(values.get("weights")))
        if not found or found[1] != str(values.get("architecture")).partition(".")[0]:
            return values
        tag = "" if found[2] in SELF_SUPERVISED else f".{found[2]}"
        return {**values, "architecture": found[1] + tag}


def _build(architecture: str) -> "torch.nn.Module":
    if architecture in SMALL_VITS:
        from hca_core.backbones.small_vit import SmallVit

        return SmallVit(*SMALL_VITS[architecture])
    import timm

    known = timm.list_pretrained(f"{architecture}.*")
    name = next((each for each in known if each.endswith(SELF_SUPERVISED)), architecture)
    return timm.create_model(name, num_classes=0, dynamic_img_size=True)


def _check_parity(network: Any) -> None:
    """``Transformer`` opens up timm's blocks, so prove that it gives what timm's own call does."""
    import torch

    name = network.pretrained_cfg["architecture"]
    try:
        side = network.patch_embed.patch_size[0]
        pixels = (torch.arange(18 * side**2) * 37 % 256).reshape(1, 2 * side, 3 * side, 3)
        with torch.inference_mode():
            transformer = Transformer(network, pixels)
            for block in network.blocks:
                transformer.advance(block, *transformer.attend(block))
            ours = network.norm(transformer.tokens)
            theirs = network.forward_features(normalised(pixels, network))
        drift = float((ours - theirs).norm() / theirs.norm())
    except (AttributeError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise WeightsError(f"{name} is not a plain vision transformer ({error})") from error
    if not drift < MOST_DRIFT:
        raise WeightsError(f"{name} is not supported: our features would be {drift:.1%} off timm's")


class Transformer:
    """A stack of photos on its way through the network."""

    def __init__(self, network: Any, pixels: "torch.Tensor", precision: str = "float32") -> None:
        self.network, self.precision = network, precision
        patches = network.patch_embed(normalised(pixels, network))
        self.grid, self.tokens = patches.shape[1:3], network.norm_pre(network._pos_embed(patches))

    def attend(self, block: Any) -> tuple["torch.Tensor", "torch.Tensor", "torch.Tensor"]:
        """A block's scaled queries, keys and values, each (images, heads, tokens, channels)."""
        projected = block.attn.qkv(block.norm1(self.tokens))
        by_head = projected.unflatten(2, (3, block.attn.num_heads, -1))
        queries, keys, values = by_head.permute(2, 0, 3, 1, 4)
        return block.attn.q_norm(queries) * block.attn.scale, block.attn.k_norm(keys), values

    def advance(self, block: Any, queries: Any, keys: Any, values: Any) -> None:
        """Finish the block."""
        mixed = self._mix(queries, keys, values)
        tokens = self.tokens + block.ls1(block.attn.proj(mixed.transpose(1, 2).flatten(2)))
        self.tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))

    def _mix(self, queries: Any, keys: Any, values: Any) -> "torch.Tensor":
        import torch

        if not (queries.is_cpu and self.precision.endswith("bfloat16")):
            return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, scale=1)
        # One head's weights fit in the cache, so this is far faster than the fused kernel.
        heads = zip(*(each.bfloat16().unbind(1) for each in (queries, keys, values)), strict=True)
        by_head = [(q @ k.mT).softmax(-1) @ v for q, k, v in heads]
        return torch.stack(by_head, 2).to(queries.dtype).transpose(1, 2)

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
    settings = settings.on_device(device)
    check = None if settings.architecture in SMALL_VITS else _check_parity
    network = load_network(_build, settings.architecture, settings, device, check)
    side, photos = network.patch_embed.patch_size[0], []
    for each in working:
        rows, columns = shape_with_area(each["pixels"].shape, settings.patches)
        photos.append({"pixels": resize(each["pixels"], (rows * side, columns * side))})
    start = partial(Transformer, network, precision=settings.precision)
    return in_stacks(lambda pixels: read(start(pixels)), photos, device)
