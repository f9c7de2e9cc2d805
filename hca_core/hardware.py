"""What this machine computes fastest with. torch is imported only where there may be a GPU."""

import shutil
from typing import Literal

Precision = Literal["float32", "bfloat16"]


def gpu_count() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


def resolve_device(device: str) -> str:
    return ("cuda" if gpu_count() else "cpu") if device == "auto" else device


def best_precision(device: str = "auto") -> Precision:
    """bfloat16 where the hardware has it. Emulated, it is several times slower than float32."""
    if resolve_device(device).startswith("cuda"):
        import torch

        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        from llvmlite.binding import get_host_cpu_features

        native = resolve_device(device) == "cpu" and get_host_cpu_features().get(
            "avx512bf16", False
        )
    return "bfloat16" if native else "float32"
