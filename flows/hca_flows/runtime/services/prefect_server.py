"""A Prefect server for a run: the user's, or one of our own on loopback."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hca_flows.errors import BrokenOffError, SetupError
from hca_flows.options import configured_server
from hca_flows.runtime.services.environment import new_login
from hca_flows.runtime.services.supervised import SupervisedProcess
from hca_storage.files.redaction import describe_error, redact

LOGIN_FILE = "login"
START_SECONDS = 180
WATCH_SECONDS = 0.5
SILENT_SECONDS = 60  # a user's server may be restarting


class Server:
    """The user's."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.fault = ""
        """Why it is taken for dead, once it is."""

    def __str__(self) -> str:
        return f"the Prefect server {redact(self.url)}"

    def dashboard(self) -> str:
        return redact(self.url.removesuffix("/api"))

    def settings(self) -> dict[str, Any]:
        """What makes it Prefect's current server."""
        return {"api.url": self.url}

    def wait(self) -> None:
        """Fail now, by name, and not after Prefect's own minutes of retries."""
        if fault := probe(self.url):
            raise SetupError(f"cannot reach {self}: {fault}")
        if fault := _refusal():
            raise SetupError(f"{self} {fault}")

    def check(self) -> None:
        if self.fault:
            raise BrokenOffError(self.fault)

    def watch(self, ended: threading.Event, settings: Any) -> None:
        """Until ``ended``. Once the server is dead, Prefect's client is told to stop retrying."""
        answered = time.monotonic()
        while not self.fault and not ended.wait(WATCH_SECONDS):
            if self._has_died():
                self.fault = "our Prefect server died"
            elif time.monotonic() - answered > SILENT_SECONDS / 6:
                if not (cause := probe(self.url)):
                    answered = time.monotonic()
                elif time.monotonic() - answered > SILENT_SECONDS:
                    self.fault = f"{self} stopped answering: {cause}"
        if self.fault:
            settings.client.max_retries = 0

    def _has_died(self) -> bool:
        return False


class OwnServer(Server):
    """Starts at once, in the background. With ``home`` it keeps its history, and has a UI."""

    def __init__(self, home: Path | None = None, port: int = 0, has_ui: bool = False) -> None:
        self.login = _stored_login(home / LOGIN_FILE) if home else new_login()
        self.has_ui = has_ui or bool(home)
        # We bind the socket and hand it over, so that no other program can take the port between.
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise SetupError(f"cannot listen on port {port}: {error.strerror}") from None
        with listener:
            super().__init__(f"http://127.0.0.1:{listener.getsockname()[1]}/api")
            self.process = SupervisedProcess(
                "hca_flows.runtime.services.serve_prefect",
                str(listener.fileno()),
                *["--ui"] * self.has_ui,
                environment=lambda scratch: self._environment(home or scratch),
                pass_fds=[listener.fileno()],
            )

    def _environment(self, home: Path) -> dict[str, str]:
        return {
            "PREFECT_HOME": str(home),
            "PREFECT_PROFILE": "ephemeral",  # Prefect's own; the user's is not in this home
            "PREFECT_API_URL": self.url,
            "PREFECT_SERVER_API_AUTH_STRING": self.login,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home}/prefect.db",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
        }

    def dashboard(self) -> str:
        return f"{super().dashboard()}, with the login {self.login}"

    def settings(self) -> dict[str, Any]:
        return {
            "api.url": self.url,
            "api.auth_string": self.login,
            "logging.to_api.enabled": self.has_ui,
        }

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.is_running and time.monotonic() < deadline:
            if not probe(self.url):
                return
            time.sleep(0.05)
        raise BrokenOffError(f"our Prefect server did not start: {self.process.last_words()}")

    def _has_died(self) -> bool:
        return not self.process.is_running


def _stored_login(path: Path) -> str:
    """The same after a restart, so that a browser stays logged in."""
    path.touch(mode=0o600)
    if not path.read_text().strip():
        path.write_text(f"{new_login()}\n")
    return path.read_text().strip()


def probe(url: str) -> str | None:
    """What keeps this process from the server, if anything."""
    import httpx

    try:
        # Nothing secret is sent, so the certificate is Prefect's to check.
        health = httpx.URL(f"{url}/health").copy_with(userinfo=b"")
        answer = httpx.get(health, timeout=20, verify=False)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return describe_error(error)
    return f"HTTP status {answer.status_code}" if answer.is_server_error else None


def _refusal() -> str | None:
    """Why the current server will not work with Prefect's client, if it will not."""
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        if status in (401, 403):
            return f"refuses us ({status}); check PREFECT_API_KEY or PREFECT_API_AUTH_STRING"
        return f"answers with HTTP status {status}; its address should end in /api"
    except (httpx.HTTPError, ValueError, RuntimeError) as error:
        return f"cannot be used: {describe_error(error)}"
    return None


@contextmanager
def prefect_server(
    home: Path | None = None,
    port: int = 0,
    *,
    has_ui: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[Server]:
    """Make the user's server current, or else one of ours, for us and the tasks that we submit.

    ``meanwhile`` is called while ours starts.
    """
    with ExitStack() as stack:
        if url := configured_server():
            server = Server(url)
        else:
            server = OwnServer(home, port, has_ui)
            stack.enter_context(server.process)
            meanwhile()
            stack.callback(lambda: None if server.fault else flush_events())
        import httpx
        from prefect.settings import temporary_settings

        settings = stack.enter_context(temporary_settings(server.settings()))  # type: ignore[arg-type]
        server.wait()
        ended = threading.Event()
        stack.callback(ended.set)
        threading.Thread(target=server.watch, args=(ended, settings), daemon=True).start()
        try:
            yield server
        except Exception as error:
            server.check()  # whatever Prefect made of its death
            if isinstance(error, httpx.HTTPError):
                raise BrokenOffError(f"{server} failed: {describe_error(error)}") from None
            raise


def flush_events() -> None:
    """Prefect sends task states in the background; a process that ends too soon loses them."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)
