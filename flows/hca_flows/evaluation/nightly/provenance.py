"""What a night used: its settings, its checkpoints and the commits of its code."""

import inspect
import subprocess
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from hca_core.settings import flatten
from hca_core.stage import Source
from hca_flows.evaluation.nightly.config import NightlyConfig
from hca_flows.plan.job import Finished
from hca_storage.files.hashing import digest
from hca_storage.files.redaction import redact

SHORT_HASH = 10


def what_was_used(config: NightlyConfig, datasets: Iterable[Finished]) -> dict[str, list[str]]:
    """Lines of text, under ``settings``, ``checkpoints`` and ``code``."""
    checkpoints: set[str] = set()
    folders = {Path(config.path).parent}
    for finished in datasets:
        checkpoints.update(_checkpoints(finished))
        folders.update(Path(inspect.getfile(node.stage.function)).parent for node in finished.steps)
    settings = [
        f"{name}: {', '.join(f'{key} = {value}' for key, value in flatten(entry)) or 'defaults'}"
        for name, entry in config.methods.items()
    ]
    commits = {_commit(folder) for folder in folders if "-packages" not in str(folder)}
    return {
        "settings": list(map(redact, settings)),
        "checkpoints": sorted(map(redact, checkpoints)),
        "code": [f"hca-saliency {version('hca-saliency')}", *sorted(filter(None, commits))],
    }


def _checkpoints(finished: Finished) -> Iterator[str]:
    """Each weights file, and each folder of another model's maps, with a hash of its content."""
    for step in finished.steps.values():
        if step.weights:
            yield f"{step.node.settings.weights} ({step.weights[:SHORT_HASH]})"  # type: ignore[union-attr]
    places = finished.job.dataset.folders()
    for given in finished.job.maps.values():
        if isinstance(given, Source):
            content = digest(finished.digests[given.role].tobytes())
            yield f"{', '.join(places[given.role])} ({content[:SHORT_HASH]})"


def _commit(folder: Path) -> str | None:
    """Of the git repository that holds ``folder``, if there is one."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=20)
        return output.decode(errors="replace").strip()

    try:
        root, commit = git("rev-parse", "--show-toplevel", "HEAD").rsplit("\n", 1)
        is_edited = git("status", "--porcelain", "--untracked-files=no")
    except (OSError, subprocess.SubprocessError):
        return None
    return f"{Path(root).name} at {commit[:12]}{', with edits' if is_edited else ''}"
