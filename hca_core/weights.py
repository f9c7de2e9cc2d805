"""Finding a network's weights: a local file, or ``hf://owner/model/file`` on Hugging Face."""

import logging
import os
from functools import lru_cache
from pathlib import Path

from hca_core.basics.file_versions import file_version, hash_file
from hca_core.settings import Settings

HUB = "hf://"
SHIPPED = "shipped://"


class WeightsSettings(Settings):
    """Base of settings that name weights, which the planner replaces by their digest."""

    weights: str
    """A safetensors or PyTorch file, or `hf://owner/model[@commit]/file` on Hugging Face."""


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
    repository, _, commit = "/".join(owner_and_model).partition("@")
    revision = commit or "main"
    try:
        if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision), str):
            return Path(cached)
        logging.getLogger(__name__).info("Downloading the weights of %s, once.", repository)
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the hub raises its own errors and those of its HTTP client
        raise WeightsError(
            f"cannot download {name} ({type(error).__name__}), and there is no cached copy. "
            f"Fetch https://huggingface.co/{repository}/resolve/{revision}/{file} on another "
            "machine, and pass it with --set features.weights=FILE, or sam.weights for SAM's"
        ) from error


def hash_of_weights(name: str) -> str:
    path = locate_weights(name)
    return _hash(path, file_version(path.stat()))


@lru_cache(maxsize=16)
def _hash(path: Path, version: str) -> str:
    return hash_file(path)
