"""Linear layers and convolutions in integers, which a CPU multiplies faster than floats.

Each token or picture has its own range, so no image affects another. torchao's layers are not
used: AVX2 adds pairs of products in 16 bits, which their 8-bit weights overflow and 7 bits do not.
"""

import numpy as np
import torch

from hca_core.basics.compiling import kernel
from hca_core.basics.hardware import cpu_has

LARGEST_WEIGHT = 63


class Int8Linear(torch.nn.Module):
    """Stands in for ``linear``. It computes on the CPU, wherever its tokens are."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.steps, levels = _rounded(linear.weight)
        self.sums = (levels.sum(dim=1) * self.steps).numpy()
        self.offsets = 0 * self.sums if linear.bias is None else linear.bias.numpy(force=True)
        self.is_native = cpu_has("avx2")
        if self.is_native:
            levels = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.levels = levels

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        rows = tokens.flatten(0, -2).cpu().contiguous()
        lows, highs = rows.amin(dim=1).numpy(), rows.amax(dim=1).numpy()
        steps = np.maximum(highs - lows, 1e-6) / 255
        product = self._product(torch.from_numpy(_to_levels(rows.numpy(), lows, steps)))
        _rescale(product.numpy(), lows, steps, self.sums, self.offsets)
        return product.view(*tokens.shape[:-1], -1).to(tokens.device)

    def _product(self, levels: torch.Tensor) -> torch.Tensor:
        if not self.is_native:  # the user has asked for int8 on hardware without it
            return (levels.float() @ self.levels.T).mul_(self.steps)
        no_offset = torch.zeros(1, dtype=torch.long)
        operands = levels, 1.0, 0, self.levels, self.steps, no_offset, None
        return torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], "")


# Each kernel takes one pass over the tokens, where torch would take three or four.
@kernel(fastmath=True)
def _to_levels(rows: np.ndarray, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    levels = np.empty(rows.shape, dtype=np.uint8)
    for row in range(len(rows)):
        low, scale = lows[row], np.float32(1) / steps[row]
        for column in range(rows.shape[1]):
            levels[row, column] = np.int32((rows[row, column] - low) * scale + np.float32(0.5))
    return levels


@kernel(fastmath=True)
def _rescale(
    product: np.ndarray, lows: np.ndarray, steps: np.ndarray, sums: np.ndarray, offsets: np.ndarray
) -> None:
    for row in range(len(product)):
        low, step, values = lows[row], steps[row], product[row]
        for column in range(len(values)):
            values[column] = values[column] * step + low * sums[column] + offsets[column]


class Int8Convolution(torch.nn.Module):
    """Stands in for one whose input has passed a ReLU, and so is never negative."""

    def __init__(self, convolution: torch.nn.Conv2d) -> None:
        super().__init__()
        self.steps, levels = _rounded(convolution.weight)
        self.offsets = None if convolution.bias is None else convolution.bias.detach().cpu()
        self.layout = [
            *map(list, (convolution.stride, convolution.padding, convolution.dilation)),
            1,
        ]
        self.levels = torch.ops.onednn.qconv_prepack(
            levels.to(torch.int8), self.steps, 1.0, 0, *self.layout, None
        )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        results = [self._of_one(each.cpu()) for each in pictures]
        return (results[0] if len(results) == 1 else torch.cat(results)).to(pictures.device)

    def _of_one(self, picture: torch.Tensor) -> torch.Tensor:
        rows, step = picture.movedim(0, 2).flatten(1).numpy(), max(float(picture.max()), 1e-6) / 255
        lows, steps = (np.full(len(rows), each, dtype=np.float32) for each in (0, step))
        levels = torch.from_numpy(_to_levels(rows, lows, steps)).view(1, *picture.shape[1:], -1)
        weights = self.levels, self.steps, torch.zeros(1, dtype=torch.long), self.offsets
        return torch.ops.onednn.qconv_pointwise(
            levels.movedim(3, 1),
            step,
            0,
            *weights,
            *self.layout,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )


def _rounded(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A step for each output channel, and the weights as whole numbers of those steps."""
    rows = weight.detach().cpu().flatten(1)
    steps = rows.abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
    return steps, (rows / steps[:, None]).round().view(weight.shape)


def use_int8(network: torch.nn.Module) -> None:
    for module in list(network.modules()):
        is_positive = False
        for name, child in module.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(module, name, Int8Linear(child))
            elif isinstance(child, torch.nn.Conv2d) and is_positive and cpu_has("avx2"):
                setattr(module, name, Int8Convolution(child))
            is_positive = isinstance(module, torch.nn.Sequential) and (
                isinstance(child, torch.nn.ReLU)
                or (is_positive and isinstance(child, torch.nn.MaxPool2d))
            )
