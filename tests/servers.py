"""Real servers and hosts for the tests: PostgreSQL, Prefect, and network namespaces."""

import glob
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from support import TESTS, free_port, is_listening, program, require, wait_until


@contextmanager
def background(*command, log=None, **environment):
    with open(log or os.devnull, "ab") as output:  # noqa: PTH123
        process = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, "PYTHONPATH": TESTS, **environment},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        kill_group(process)


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def python(module, *arguments):
    return sys.executable, "-m", module, *arguments


@contextmanager
def postgresql():
    """The URL of an empty database on loopback."""
    folders = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])  # noqa: PTH207
    initdb, control = program("initdb", folders), program("pg_ctl", folders)
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def call(*command):
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        call(initdb, "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync")
        call(
            control,
            "-D",
            "data",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {port} -k {home} -F",
            "start",
        )
        try:
            yield f"postgresql+asyncpg://postgres@127.0.0.1:{port}/postgres"
        finally:
            call(control, "-D", "data", "-m", "immediate", "stop")


@contextmanager
def prefect_on_postgresql(host):
    port = free_port()
    with postgresql() as database, tempfile.TemporaryDirectory() as home:
        settings = {
            "PREFECT_HOME": home,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": database,
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_UI_STATIC_DIRECTORY": home + "/ui",
        }
        with background(
            *python("prefect", "server", "start", "--host", host, "--port", port), **settings
        ):
            wait_until(lambda: is_listening(port, host))
            yield f"http://{host}:{port}/api"


def ask(api, what, login=None, **body):
    answer = httpx.post(f"{api}/{what}/filter", json=body, auth=login, trust_env=False)
    return answer.raise_for_status().json()


@contextmanager
def http_server(respond):
    """Its URL. ``respond(request, body)`` gives (status, headers, body), or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # S3 clients wait for its "100 Continue"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if answer := respond(self, body):
                status, headers, content = answer
                self.send_response_only(status)
                for name, value in {"content-length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                with suppress(ConnectionError):  # the client may have given up
                    self.wfile.write(content * (self.command != "HEAD"))
            else:
                self.close_connection = True

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Network(ExitStack):
    """Hosts in their own network namespaces, on a bridge at which we are ``GATEWAY``."""

    GATEWAY = "10.213.77.1"

    def __enter__(self):
        require(os.geteuid() == 0, "needs root, for network namespaces")
        self.program, self.bridge = program("ip"), f"hca{os.getpid()}"
        self.ip(f"link add {self.bridge} type bridge", undo=f"link delete {self.bridge}")
        self.ip(f"address add {self.GATEWAY}/24 dev {self.bridge}")
        self.ip(f"link set {self.bridge} up")
        return self

    def ip(self, arguments, undo=None):
        subprocess.run([self.program, *arguments.split()], check=True)
        if undo:
            self.callback(subprocess.run, [self.program, *undo.split()])

    def add_host(self, number):
        name = f"{self.bridge}h{number}"
        self.ip(f"netns add {name}", undo=f"netns delete {name}")
        self.ip(
            f"link add {name} type veth peer name eth0 netns {name}", undo=f"link delete {name}"
        )
        self.ip(f"link set {name} master {self.bridge} up")
        self.ip(f"-n {name} address add {self.address(number)}/24 dev eth0")
        self.ip(f"-n {name} link set eth0 up")
        self.ip(f"-n {name} link set lo up")

    def address(self, number):
        return f"{self.GATEWAY.rpartition('.')[0]}.{number}"

    def on(self, number, private, *command):
        """The command on a host, where the folder ``private`` is its own and empty."""
        script = f'mount -t tmpfs tmpfs "{Path(private)}" && cd "{Path(private)}" && exec "$@"'
        return (
            self.program,
            "netns",
            "exec",
            f"{self.bridge}h{number}",
            "sh",
            "-c",
            script,
            "sh",
            *command,
        )

    def cut(self, number):
        self.ip(f"link set {self.bridge}h{number} down")
