"""Finding a network's weights: a local file, or ``hf://owner/model/file`` on Hugging Face."""

import os
from pathlib import Path

from hca_core.settings import Settings

HUB = "hf://"
SHIPPED = "shipped://"


class WeightsSettings(Settings):
    """Base of settings that name weights, which the planner replaces by their digest."""

    weights: str
    """A safetensors or PyTorch file, or `hf://owner/model/file`. Its content is in the key."""


class WeightsError(Exception):
    """Weights cannot be had, or do not fit their network."""


def locate_weights(name: str) -> Path:
    """The local file for ``name``. The network is used only if there is no cached copy."""
    if name.startswith(HUB):
        return _from_hub(name)
    path = Path(name).expanduser()
    if name.startswith(SHIPPED):
        path = Path(__file__).with_name("priors") / name.removeprefix(SHIPPED)
    if not path.is_file():
        raise WeightsError(f"{name}: no such weights file")
    return path


def _from_hub(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    *owner_and_model, file = name.removeprefix(HUB).split("/", 2)
    repository = "/".join(owner_and_model)
    try:
        cached = try_to_load_from_cache(repository, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
    except Exception as error:  # the hub raises its own errors and those of its HTTP client
        raise WeightsError(
            f"cannot download {name} ({type(error).__name__}), and there is no cached copy. "
            f"Fetch https://huggingface.co/{repository}/resolve/main/{file} on another machine, "
            "and pass it with --set features.weights=FILE"
        ) from error


def version_of(path: Path) -> tuple[int, int, int]:
    """Changes when the file does, so that a long-lived process never keeps a stale model."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
