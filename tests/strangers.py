"""Other users of the machine."""

import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from support import TESTS, program, require

ANN, BOB, TEAM = 61001, 61002, 61000

# What it makes of each port: the answer to a plain request, and to Dask's TLS without a key.
KNOCK = """
import socket, ssl, sys
def hear(port, wrap, request):
    try:
        with wrap(socket.create_connection(("127.0.0.1", port), timeout=10)) as line:
            line.sendall(request)
            return line.recv(12)
    except OSError:
        return b""
anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
for port in map(int, sys.argv[1:]):
    request = b"POST /api/flow_runs/filter HTTP/1.0\\r\\n\\r\\n"
    plain = hear(port, lambda line: line, request)
    is_tls_alert = plain[:1] == b"\\x15"
    print(b"" if is_tls_alert else plain, hear(port, anonymous.wrap_socket, b""))
"""


def as_user(uid):
    """What to put before a command, for a user in TEAM with umask 022 and no home.

    Root's Python may lie in a private folder, so the command gets its own view of the disk, in
    which just the needed parts of such folders can be reached.
    """
    require(os.geteuid() == 0, "needs root, to be other users")
    needed = {Path(each).resolve() for each in (sys.base_prefix, Path(TESTS).parent, Path.cwd())}
    needed |= {Path(HF_HOME)} if Path(HF_HOME).exists() else set()
    private = {}
    for path in sorted(needed):
        closed = [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]
        if closed:
            private.setdefault(closed[-1], []).append(path)
    lines = ["umask 022"]
    for folder, paths in private.items():
        lines.append("mount -t tmpfs -o mode=755 tmpfs /mnt")
        for path in paths:
            inside = shlex.quote(str("/mnt" / path.relative_to(folder)))
            lines.append(f"mkdir -p {inside} && mount --bind {shlex.quote(str(path))} {inside}")
        lines.append(f"mount --move /mnt {shlex.quote(str(folder))}")
    lines.append(f'cd {shlex.quote(str(Path.cwd()))} && exec "$@"')
    become = "setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={TEAM}"
    homeless = "env", "-u", "PREFECT_HOME", "HOME=/nonexistent", f"HF_HOME={HF_HOME}"
    return program("unshare"), "--mount", "sh", "-ec", "\n".join(lines), "sh", *become, *homeless


def assert_all_ask_for_credentials(processes):
    """A stranger knocks at each port that they listen on. Returns how many there are."""
    sockets = [c for each in processes for c in each.net_connections() if c.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    ports = {str(each.laddr.port) for each in sockets}
    Path.cwd().chmod(0o755)
    answers = subprocess.check_output(
        [*as_user(BOB), sys.executable, "-c", KNOCK, *ports], text=True
    )
    assert set(answers.splitlines()) <= {"b'' b''", "b'HTTP/1.1 401' b''"}
    return len(ports)
