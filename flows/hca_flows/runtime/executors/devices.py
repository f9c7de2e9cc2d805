"""Which GPUs a run uses."""

import os
import sys
from typing import Any

from hca_core.basics.hardware import gpu_count, gpu_fault, resolve_device
from hca_flows.errors import SetupError

# A GPU's worker decodes and stores too, so one alone cannot feed many cores.
CORES_PER_GPU_WORKER, MOST_WORKERS_PER_GPU = 5, 3


def has_gpu(worker: dict[str, Any]) -> bool:
    return bool(worker["resources"].get("GPU"))


def describe_device(device: str) -> str:
    kind = resolve_device(device).partition(":")[0]
    return "the CPU" if kind == "cpu" else f"the GPU ({kind})"


def check_device(device: str) -> None:
    if device.startswith("cuda"):
        number = int(device.partition(":")[2] or 0)
        if number >= gpu_count():
            raise SetupError(f"--device {device}: this machine has no such GPU")
        if fault := gpu_fault(number):
            raise SetupError(f"--device {device}: torch cannot use that GPU: {fault}")
    if device == "mps" and sys.platform != "darwin":
        raise SetupError("--device mps needs a Mac")


def gpu_workers(device: str, cores: int) -> list[str]:
    """``CUDA_VISIBLE_DEVICES`` for each local worker that will hold a model."""
    if not (gpus := _accelerators(device)):
        return []
    return gpus * min(max(cores // CORES_PER_GPU_WORKER // len(gpus), 1), MOST_WORKERS_PER_GPU)


def _accelerators(device: str) -> list[str]:
    kind, number = resolve_device(device).partition(":")[0], device.partition(":")[2]
    if kind != "cuda":
        return [] if kind == "cpu" else ["0"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [str(index) for index in range(gpu_count())]
    chosen = [int(number)] if number else range(gpu_count())
    return [gpus[index] for index in chosen if not gpu_fault(index)]
