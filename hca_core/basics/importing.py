"""Finding a user's class or function by a name such as ``my_module:build``."""

import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

REFERENCE = re.compile(r"(?:(?P<folder>.*)/)?(?P<module>[\w.]+?)(?:\.py)?:(?P<name>[\w.]+)")


def resolve_reference(reference: str) -> Any:
    """The module may be installed, in the working folder, or given by its path."""
    if not (parts := REFERENCE.fullmatch(reference)):
        raise ValueError("it is not of the form module:name")
    package, folder = parts["module"].partition(".")[0], Path(parts["folder"] or ".").absolute()
    is_there = lies_in(folder, package)
    if is_there and not importlib.util.find_spec(package):
        sys.path.append(str(folder))  # at the end, so that it hides nothing; workers inherit it
        importlib.invalidate_caches()
    found = pkgutil.resolve_name(f"{parts['module']}:{parts['name']}")
    origin = getattr(sys.modules[parts["module"]], "__file__", None) or ""
    if parts["folder"] and is_there and not Path(origin).resolve().is_relative_to(folder.resolve()):
        raise ImportError(f"another module is called {package} ({origin}); rename yours")
    return found


def lies_in(folder: Path, package: str) -> bool:
    return (folder / f"{package}.py").is_file() or (folder / package).is_dir()


def module_of(reference: str) -> str:
    return parts["module"] if (parts := REFERENCE.fullmatch(reference)) else ""


def with_folder(reference: str) -> str:
    """The same, with the folder that a worker on another machine would have to look in."""
    module = module_of(reference)
    origin = Path(sys.modules[module].__file__ or "")
    folder = origin.parents[module.count(".") + (origin.stem == "__init__")]
    is_installed = "-packages" in str(folder)
    return f"{'' if is_installed else f'{folder}/'}{module}:{reference.rpartition(':')[2]}"
