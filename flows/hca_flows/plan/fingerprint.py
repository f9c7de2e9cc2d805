"""A fingerprint of the code that a function or class runs.

Of our own code, only the definitions that it reaches count. A plug-in's modules count whole,
since its code may depend on itself in ways that no reading shows.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hca_flows.errors import SetupError
from hca_flows.plan.sources import ON_IMPORT, ModuleSource, on_disk, source_file
from hca_storage.files.hashing import digest

OUR_PACKAGES = {"hca_core", "hca_storage", "hca_flows"}
# These cannot change a number. What they decide, such as a precision, is in the key itself.
PLUMBING = (
    *("pydantic", "huggingface_hub", "safetensors", "lazy_loader", "fsspec"),
    *("hca_core.settings", "hca_core.stage", "hca_core.weights", "hca_storage.errors"),
    *("hca_core.basics.hardware", "hca_core.basics.compiling", "hca_core.basics.file_versions"),
    *("hca_core.basics.blame", "hca_core.basics.importing"),
)
DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "pywt": "PyWavelets",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}
WHOLE = ""  # as a name in a module

Reader = Callable[[str], ModuleSource | None]


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    """Of all the code. Moving a definition to another helper module leaves it as it is."""
    modules: dict[str, str]
    """A digest of each module's share, by which a change can be placed."""
    libraries: dict[str, str]
    """The minor version of each."""


def is_ours(definition: Any) -> bool:
    return definition.__module__.partition(".")[0] in OUR_PACKAGES


def fingerprint(root: Any, read: Reader = on_disk) -> Fingerprint:
    """Of a function or class."""
    if not read(root.__module__):
        raise SetupError(
            f"{root.__name__} must be in an importable file, which {root.__module__} is not"
        )
    own = OUR_PACKAGES | {root.__module__.partition(".")[0]}
    waiting, seen = [(root.__module__, root.__name__)], set()
    shares: dict[str, set[str]] = defaultdict(set)
    libraries = {}
    while waiting:
        module, name = waiting.pop()
        package = module.partition(".")[0]
        if (module, name) in seen or _is_plumbing(module):
            continue
        seen.add((module, name))
        if package not in own and (version := _minor_version(package)):
            libraries[package] = version
        elif name and source_file(f"{module}.{name}"):
            waiting += [
                (f"{module}.{name}", WHOLE),
                *[(module, WHOLE)] * (package not in OUR_PACKAGES),
            ]
        elif source := read(module):
            lines, reached = _reach(source, module, name if package in OUR_PACKAGES else WHOLE)
            shares[module] |= lines
            waiting += reached
    return Fingerprint(
        _digest(line for lines in shares.values() for line in lines),
        {module: _digest(lines) for module, lines in sorted(shares.items()) if lines},
        dict(sorted(libraries.items())),
    )


@cache
def reporting_code() -> str:
    """Of the files that make tables and pages. Those are cheap to redo, so any edit counts."""
    folders = (Path(__file__).parents[1] / name for name in ("report", "results"))
    files = (file for folder in folders for file in folder.rglob("*.*") if file.suffix != ".pyc")
    return digest(b"".join(file.read_bytes() for file in sorted(files)))


def _reach(source: ModuleSource, module: str, name: str) -> tuple[set[str], list[tuple[str, str]]]:
    """Lines that describe one name of a module, and the names that it leads to."""
    if name == WHOLE:
        names = source.definitions.keys() | source.imports.keys()
    else:
        names = {name, ON_IMPORT, "*"}
    lines, reached = set(), []
    for each in names:
        if definition := source.definitions.get(each):
            lines.add(f"{each} is {definition.digest}")
            known = definition.uses & (source.definitions.keys() | source.imports.keys())
            reached += [(module, used) for used in known]
        for origin, original in source.imports.get(each, ()):
            reached.append((origin, original))
            if origin.partition(".")[0] not in OUR_PACKAGES:
                lines.add(f"{each} is {origin}.{original}")
            elif original and original != each:
                lines.add(f"{each} is {original}")
    return lines, reached


def _is_plumbing(module: str) -> bool:
    package = module.partition(".")[0]
    return module in PLUMBING or package in PLUMBING or package in sys.stdlib_module_names


def _digest(lines: Iterable[str]) -> str:
    return digest("\n".join(sorted(lines)))[:16]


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
