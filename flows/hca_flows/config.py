"""Config files. A relative path in one means the same wherever it is run from."""

import os
import tomllib
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from hca_core.basics.importing import lies_in, module_of
from hca_core.models.checkpoints import WHOLE_MODELS, checkpoints_in
from hca_core.settings import Settings, SettingsError, describe_invalid, flatten, suggest
from hca_flows.options import Options
from hca_storage.files.access import read_bytes
from hca_storage.files.locations import Location, is_remote, to_url
from hca_storage.files.redaction import redact, unreadable

PATH_KEYS = "store", "inputs", "out", "masks", "maps", "images", "prompts", "log_file"


class JobKeys(Settings):
    """The types of the keys that say what to do. The code that uses a value checks the rest."""

    model_config = ConfigDict(extra="ignore", strict=True)

    store: str = ""
    inputs: list[str] | str = ""
    out: str = ""
    masks: str = ""
    maps: list[str] | dict[str, str] | str = ""
    images: list[str] | str = ""
    method: list[str] | str = ""
    quality: str = ""
    export: list[str] | str = ""
    aspect: str | float = ""
    prompts: str = ""
    log_file: str = ""
    main_object: bool = False
    trim: float = 0
    background: str = ""
    common: bool = False
    loose: bool = False
    min_confidence: float = 0
    mca: bool = False
    metrics: list[str] | str = ""
    rank_by: str = ""
    every: int = 1
    vary: dict[str, Any] = {}


def read_config(location: Location) -> dict[str, Any]:
    """The file's tables, with each path made absolute."""
    try:
        config = tomllib.loads(read_bytes(to_url(location)).decode("utf-8-sig"))
        JobKeys.model_validate(config)
    except OSError as error:
        raise SettingsError(redact(f"{location} {unreadable(error)}")) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{location} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{location} is not valid TOML: {error}") from None
    except ValidationError as error:
        raise SettingsError(redact(f"{location}: {describe_invalid(error)}")) from None
    return _with_paths(config, location, PATH_KEYS)


def _with_paths(table: dict[str, Any], config: Location, keys: tuple[str, ...]) -> dict[str, Any]:
    """Resolve the values of ``keys``, the datasets' folders, and weights at any depth."""
    resolved = {}
    for key, value in table.items():
        if key in keys or (key.rpartition(".")[2] == "weights" and not isinstance(value, dict)):
            value = _beside(config, value)
        elif key == "method":
            value = _method_beside(config, value)
        elif key == "datasets" and isinstance(value, dict):
            value = {
                name: _with_paths(entry, config, PATH_KEYS) if isinstance(entry, dict) else entry
                for name, entry in value.items()
            }
        elif isinstance(value, dict):
            value = _with_paths(value, config, ())
        resolved[key] = value
    return resolved


def _method_beside(config: Location, method: Any) -> Any:
    """A model's file, or a module that lies beside the config and is not installed."""
    if not isinstance(method, str):
        return (
            [_method_beside(config, each) for each in method]
            if isinstance(method, list)
            else method
        )
    beside = _beside(config, method)
    if is_remote(beside):
        return method
    if module := module_of(method).partition(".")[0]:
        return beside if lies_in(Path(beside).parent, module) and not find_spec(module) else method
    is_path = "/" in method or Path(method).suffix or checkpoints_in(beside, WHOLE_MODELS)
    return os.path.relpath(beside) if is_path else method


def _beside(config: Location, paths: Any) -> Any:
    if isinstance(paths, list):
        return [_beside(config, each) for each in paths]
    if isinstance(paths, dict):
        return {name: _beside(config, each) for name, each in paths.items()}
    if not isinstance(paths, str) or not paths:
        return paths
    if is_remote(paths) or paths.startswith(("/", "~")):
        return to_url(paths)
    return to_url(f"{to_url(config).rpartition('/')[0]}/{paths}")


def split_config(
    config: Mapping[str, Any], keys: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and ``keys`` at the top, and the method's settings in the other tables."""
    valid = [*Options.model_fields, *keys]
    for key, value in config.items():
        if key not in valid and not isinstance(value, dict):
            raise SettingsError(f"unknown key {key!r} in the config; {suggest(key, valid)}")
    settings = {key: value for key, value in config.items() if key not in valid}
    return {key: config[key] for key in config if key in valid}, dict(flatten(settings))
