"""A network in memory as a file, so that its content can be hashed and workers can load it."""

import copy
import io
import tempfile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from platformdirs import user_cache_path

from hca_core.basics.importing import resolve_reference
from hca_core.models.formats import build, loading

# One for each network or builder, for as long as that lives.
_folders: WeakKeyDictionary[Any, tempfile.TemporaryDirectory[str]] = WeakKeyDictionary()


def exported(module: Any, size: tuple[int, int]) -> str:
    """As an exported program, which holds what the code does and so needs none of it."""
    import torch

    name = type(module).__name__
    with loading(f"torch.export cannot trace {name}; give a builder, such as my_module:build"):
        frozen = copy.deepcopy(module).float().cpu().eval()
        any_batch = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(frozen, (torch.zeros(2, 3, *size),), dynamic_shapes=any_batch)
    program.example_inputs = None
    for node in program.graph.nodes:  # the rest names places and objects, which vary between runs
        node.meta = {key: value for key, value in node.meta.items() if key == "val"}
    torch.export.save(program, file := io.BytesIO())
    return _kept(module, f"{name}-{size[0]}x{size[1]}.pt2", file.getvalue())


def initial_weights(builder: str) -> str:
    """Those that the builder's network comes with, wherever the builder takes them from."""
    import torch

    torch.save(build(builder).state_dict(), file := io.BytesIO())
    return _kept(resolve_reference(builder), "weights.pt", file.getvalue())


def _kept(owner: Any, name: str, content: bytes) -> str:
    if owner not in _folders:
        try:  # a cluster's nodes usually share the home folder, and never the temporary one
            cache = user_cache_path("hca-saliency", ensure_exists=True)
            _folders[owner] = tempfile.TemporaryDirectory(dir=cache)
        except OSError:
            _folders[owner] = tempfile.TemporaryDirectory()
    path = Path(_folders[owner].name, name)
    if not path.exists() or path.read_bytes() != content:  # or it would be loaded again
        path.write_bytes(content)
    return str(path)
