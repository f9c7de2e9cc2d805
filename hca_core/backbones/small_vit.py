"""The two default transformers, laid out as timm's are.

Importing timm takes longer than all the rest of a run on one photo. Tests compare the two.
"""

from collections import OrderedDict
from functools import lru_cache

import torch
from torch import nn

CHANNELS, HEADS, BLOCKS = 384, 6, 12


class LayerScale(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(CHANNELS))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens * self.gamma


class Attention(nn.Module):
    num_heads, scale = HEADS, (CHANNELS // HEADS) ** -0.5

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(CHANNELS, 3 * CHANNELS), nn.Linear(CHANNELS, CHANNELS)
        self.q_norm = self.k_norm = nn.Identity()


class Block(nn.Module):
    def __init__(self, scaling: type[nn.Module]) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(CHANNELS, eps=1e-6) for _ in range(2))
        self.attn, self.ls1, self.ls2 = Attention(), scaling(), scaling()
        widen, narrow = nn.Linear(CHANNELS, 4 * CHANNELS), nn.Linear(4 * CHANNELS, CHANNELS)
        self.mlp = nn.Sequential(OrderedDict(fc1=widen, act=nn.GELU(), fc2=narrow))


class PatchEmbedding(nn.Module):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.patch_size, self.proj = (side, side), nn.Conv2d(3, CHANNELS, side, stride=side)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.proj(pixels).permute(0, 2, 3, 1)


class SmallVit(nn.Module):
    """Only the parts: ``vit.Transformer`` runs them. DINOv2's is the one with ``registers``."""

    def __init__(self, patch_side: int, grid_side: int, registers: int) -> None:
        super().__init__()
        self.grid_side, self.num_prefix_tokens = grid_side, 1 + registers
        self.cls_token = nn.Parameter(torch.empty(1, 1, CHANNELS))
        self.reg_token = nn.Parameter(torch.empty(1, registers, CHANNELS)) if registers else None
        self.pos_embed = nn.Parameter(torch.empty(1, grid_side**2 + (not registers), CHANNELS))
        self.patch_embed, self.norm_pre = PatchEmbedding(patch_side), nn.Identity()
        scaling = LayerScale if registers else nn.Identity
        self.blocks = nn.ModuleList(Block(scaling) for _ in range(BLOCKS))
        self.norm = nn.LayerNorm(CHANNELS, eps=1e-6)
        self._positions = lru_cache(maxsize=32)(self._resampled_positions)

    def _pos_embed(self, patches: torch.Tensor) -> torch.Tensor:
        if self.reg_token is None:
            prefix = self.cls_token + self.pos_embed[:, :1]
        else:
            prefix = torch.cat([self.cls_token, self.reg_token], dim=1)
        placed = (patches + self._positions(patches.shape[1:3])).flatten(1, 2)
        return torch.cat([prefix.expand(len(patches), -1, -1), placed], dim=1)

    def _resampled_positions(self, grid: tuple[int, int]) -> torch.Tensor:
        learnt = self.pos_embed[:, -(self.grid_side**2) :].mT.unflatten(2, (self.grid_side, -1))
        resampled = nn.functional.interpolate(learnt.float(), grid, mode="bicubic", antialias=True)
        return resampled.permute(0, 2, 3, 1).to(learnt.dtype)
