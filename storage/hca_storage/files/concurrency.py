"""Overlapping the waits for a distant file system."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from hca_storage.files.locations import is_remote

REQUESTS = 16

Given = TypeVar("Given")
Found = TypeVar("Found")


def in_threads(
    function: Callable[[Given], Found], items: Iterable[Given], threads: int
) -> Iterator[Found]:
    """Like ``map``. Unlike an executor's, it runs no further ahead than it has threads."""
    running: deque[Future[Found]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def each_at(
    url: str, function: Callable[[Given], Found], items: Iterable[Given], requests: int = REQUESTS
) -> Iterator[Found]:
    """``map`` for a function that reads or writes at ``url``: several at once if that is remote."""
    return in_threads(function, items, requests) if is_remote(url) else map(function, items)
