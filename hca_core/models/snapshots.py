"""A network in memory as a file, so that its content can be hashed and workers can load it."""

import copy
import tempfile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from platformdirs import user_cache_path

from hca_core.models.formats import build, loading

# A file lasts until its owner's next one, or until its owner is gone.
_folders: WeakKeyDictionary[Any, tempfile.TemporaryDirectory[str]] = WeakKeyDictionary()


def exported(module: Any, size: tuple[int, int]) -> str:
    """As an exported program, which holds what the code does and so needs none of it."""
    import torch

    path, name = _new_folder(module) / "module.pt2", type(module).__name__
    with loading(f"torch.export cannot trace {name}; give a builder, such as my_module:build"):
        frozen = copy.deepcopy(module).float().cpu().eval()
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(frozen, (torch.zeros(2, 3, *size),), dynamic_shapes=any_batch)
    program.example_inputs = None
    for node in program.graph.nodes:  # these name places and objects, which vary between runs
        node.meta = {key: value for key, value in node.meta.items() if key == "val"}
    torch.export.save(program, path)
    return str(path)


def initial_weights(builder: str, owner: Any) -> str:
    """Those that the builder's network comes with, wherever the builder takes them from."""
    import torch

    path = _new_folder(owner) / "weights.pt"
    torch.save(build(builder).state_dict(), path)
    return str(path)


def _new_folder(owner: Any) -> Path:
    try:  # a cluster's nodes usually share the home folder, and never the temporary one
        folder = tempfile.TemporaryDirectory(
            dir=user_cache_path("hca-saliency", ensure_exists=True)
        )
    except OSError:
        folder = tempfile.TemporaryDirectory()
    _folders[owner] = folder
    return Path(folder.name)
