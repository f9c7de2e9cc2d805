"""Linear layers in integers, for CPUs that have no bfloat16.

Each token has its own range, so no image affects another. torchao's layers are not used: AVX2 adds
pairs of products in 16 bits, which their 8-bit weights overflow. Weights of 7 bits cannot.
"""

import torch

from hca_core.basics.hardware import cpu_has

LARGEST_WEIGHT = 63


class Int8Linear(torch.nn.Module):
    """Stands in for ``linear``, on the device that it is on."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.steps = weight.abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
        levels = (weight / self.steps[:, None]).round()
        self.sums = levels.sum(dim=1) * self.steps
        self.bias = 0 if linear.bias is None else linear.bias.detach()
        self.is_native = weight.is_cpu and cpu_has("avx2")
        if self.is_native:
            levels = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.levels = levels

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        low = tokens.amin(dim=-1, keepdim=True)
        step = (tokens.amax(dim=-1, keepdim=True) - low).clamp_(min=1e-6) / 255
        levels = (tokens - low).div_(step).add_(0.5).to(torch.uint8)
        return self._product(levels).mul_(step).addcmul_(low, self.sums).add_(self.bias)

    def _product(self, levels: torch.Tensor) -> torch.Tensor:
        if not self.is_native:  # the user has asked for int8 on hardware without it
            return (levels.float() @ self.levels.T).mul_(self.steps)
        no_offset = torch.zeros(1, dtype=torch.long)
        operands = levels, 1.0, 0, self.levels, self.steps, no_offset, None
        return torch.ops.onednn.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], "")


def use_int8(network: torch.nn.Module) -> None:
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, torch.nn.Linear):
                setattr(module, name, Int8Linear(child))
