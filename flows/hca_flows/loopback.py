"""Keeping calls to this machine away from a web proxy, which Prefect's client would use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1,localhost"
SPELLINGS = "no_proxy", "NO_PROXY"


@contextmanager
def bypassing_proxies() -> Iterator[None]:
    """For this process, and for those that it starts meanwhile."""
    before = {name: os.environ.get(name) for name in SPELLINGS}
    given = next(filter(None, before.values()), "")
    if given != "*":
        os.environ.update(dict.fromkeys(SPELLINGS, f"{given},{LOOPBACK}".lstrip(",")))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
