"""A fingerprint of the code that a module runs, blind to comments, docstrings and formatting."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec, resolve_name
from pathlib import Path

from hca_core.weights import version_of
from hca_flows.errors import SetupError
from hca_storage.digests import digest

OUR_PACKAGES = {"hca_core", "hca_storage", "hca_flows"}
# Libraries that cannot change a number, so that upgrading them reruns nothing.
PLUMBING = {"pydantic", "huggingface_hub", "safetensors", "lazy_loader", "fsspec"}
DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "pywt": "PyWavelets",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}


def fingerprint(module: str) -> dict[str, str]:
    """A digest for the module and each one of its own that it imports; a version for libraries."""
    own = OUR_PACKAGES | {module.partition(".")[0]}
    parts: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in parts or package in PLUMBING or package in sys.stdlib_module_names:
            continue
        if package not in own and (version := _minor_version(package)):
            parts[package] = version
        elif path := _source_file(name):
            parts[name], imports = _read(path, name, version_of(path))
            waiting += imports
    if module not in parts:
        raise SetupError(f"stages must be in an importable Python file, which {module} is not")
    return dict(sorted(parts.items()))


@cache
def _minor_version(package: str) -> str | None:
    """None for a module that was not installed as a library, such as a helper beside a plug-in."""
    spec = find_spec(package)
    if not spec or "-packages" not in str(spec.origin or spec.submodule_search_locations):
        return None
    try:
        version = metadata.version(DISTRIBUTIONS.get(package, package))
    except metadata.PackageNotFoundError:
        version = metadata.version(metadata.packages_distributions()[package][0])
    return ".".join(version.split(".")[:2])


def _source_file(module: str) -> Path | None:
    """Found without importing anything. None if ``module`` is only a name inside a module."""
    package, *below = module.split(".")
    spec = find_spec(package) if package != "__main__" else None
    if spec is None:
        return None
    if spec.submodule_search_locations is None:
        return None if below or not spec.has_location else Path(str(spec.origin))
    bases = [Path(folder, *below) for folder in spec.submodule_search_locations]
    files = (file for base in bases for file in (base / "__init__.py", base.with_suffix(".py")))
    return next(filter(Path.is_file, files), None)


@cache
def _read(path: Path, module: str, version: object) -> tuple[str, tuple[str, ...]]:
    if path.suffix != ".py":
        return digest(path.read_bytes())[:16], ()
    tree = ast.parse(path.read_bytes())
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    imports: list[str] = []
    for node in ast.walk(tree):
        imports += _imported_by(node, package)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_prose(statement)]
    return digest(ast.unparse(tree))[:16], tuple(imports)


def _is_prose(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _imported_by(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield base
        yield from (f"{base}.{alias.name}" for alias in node.names)
        if base in OUR_PACKAGES:  # these export lazily, and list what in a stub
            stub = Path(str(_source_file(base))).with_suffix(".pyi")
            for export in ast.parse(stub.read_bytes()).body:
                yield from _imported_by(export, base)
