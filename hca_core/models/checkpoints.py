"""Model files: which names are theirs, and which file a pattern or a folder stands for."""

import glob
import re
from pathlib import Path

from hca_core.weights import WeightsError

ONNX, EXPORTED = ".onnx", ".pt2"
WHOLE_MODELS = ONNX, EXPORTED
STATE_DICTS = ".pt", ".pth", ".ckpt", ".safetensors"


def checkpoints_in(name: str, kinds: tuple[str, ...]) -> list[Path]:
    """The file itself, or a folder's or a pattern's files, with step_9 before step_10."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path] if path.suffix.lower() in kinds else []
    pattern = f"{glob.escape(str(path))}/*" if path.is_dir() else str(path)
    found = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    files = [each for each in found if each.suffix.lower() in kinds and each.is_file()]
    return sorted(files, key=_natural_order)


def newest(name: str, kinds: tuple[str, ...]) -> str:
    """By the file's real name, so that a link such as ``latest.pt2`` may move during a run."""
    if "://" in name:
        return name
    path = Path(name).expanduser()
    if not (files := [path] if path.is_file() else checkpoints_in(name, kinds)):
        raise WeightsError(f"{name}: no such model or weights file")
    latest = max(reversed(files), key=lambda file: file.stat().st_mtime_ns)
    # In a hub's or DVC's cache, the real name is a bare hash.
    return str(real if (real := latest.resolve()).suffix == latest.suffix else latest.absolute())


def _natural_order(path: Path) -> list[tuple[str, int]]:
    return [(text, int(number or -1)) for text, number in re.findall(r"(\D*)(\d*)", str(path))]
