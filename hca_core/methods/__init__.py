"""The methods by name: each file here, and each plug-in's ``hca_saliency.methods`` entry point."""

import os
import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from hca_core.basics.blame import place_of
from hca_core.basics.importing import module_of, resolve_reference, with_folder
from hca_core.method import Method
from hca_core.models.checkpoints import STATE_DICTS, WHOLE_MODELS, checkpoints_in
from hca_core.models.method import UserModel
from hca_core.models.snapshots import exported
from hca_core.settings import SettingsError, suggest

if TYPE_CHECKING:
    import torch

MethodName = Union[str, os.PathLike[str], "torch.nn.Module"]

DEFAULT_METHOD = "hca-self"


def method_paths() -> dict[str, str]:
    """Where each method's class is: ``hca-dino`` is ``HcaDino`` in ``hca_dino.py``."""
    paths = {entry.name: entry.value for entry in entry_points(group="hca_saliency.methods")}
    for _, module, _ in pkgutil.iter_modules(__path__):
        paths[module.replace("_", "-")] = f"{__name__}.{module}:{module.title().replace('_', '')}"
    return paths


def configure(
    name: MethodName = DEFAULT_METHOD,
    settings: Mapping[str, Any] | None = None,
    quality: str = "balanced",
) -> Method:
    """A method with ``settings`` over its defaults.

    ``name`` is a method's name, ``module:Class``, a model's file, ``module:builder``, or a network.
    """
    method = _named(os.fspath(name)) if isinstance(name, str | os.PathLike) else UserModel()
    if quality not in method.qualities:
        raise SettingsError(
            f"{label_of(name)} has no quality {quality!r}, only {', '.join(method.qualities)}"
        )
    method = method.updated(method.qualities[quality]).updated(settings or {})
    if isinstance(name, str | os.PathLike):
        return method
    if not hasattr(name, "state_dict") or not isinstance(method, UserModel):
        raise SettingsError(f"a method must be a name, a path or an nn.Module, not {name!r}")
    return method.updated({"model.weights": exported(name, method.model.input_size())})


def label_of(name: MethodName) -> str:
    """What summaries and reports call it."""
    return os.fspath(name) if isinstance(name, str | os.PathLike) else type(name).__name__


def _named(name: str) -> Method:
    paths, suffix = method_paths(), Path(name).suffix.lower()
    if name not in paths and (suffix in WHOLE_MODELS or checkpoints_in(name, WHOLE_MODELS)):
        return UserModel().updated({"model.weights": name})
    if suffix in STATE_DICTS:
        raise SettingsError(
            f"{name} is taken for weights without their network; pass --method my_module:build "
            f"--set model.weights={name}, or export the model as .pt2 or .onnx"
        )
    if name not in paths and ":" not in name:
        raise SettingsError(f"unknown method {name!r}; {suggest(name, list(paths))}")
    reference = paths.get(name, name)
    try:
        found = resolve_reference(reference)
        if isinstance(found, type) and issubclass(found, Method):
            return found()
        if not callable(found) or not hasattr(found, "__name__"):
            raise ValueError("it is no subclass of Method, and no function that makes a network")
    except (ImportError, AttributeError, ValueError) as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        hint = "; install it, or put it in the working folder" if is_missing else ""
        place = place_of(error, module_of(reference))
        raise SettingsError(f"cannot load method {name!r}: {error}{place}{hint}") from error
    return UserModel().updated({"model.builder": with_folder(reference)})
