"""Config files."""

import tomllib
from typing import Any

from hca_core.settings import SettingsError, flatten, suggest
from hca_flows.options import Options
from hca_storage.folders import Location, is_remote, read_bytes, to_url
from hca_storage.redaction import redact, unreadable


def read_config(location: Location) -> dict[str, Any]:
    """The file's tables. A relative ``store`` is taken from the file's own folder."""
    try:
        config = tomllib.loads(read_bytes(to_url(location)).decode("utf-8-sig"))
    except OSError as error:
        raise SettingsError(redact(f"{location} {unreadable(error)}")) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{location} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{location} is not valid TOML: {error}") from None
    if isinstance(config.get("store"), str):
        config["store"] = beside(location, config["store"])
    return config


def beside(config: Location, path: str) -> str:
    """Paths in a config mean the same wherever it is run from."""
    if is_remote(path) or path.startswith(("/", "~")):
        return to_url(path)
    return to_url(f"{to_url(config).rpartition('/')[0]}/{path}")


def split_config(config: dict[str, Any], keys: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and ``keys`` at the top, and the method's settings in the other tables."""
    valid = [*Options.model_fields, *keys]
    for key, value in config.items():
        if key not in valid and not isinstance(value, dict):
            raise SettingsError(f"unknown key {key!r} in the config; {suggest(key, valid)}")
    settings = {key: value for key, value in config.items() if key not in valid}
    return {key: config[key] for key in config if key in valid}, dict(flatten(settings))
