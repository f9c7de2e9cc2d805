"""What this machine computes fastest with. torch is imported only where there may be a GPU."""

import logging
import shutil
import warnings
from functools import cache


@cache
def gpu_count() -> int:
    """How many the driver lists, whether or not torch can use them."""
    if not shutil.which("nvidia-smi"):
        return 0
    import torch

    return torch.cuda.device_count()


@cache
def gpu_fault(number: int) -> str | None:
    """Why torch cannot use a GPU, as with an old driver or chip. Only running a kernel shows it."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            (torch.ones(1, device=f"cuda:{number}") + 1).item()
    except Exception as error:  # of many kinds, by how torch was built
        return str(error).strip().partition("\n")[0]
    return None


def resolve_device(device: str) -> str:
    return _best_device() if device == "auto" else device


@cache
def _best_device() -> str:
    for number in range(gpu_count()):
        if not gpu_fault(number):
            return f"cuda:{number}"
    if gpu_count():
        logging.getLogger(__name__).warning(
            "Using the CPU, because torch cannot use this machine's GPU: %s", gpu_fault(0)
        )
    return "cpu"


@cache
def cpu_has(feature: str) -> bool:
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get(feature))


def fit_precisions(device: str = "auto") -> list[str]:
    """Those that the hardware has, fastest first. Emulated, they are slower than float32."""
    kind = resolve_device(device).partition(":")[0]
    if kind == "cuda":
        import torch

        has = {"bfloat16": torch.cuda.is_bf16_supported(including_emulation=False)}
    elif kind == "cpu":
        has = {
            # AVX-512 multiplies twice as fast in int8. With AMX, products are not what takes long.
            "int8-bfloat16": cpu_has("avx512bf16") and not cpu_has("amx-bf16"),
            "bfloat16": cpu_has("avx512bf16"),
            "int8": cpu_has("avx2"),
        }
    else:
        has = {}
    return [*filter(has.get, has), "float32"]
