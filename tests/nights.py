"""A small nightly evaluation."""

import re
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from hca_flows.evaluation.nightly.verdicts import verdict_of
from hca_storage.store.format import attach_store
from hca_storage.store.history import History
from servers import ask
from support import start_hca, wait_until

CONFIG = "nightly.toml"
ONCE = "nightly", CONFIG, "--once"


def write_config(nightly="", midpoint=0.5, store=".hca", method="bsca"):
    settings = f"finish.steepness = 12\nfinish.midpoint = {midpoint}\n" * (method == "bsca")
    Path(CONFIG).write_text(
        f"out = 'out'\nstore = '{store}'\n[nightly]\n{nightly}\n[datasets.discs]\nimages = 'data'\n"
        f"[methods.mine]\nmethod = '{method}'\n{settings}"
    )


def verdicts(store=".hca"):
    return [verdict_of(night) for night in History(attach_store(store), "nightly").nights()]


@contextmanager
def served(**environment):
    """The process, its server's address and login, and a function that starts a night now."""
    process = start_hca("nightly", CONFIG, PREFECT_RUNNER_POLL_FREQUENCY="1", **environment)
    try:
        greeting = process.stderr.readline().strip()
        url, file = re.search(
            r"(http://127\.0\.0\.1:\d+), with the login in (.*)", greeting
        ).groups()
        assert Path(file).stat().st_mode & 0o077 == 0
        api, login = f"{url}/api", tuple(Path(file).read_text().strip().split(":"))

        def start_night():
            (deployment,) = wait_until(lambda: ask(api, "deployments", login), pause=0.5)
            address = f"{api}/deployments/{deployment['id']}/create_flow_run"
            post = partial(httpx.post, address, json={}, auth=login, trust_env=False)
            wait_until(lambda: post().is_success, seconds=20, pause=1)  # SQLite may be busy

        yield process, api, login, start_night
    finally:
        if process.poll() is None:
            process.kill()
