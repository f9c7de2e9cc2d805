"""What a run says as it goes: lines on standard error, and in a log file if one is asked for.

Our modules log as any do. ``INFO`` is for everyone, and ``DEBUG`` is what ``--verbose`` adds.
"""

import functools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ParamSpec, TypeVar

from hca_flows.errors import SetupError, classified
from hca_flows.options import Options
from hca_storage.files.redaction import printable, redact

PACKAGES = "hca_core", "hca_storage", "hca_flows"
KEYS = "quiet", "verbose", "log_file"
COUNTS = logging.getLogger("hca_flows.counts")
"""For what a terminal shows in another way: the count, and the error that ends a run."""

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_installed = threading.Lock()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, redact(super().format(record)).split("\n")))


class _Screen(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)  # the bar replaces sys.stderr


@contextmanager
def messages(options: Options) -> Iterator[None]:
    """The outermost use in a process decides."""
    with ExitStack() as stack:
        if _installed.acquire(blocking=False):
            stack.callback(_installed.release)
            _install(options, stack)
        yield


def _install(options: Options, stack: ExitStack) -> None:
    level = logging.DEBUG if options.verbose else logging.INFO
    screen = _Screen(logging.WARNING if options.quiet else level)
    screen.setFormatter(_Formatter("%(asctime)s %(message)s" if options.verbose else None, "%X"))
    screen.addFilter(lambda record: record.name != COUNTS.name)
    handlers: list[logging.Handler] = [screen]
    if options.log_file:
        try:
            Path(options.log_file).parent.mkdir(parents=True, exist_ok=True)
            handlers.append(file := logging.FileHandler(options.log_file, encoding="utf-8"))
        except OSError as error:
            raise SetupError(f"cannot write the log {options.log_file}: {error.strerror}") from None
        file.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
        stack.callback(file.close)
    for logger in map(logging.getLogger, PACKAGES):
        stack.callback(logger.setLevel, logger.level)
        stack.callback(setattr, logger, "propagate", logger.propagate)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        for handler in handlers:
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
    stack.push(_log_the_end)


def _log_the_end(kind: object, error: BaseException | None, traceback: object) -> None:
    if error:
        COUNTS.error("%s", classified(error) if isinstance(error, Exception) else "Interrupted.")


def with_messages(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a function that takes ``Options`` as keywords."""

    @functools.wraps(function)
    def reporting(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        with messages(Options().updated({key: keywords[key] for key in KEYS if key in keywords})):
            return function(*arguments, **keywords)

    return reporting
