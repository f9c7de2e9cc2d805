"""A module's source as named definitions, in a form that only a change of behaviour alters.

Comments, docstrings, formatting, raised messages and ``cost_ms`` are left out. The form does not
depend on the version of Python, or on where a definition is imported from.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from hca_core.basics.file_versions import file_version
from hca_storage.files.hashing import digest

ON_IMPORT = "<on import>"  # the statements that define nothing, and may change anything
HINTS = "cost_ms", "picture"  # of @stage; they steer planning and reports only

Imports = dict[str, list[tuple[str, str]]]  # by local name: a module, and a name in it or ""


@dataclass(frozen=True)
class Definition:
    statements: tuple[ast.stmt, ...]

    @cached_property
    def digest(self) -> str:
        return digest(repr(_plain(list(self.statements))))

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(name for each in self.statements for name in _names_in(each))


@dataclass(frozen=True)
class ModuleSource:
    definitions: dict[str, Definition]
    imports: Imports


def source_file(module: str) -> Path | None:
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


def on_disk(module: str) -> ModuleSource | None:
    path = source_file(module)
    return _parsed(path, module, file_version(path.stat())) if path else None


# In Python 3.11 a parse can fail if another thread parses meanwhile (python/cpython#106905).
@retry(retry=retry_if_exception_type(SystemError), stop=stop_after_attempt(5), reraise=True)
def _parse(source: str | bytes) -> ast.Module:
    return ast.parse(source)


@cache
def _parsed(path: Path, module: str, version: str) -> ModuleSource:
    if path.suffix != ".py":  # an extension module
        tree = _parse(f"content = {digest(path.read_bytes())!r}")
        return ModuleSource({ON_IMPORT: Definition(tuple(tree.body))}, {})
    tree = _parse(path.read_bytes())
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    stub = path.with_suffix(".pyi")  # a package that exports lazily lists its names there
    trees = [tree, *([_parse(stub.read_bytes())] if stub.is_file() else [])]
    imports: Imports = defaultdict(list)
    for node in (node for each in trees for node in ast.walk(each)):
        for name, origin in _imported_by(node, package):
            imports[name].append(origin)
    statements = defaultdict(list)
    for statement in filter(_matters, tree.body):
        for name in _defined_by(statement):
            statements[name].append(statement)
    return ModuleSource(
        {n: Definition(tuple(each)) for n, each in statements.items()}, dict(imports)
    )


def _imported_by(node: ast.AST, package: str) -> Iterator[tuple[str, tuple[str, str]]]:
    if isinstance(node, ast.Import):
        yield from ((a.asname or a.name.partition(".")[0], (a.name, "")) for a in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from ((a.asname or a.name, (base, a.name.strip("*"))) for a in node.names)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        parts = [part for each in targets for part in getattr(each, "elts", [each])]
        if all(isinstance(part, ast.Name) for part in parts):
            return [part.id for part in parts]
    return [ON_IMPORT]


def _matters(node: Any) -> bool:
    """Imports are followed by what they name, and so are not compared as text."""
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
        return bool(node.orelse)
    return not isinstance(node, ast.Import | ast.ImportFrom)


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """Those that can change a result. Empty ones go too, since each version of Python adds some."""
    fields = {} if isinstance(node, ast.Raise) else dict(ast.iter_fields(node))
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "stage":
        fields["keywords"] = [each for each in node.keywords if each.arg not in HINTS]
    if isinstance(node, ast.JoinedStr):  # only some versions keep an f-string's empty pieces
        fields["values"] = [each for each in node.values if getattr(each, "value", None) != ""]
    for name, value in fields.items():
        value = list(filter(_matters, value)) if isinstance(value, list) else value
        if value is not None and value != []:
            yield name, value


def _plain(node: Any) -> Any:
    if isinstance(node, ast.AST):
        return type(node).__name__, [(name, _plain(value)) for name, value in _fields(node)]
    return list(map(_plain, node)) if isinstance(node, list) else node


def _names_in(node: Any) -> Iterator[str]:
    """Less those in signatures, which run nothing, apart from the class of ``settings``."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, list):
        yield from (name for each in node for name in _names_in(each))
    elif isinstance(node, ast.AST) and (not isinstance(node, ast.arg) or node.arg == "settings"):
        yield from _names_in([value for name, value in _fields(node) if name != "returns"])
