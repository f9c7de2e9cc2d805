"""How a run's maps were made, for its page to state."""

import platform
from importlib.metadata import version
from typing import Any

from hca_core.stage import Node, walk
from hca_flows.plan.job import Finished
from hca_flows.report.review import MOST_METHODS
from hca_storage.files.redaction import redact

LIBRARIES = "hca-saliency", "numpy", "torch", "pillow"


def provenance(finished: Finished) -> dict[str, Any]:
    methods = {}
    for name, given in list(finished.job.maps.items())[:MOST_METHODS]:
        if isinstance(given, Node):
            methods[name] = _settings(finished, given)
        else:
            methods[name] = {"maps": ", ".join(finished.job.folders().get(given.role, [])[:3])}
    versions = {name: version(name) for name in LIBRARIES} | {"Python": platform.python_version()}
    return {"methods": methods, "versions": versions}


def _settings(finished: Finished, final: Node) -> dict[str, str]:
    """By stage. A setting has several values where a stage runs at several scales."""
    parts = finished.steps[final].parts
    settings = {
        key: " | ".join(values) for key, values in parts.items() if not key.startswith("code:")
    }
    for step in (finished.steps[node] for node in walk(final)):
        if step.weights:
            name = redact(step.node.settings.weights)  # type: ignore[union-attr]
            settings[f"{step.name}.weights"] = f"{name} (content {step.weights[:10]})"
    return dict(sorted(settings.items()))
