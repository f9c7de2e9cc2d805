"""The environment that our work and our processes need. The user's own is put back afterwards."""

import gc
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1,localhost"
NO_PHONING_HOME = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def new_login() -> str:
    return f"hca:{secrets.token_urlsafe(24)}"


def collect_garbage_less_often() -> None:
    """For a process of ours, and never for a user's.

    Importing torch or Prefect makes a million lasting objects, and at its default pace the garbage
    collector spends a fifth of that time going over them.
    """
    gc.set_threshold(20_000)


@contextmanager
def private_environment() -> Iterator[None]:
    """No telemetry, and no web proxy for this machine. Import Prefect only inside it."""
    defaults = dict(NO_PHONING_HOME)
    if "prefect" not in sys.modules:  # a program that uses Prefect itself keeps its own logging
        defaults["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    changes = {name: value for name, value in defaults.items() if name not in os.environ}
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*" and not direct.endswith(LOOPBACK):
        changes |= dict.fromkeys(["no_proxy", "NO_PROXY"], f"{direct},{LOOPBACK}".lstrip(","))
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
