"""Small jobs in plain child processes, which start far sooner than Prefect and Dask."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from hca_flows.errors import WorkerDiedError, classified
from hca_flows.plan.batch import Batch, OnDone, OnProgress
from hca_flows.runtime.services.environment import collect_garbage_less_often
from hca_flows.runtime.services.supervised import SupervisedProcess
from hca_flows.runtime.worker import at_most_every, run_batch

STANDARD_ERROR = 2


class Child:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = SupervisedProcess(
                "hca_flows.runtime.executors.children",
                str(theirs.fileno()),
                pass_fds=[theirs.fileno()],
                stdout=STANDARD_ERROR,  # standard output may be for --json
                stderr=STANDARD_ERROR,
            )
        self.is_alive = True

    def call(
        self, function: Callable[..., Any], *arguments: Any, on_progress: OnProgress | None = None
    ) -> Callable[[], Any]:
        """Wait for the call to end; what comes back gives its result, or raises its error."""
        try:
            self.connection.send((function, arguments, bool(on_progress)))
            while isinstance(reply := self.connection.recv(), float) and on_progress:
                on_progress(reply)
            result, error = reply
        except (EOFError, OSError):
            self.is_alive = False
            result, error = None, WorkerDiedError()
        except Exception as unsendable:
            result, error = None, unsendable

        def answer() -> Any:
            if error:
                raise error
            return result

        return answer


class Children:
    """An executor of ``count`` batches at once. A child is started when none is idle."""

    def __init__(self) -> None:
        self.count = 1
        self._started: list[Child] = []
        self._idle: list[Child] = []

    def slots(self) -> int:
        return self.count

    def has_accelerators(self) -> bool:
        return False

    def check(self, batch: Batch) -> None:
        """They share our machine, so there is nothing to check."""

    def show_progress(self, share: float) -> None:
        """Only a Prefect server would show it."""

    def submit(self, batch: Batch, on_done: OnDone, on_progress: OnProgress) -> None:
        child = self._take()
        attend = partial(self._attend, child, run_batch, batch, on_progress=on_progress)
        threading.Thread(target=lambda: on_done(attend()), daemon=True).start()

    def call(self, function: Callable[[], Any]) -> Any:
        return self._attend(self._take(), function)()

    def warm_up(self, count: int, module: str) -> None:
        """Have that many import a module while we plan. Their next call waits its turn."""
        children = [self._take() for _ in range(count)]
        for child in children:
            with contextlib.suppress(OSError):  # that call will find it dead
                child.connection.send(module)
        self._idle += children

    def stop_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().process.stop()

    def _attend(self, child: Child, *call: Any, **listening: OnProgress) -> Callable[[], Any]:
        answer = child.call(*call, **listening)
        if child.is_alive:
            self._idle.append(child)
        return answer

    def _take(self) -> Child:
        with contextlib.suppress(IndexError):  # another thread may take the last
            return self._idle.pop()
        self._started.append(child := Child())
        return child

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *details: object) -> None:
        for child in self._started:
            child.process.dismiss()
        for child in self._started:
            child.process.stop()


def _serve(connection: Connection) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            if isinstance(message := connection.recv(), str):
                importlib.import_module(message)
                continue
            function, arguments, is_watched = message
            more = {"on_progress": at_most_every(0.05, connection.send)} if is_watched else {}
            try:
                connection.send((function(*arguments, **more), None))
            except Exception as error:
                connection.send((None, classified(error)))


if __name__ == "__main__":
    collect_garbage_less_often()
    _serve(Connection(int(sys.argv[1])))
