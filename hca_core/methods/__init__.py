"""The methods by name: each file here, and each plug-in's ``hca_saliency.methods`` entry point."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from hca_core.method import Method
from hca_core.settings import SettingsError, suggest

DEFAULT_METHOD = "hca-self"


def method_paths() -> dict[str, str]:
    """Where each method's class is: ``hca-dino`` is ``HcaDino`` in ``hca_dino.py``."""
    paths = {entry.name: entry.value for entry in entry_points(group="hca_saliency.methods")}
    for _, module, _ in pkgutil.iter_modules(__path__):
        paths[module.replace("_", "-")] = f"{__name__}.{module}:{module.title().replace('_', '')}"
    return paths


def configure(
    name: str = DEFAULT_METHOD,
    settings: Mapping[str, Any] | None = None,
    quality: str = "balanced",
) -> Method:
    """A method, by name or as ``package.module:Class``, with ``settings`` over its defaults."""
    paths = method_paths()
    if name not in paths and ":" not in name:
        raise SettingsError(f"unknown method {name!r}; {suggest(name, list(paths))}")
    try:
        kind = pkgutil.resolve_name(paths.get(name, name))
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise ValueError("it is not a subclass of hca_core.method.Method")
        method = kind()
    except (ImportError, AttributeError, ValueError) as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        hint = "; install it, or add its folder to PYTHONPATH" if is_missing else ""
        raise SettingsError(f"cannot load method {name!r}: {error}{hint}") from error
    if quality not in method.qualities:
        raise SettingsError(
            f"{name} has no quality {quality!r}, only {', '.join(method.qualities)}"
        )
    return method.updated(method.qualities[quality]).updated(settings or {})
