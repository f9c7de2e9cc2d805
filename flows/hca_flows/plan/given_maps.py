"""Other methods' maps: folders of them, or models that make them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hca_core.basics.importing import REFERENCE
from hca_core.methods import MethodName, configure, label_of
from hca_core.models.checkpoints import STATE_DICTS, WHOLE_MODELS, checkpoints_in
from hca_core.settings import SettingsError, flatten
from hca_core.stage import Node, Source
from hca_flows.plan.inputs import attach_maps, named
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.finding import Lister
from hca_storage.datasets.listing import PICTURES
from hca_storage.datasets.naming import shortest_distinct_tails
from hca_storage.errors import InputError
from hca_storage.files.locations import Location


class GivenMaps(NamedTuple):
    folders: dict[str, str]
    models: dict[str, Node]
    checkpoints: list[str]
    """Those of the models that came as one folder or pattern, in order."""

    def attach(
        self, dataset: Dataset, out: Location | None, lister: Lister
    ) -> dict[str, Node | Source]:
        if self.models and not dataset.count("image"):
            raise InputError(f"{next(iter(self.models))} needs the photos; give them with --images")
        return {**attach_maps(dataset, self.folders, out, lister), **self.models}


def split_model_settings(settings: Mapping[str, Any] | None) -> tuple[dict[str, Any], ...]:
    """Those of a user's model, and the rest."""
    every = dict(flatten(settings or {}))
    own = {key: value for key, value in every.items() if key.startswith("model.")}
    return own, {key: value for key, value in every.items() if key not in own}


def given_maps(
    maps: Any, settings: Mapping[str, Any], taken: str = "", methods: Any = ()
) -> GivenMaps:
    """``settings`` are for the models among ``maps``, and for all ``methods`` that have them."""
    pairs = list(maps.items()) if isinstance(maps, Mapping) else [("", m) for m in _as_list(maps)]
    folders = [(name, each) for name, each in pairs if not is_model(each)]
    given = GivenMaps(
        named(dict(folders) if isinstance(maps, Mapping) else [f for _, f in folders], taken),
        {},
        [],
    )
    wanted = [pair for pair in pairs if is_model(pair[1])] + [("", m) for m in _as_list(methods)]
    unused = set(settings)
    for name, method in wanted:
        own, rest = split_model_settings(settings)
        applied = own if is_model(method) else rest
        unused -= applied.keys()
        series = _series(method, applied)
        for label, (each, overrides) in (
            series or {name or label_of(method): (method, {})}
        ).items():
            if label in given.models or label in given.folders:
                raise InputError(f"two methods would both be called {label}")
            given.models[label] = configure(each, applied | overrides).graph()
        given.checkpoints.extend(series)
    if unused and (wanted or split_model_settings(settings)[0]):  # a config may hold other tables
        raise SettingsError(f"no model or method here has the setting {min(unused)!r}")
    return given


def is_model(given: Any) -> bool:
    """A folder that holds pictures is one of maps, whatever else is in it."""
    if not isinstance(given, str | os.PathLike):
        return True
    name, path = os.fspath(given), Path(given).expanduser()
    if os.path.isdir(path):  # noqa: PTH112
        has_maps = any(each.suffix.lower() in PICTURES for each in path.rglob("*"))
        return not has_maps and bool(checkpoints_in(name, WHOLE_MODELS))
    is_reference = "://" not in name and REFERENCE.fullmatch(name)
    return bool(path.suffix.lower() in WHOLE_MODELS + STATE_DICTS or is_reference)


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _series(
    method: MethodName, settings: Mapping[str, Any]
) -> dict[str, tuple[MethodName, dict[str, str]]]:
    """Each checkpoint of a folder or a pattern, as a method and its further settings."""
    if not isinstance(method, str | os.PathLike) or not is_model(method):
        return {}
    weights = os.fspath(settings.get("model.weights", ""))
    name = weights or os.fspath(method)
    files = list(map(str, checkpoints_in(name, STATE_DICTS if weights else WHOLE_MODELS)))
    if not files or Path(name).expanduser().is_file():
        return {}
    labels = shortest_distinct_tails(set(files))
    return {labels[f]: (method, {"model.weights": f}) if weights else (f, {}) for f in files}
