"""A Prefect server for a run: the user's, or one of our own on loopback.

Import this module before Prefect, which reads its environment only once.
"""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hca_flows.errors import BrokenOffError, SetupError
from hca_flows.tether import Tethered
from hca_storage.redaction import describe_error, redact

NO_PHONING_HOME = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
START_SECONDS = 180

for _name, _value in NO_PHONING_HOME.items():
    os.environ.setdefault(_name, _value)
if "prefect" not in sys.modules:  # a program that uses Prefect itself keeps its own logging
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


class OwnServer:
    """Starts at once, in the background. With ``home`` it keeps its history and serves the UI."""

    def __init__(self, home: Path | None = None, port: int = 0) -> None:
        # We bind the socket and hand it over, so that no other program can take the port between.
        with socket.create_server(("127.0.0.1", port)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self.process = Tethered(
                "hca_flows.serve_prefect",
                str(listener.fileno()),
                environment=lambda scratch: self._environment(home or scratch, lasting=bool(home)),
                pass_fds=[listener.fileno()],
            )

    def _environment(self, home: Path, lasting: bool) -> dict[str, str]:
        common = {
            "PREFECT_HOME": str(home),
            "PREFECT_API_URL": self.url,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home}/prefect.db",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        }
        if lasting:
            return {**common, "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui")}
        return {**common, "PREFECT__SERVER_EPHEMERAL": "1", "PREFECT__SERVER_FINAL": "1"}

    def wait(self) -> None:
        import httpx

        deadline = time.monotonic() + START_SECONDS
        while self.process.guard.poll() is None and time.monotonic() < deadline:
            try:
                if httpx.get(f"{self.url}/health", timeout=5, trust_env=False).is_success:
                    return
            except httpx.TransportError:
                time.sleep(0.05)
        raise BrokenOffError(f"the Prefect server did not start: {self.process.last_words()}")


def configured_server() -> str | None:
    """The server of the flow that called us, or the one in Prefect's settings."""
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect.settings import get_current_settings

    if caller := FlowRunContext.get() or TaskRunContext.get():
        return str(caller.client.api_url).rstrip("/")
    return get_current_settings().api.url


def probe(url: str) -> str | None:
    """What keeps this process from the server, if anything."""
    import httpx

    try:
        # Any answer will do, and nothing secret is sent, so the certificate is Prefect's to check.
        httpx.get(httpx.URL(f"{url}/health").copy_with(userinfo=b""), timeout=20, verify=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return describe_error(error)
    return None


def require_server(url: str) -> None:
    """Fail now, by name, and not after Prefect's own minutes of retries."""
    if error := probe(url):
        raise SetupError(f"cannot reach the Prefect server {redact(url)}: {error}")


@contextmanager
def prefect_server() -> Iterator[str]:
    """Make a server current, for us and for the tasks that we submit, and give its address."""
    from prefect import settings

    if url := configured_server():
        with settings.temporary_settings({settings.PREFECT_API_URL: url}):
            yield url
        return
    server = OwnServer()
    temporary: dict[Any, Any] = {
        settings.PREFECT_API_URL: server.url,
        settings.PREFECT_LOGGING_TO_API_ENABLED: False,
    }
    with server.process, settings.temporary_settings(temporary):
        server.wait()
        try:
            yield server.url
        finally:
            flush_events()


def flush_events() -> None:
    """Prefect sends task states in the background; a process that ends too soon loses them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)
