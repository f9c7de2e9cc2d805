"""What this machine computes fastest with. torch is imported only where there may be a GPU."""

import shutil
from functools import cache


@cache
def gpu_count() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


def resolve_device(device: str) -> str:
    return ("cuda" if gpu_count() else "cpu") if device == "auto" else device


@cache
def cpu_has(feature: str) -> bool:
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get(feature))


def best_precision(device: str = "auto") -> str:
    """Only what the hardware has: emulated, bfloat16 is several times slower than float32."""
    kind = resolve_device(device).partition(":")[0]
    if kind == "cuda":
        import torch

        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    if kind == "cpu" and cpu_has("avx512bf16"):
        return "bfloat16"
    return "int8" if kind == "cpu" and cpu_has("avx2") else "float32"
