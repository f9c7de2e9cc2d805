"""Reading that must come before a plan, such as hashing, done by workers and not by the client."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

from hca_core.basics.phrases import counted
from hca_flows.errors import (
    BatchError,
    BrokenOffError,
    SetupError,
    WorkerDiedError,
    classified,
)
from hca_flows.options import Options
from hca_flows.runtime import loaded_code
from hca_flows.runtime.checks import cannot_reach
from hca_flows.runtime.executors.children import Children
from hca_flows.runtime.executors.cluster import Cluster
from hca_flows.runtime.executors.limits import SMALL_JOB, WORKER_MS, affordable_workers
from hca_flows.runtime.opaque import Opaque
from hca_flows.runtime.progress import Meter
from hca_flows.runtime.services.environment import private_environment
from hca_storage.files.concurrency import in_threads
from hca_storage.files.hashing import OfFiles
from hca_storage.store.format import attach_store

ATTEMPTS = 3
FILES_PER_ERRAND = 256
MOST_AT_ONCE = 32  # each one's answer waits in the client's memory

log = logging.getLogger(__name__)


class Errands(ExitStack):
    """Holds a command's store and workers. After ``wake``, any thread may ``call``."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.store = attach_store(options.store, create=not options.dry_run)
        self.cluster, self.children = Cluster(options), Children()
        local = options.workers or affordable_workers()
        self.at_once = MOST_AT_ONCE if options.is_remote else min(local, MOST_AT_ONCE)
        self._has_ended = self._is_awake = False
        self.is_under_way = False
        """Once it is, the count of images is all that is shown."""

    def __enter__(self) -> Self:
        for context in private_environment(), self.cluster, self.children:
            self.enter_context(context)
        return self

    def __exit__(self, *details: Any) -> Any:
        self._has_ended = True
        super().__exit__(*details)
        if isinstance(details[1], OSError):
            raise classified(details[1]) from None

    def glance(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For a look at a few files, which is not worth waiting in a job queue for."""
        if self._has_ended:
            return function(*arguments)
        return self._call(partial(function, *arguments))

    def wake(self, address: str) -> None:
        """Start or reach the user's cluster, and check that it can read the file at ``address``.

        Otherwise a worker without the photos' disk would report each of them as missing.
        """
        is_wanted = self.options.scheduler or (self.options.is_remote and not self.options.dry_run)
        if self._is_awake or not is_wanted:
            return
        workers = list(self.cluster.workers())
        self.cluster.run_on(workers, loaded_code.look)
        answers = self.cluster.run_on(workers, cannot_reach, address)
        faults = [f"worker {name} {fault}" for name, fault in answers.items() if fault]
        if faults and not cannot_reach(address):
            raise SetupError("\n".join(faults[:10]))
        self._is_awake = True

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Raises ``WorkerDiedError`` if it kills its worker each time."""
        return self._call(partial(function, argument))

    def spread(self, function: OfFiles, urls: list[str], doing: str, kind: str) -> Iterable[Any]:
        """``function(urls)``, a part at a time. ``kind`` is what the files are, such as masks."""
        parts = (urls[n : n + FILES_PER_ERRAND] for n in range(0, len(urls), FILES_PER_ERRAND))
        if not urls:
            return
        self.wake(urls[0])
        level = logging.DEBUG if self.is_under_way else logging.INFO
        log.log(level, "%s %s.", doing, counted(len(urls), kind))
        meter, done = Meter(f"{kind}s checked", self.options.quiet or self.is_under_way), 0
        try:
            for answers in self.map(partial(self.call, function), parts):
                if len(urls) > FILES_PER_ERRAND:
                    meter.show(done := done + len(answers), len(urls))
                yield from answers
        except WorkerDiedError:
            raise SetupError(
                "workers keep dying as they read the files; is memory short?"
            ) from None
        finally:
            meter.close()

    def expect_networks(self, new_files: int, cost_ms: float) -> None:
        """New files will probably need them, and torch can be imported while we plan."""
        if not (self.options.is_remote or self.options.dry_run):
            is_small = new_files <= (self.options.batch_size or SMALL_JOB)
            count = min(math.ceil(new_files * cost_ms / WORKER_MS), self.at_once)
            self.children.warm_up(count if is_small else 1, "torch")

    def expect_scoring(self, masks: int) -> None:
        """New masks must be hashed and scored, so the children for that may start together."""
        if not (self.options.is_remote or self.options.dry_run or self.is_under_way):
            count = min(math.ceil(masks / FILES_PER_ERRAND), self.at_once)
            self.children.warm_up(count, "hca_core.metrics.scores")

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """In order, and a little ahead of the caller."""
        return in_threads(function, items, self.at_once)

    def _call(self, errand: Callable[[], Any]) -> Any:
        on_cluster = self.options.scheduler or self.cluster.is_connected
        for attempt in range(1, ATTEMPTS + 1):
            if self._has_ended:
                break
            try:
                return self._on_cluster(errand) if on_cluster else self.children.call(errand)
            except (WorkerDiedError, BatchError):
                if attempt == ATTEMPTS:
                    raise
                time.sleep(0 if self._has_ended else attempt)
        raise BrokenOffError("the run has ended")

    def _on_cluster(self, errand: Callable[[], Any]) -> Any:
        from distributed import KilledWorker

        future = self.cluster.client.submit(_guarded, Opaque(errand), pure=False, priority=1)
        try:
            while not self._has_ended:
                try:
                    return future.result(timeout=2).content
                except TimeoutError:
                    self.cluster.workers()  # which breaks off if there is none for too long
        except KilledWorker:
            raise WorkerDiedError from None
        except CancelledError:
            raise BatchError("the connection to the Dask scheduler was lost") from None
        finally:
            future.release()
        raise BrokenOffError("the run has ended")


def _guarded(errand: Opaque[Callable[[], Any]]) -> Opaque[Any]:
    try:
        return Opaque(errand.content())
    except Exception as error:
        raise classified(error) from None
