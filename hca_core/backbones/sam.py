"""SAM 2.1 (Ravi et al., 2024), from transformers: its image encoder, and its mask decoder.

They are loaded apart, so that a new prompt costs only the small decoder.
"""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from hca_core.basics.results import dequantise
from hca_core.network import NetworkSettings, WithInt8, load_network, normalised, quantise
from hca_core.resizing import resize
from hca_core.stacks import Tensors, in_stacks
from hca_core.stage import Arrays, stage
from hca_core.weights import WeightsSettings

if TYPE_CHECKING:
    import torch

WEIGHTS = (
    "hf://facebook/sam2.1-hiera-tiny@de431c4043854a71d8101e17995dfe596bf101a5/model.safetensors"
)
ARCHITECTURES = {
    "tiny": {"blocks_per_stage": [1, 2, 7, 2], "global_attention_blocks": [5, 7, 9]},
    "small": {"blocks_per_stage": [1, 2, 11, 2], "global_attention_blocks": [7, 10, 13]},
}
PROMPT_SIDE = 1024  # the prompt encoder takes positions on a square of this size


class SamSettings(NetworkSettings):
    """SAM's image encoder, which runs once for each photo."""

    weights: str = WEIGHTS
    precision: WithInt8 = "auto"  # type: ignore[assignment]
    architecture: Literal["tiny", "small"] = "tiny"
    """The size of SAM 2.1 that the weights belong to."""
    side: int = Field(default=448, ge=128, le=1024, multiple_of=32)
    """The photo is resized to a square with this side. Multiples of 224 are the most efficient."""


class Prompt(NamedTuple):
    """One object. Positions are (x, y), as shares of the photo's width and height."""

    box: np.ndarray | None
    """Its two corners."""
    points: np.ndarray
    is_inside: np.ndarray
    """For each point."""


def _model(architecture: str) -> Any:
    from transformers import Sam2Config, Sam2Model

    backbone = {"model_type": "sam2_hiera_det_model", **ARCHITECTURES[architecture]}
    return Sam2Model(Sam2Config(vision_config={"backbone_config": backbone}))


def _build_encoder(architecture: str) -> "torch.nn.Module":
    model = _model(architecture)
    del model.prompt_encoder, model.mask_decoder.transformer
    for block in model.vision_encoder.backbone.blocks:
        block.attn.forward = partial(_attend, block.attn)
    return model


def _build_decoder(name: str) -> "torch.nn.Module":
    model = _model("tiny")  # all sizes have the same decoder
    del model.vision_encoder
    return model


def _attend(attention: Any, hidden_states: "torch.Tensor") -> "torch.Tensor":
    """transformers' own also computes every attention weight a second time, and discards them."""
    from torch.nn.functional import max_pool2d, scaled_dot_product_attention

    queries, keys, values = attention.qkv(hidden_states).chunk(3, dim=-1)
    if attention.query_stride:
        queries = max_pool2d(queries.movedim(3, 1), attention.query_stride).movedim(1, 3)
    by_head = [
        each.flatten(1, 2).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
        for each in (queries, keys, values)
    ]
    mixed = scaled_dot_product_attention(*by_head)
    return attention.proj(mixed.transpose(1, 2).reshape(queries.shape))


@stage("embedding", cost_ms=500, network=True, batched=True)
def sam_embedding(settings: SamSettings, working: list[Arrays], device: str) -> list[Arrays]:
    """The ``fine``, ``middle`` and ``coarse`` features that the mask decoder reads."""
    model = load_network(_build_encoder, settings.architecture, settings, device)
    photos = [{"pixels": resize(each["pixels"], (settings.side,) * 2)} for each in working]
    return in_stacks(partial(_embed, model), photos, device)


def _embed(model: Any, pixels: "torch.Tensor") -> Tensors:
    """The neck's steps are spelt out, since its own call adds position codes that go unused."""
    from torch.nn.functional import interpolate

    encoder, decoder = model.vision_encoder, model.mask_decoder
    levels = encoder.backbone(normalised(pixels, model)).intermediate_hidden_states
    fine, middle, coarse, coarsest = (
        convolve(level.movedim(3, 1))
        for convolve, level in zip(encoder.neck.convs[::-1], levels, strict=True)
    )
    coarse = coarse + interpolate(coarsest, scale_factor=2)
    return {
        **quantise("fine", decoder.conv_s0(fine).movedim(1, 3)),
        **quantise("middle", decoder.conv_s1(middle).movedim(1, 3)),
        **quantise("coarse", coarse.movedim(1, 3) + model.no_memory_embedding),
    }


class MaskDecoder:
    """Answers prompts on one photo. It is small, and positions need float32's precision."""

    def __init__(self, settings: WeightsSettings, embedding: Arrays, device: str) -> None:
        import torch

        exact = NetworkSettings(weights=settings.weights, precision="float32")
        self.model = load_network(_build_decoder, "SAM 2.1", exact, device)
        self.device = self.model.no_memory_embedding.device
        *self.details, self.features = (
            torch.from_numpy(dequantise(embedding, name)).to(self.device).movedim(2, 0)[None]
            for name in ("fine", "middle", "coarse")
        )
        self.shape = embedding["fine"].shape[:2]
        """Of the masks."""
        centres = (np.indices(self.features.shape[2:])[::-1] + 0.5) / self.features.shape[2]
        places = self._tensor(np.moveaxis(centres, 0, 2))
        self.positions = self.model.shared_image_embedding(places).movedim(2, 0)[None]

    def __call__(self, prompt: Prompt) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds of three masks that the prompt may mean, and SAM's guess at each's IoU."""
        import torch

        points = self._tensor(prompt.points * PROMPT_SIDE - 0.5).view(1, 1, -1, 2)
        labels = self._tensor(prompt.is_inside).long().view(1, 1, -1)
        box = None if prompt.box is None else self._tensor(prompt.box * PROMPT_SIDE - 0.5)
        with torch.inference_mode():
            tokens, no_mask = self.model.prompt_encoder(
                points if len(prompt.points) else None,
                labels,
                None if box is None else box.view(1, 1, 4),
                None,
            )
            masks, qualities, *_ = self.model.mask_decoder(
                image_embeddings=self.features,
                image_positional_embeddings=self.positions,
                sparse_prompt_embeddings=tokens,
                dense_prompt_embeddings=no_mask[..., :1, :1],
                multimask_output=True,
                high_resolution_features=self.details,
            )
        return masks[0, 0].cpu().numpy(), qualities[0, 0].cpu().numpy()

    def _tensor(self, array: np.ndarray) -> "torch.Tensor":
        import torch

        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float32, device=self.device)
