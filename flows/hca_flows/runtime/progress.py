"""A count that moves as work is done: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Hashable
from datetime import timedelta
from typing import Any

from hca_flows.messages import COUNTS

FIRST_PAUSE, LONGEST_PAUSE = 1, 60  # seconds between lines, which grow rarer as the work goes on


class Meter:
    """Any thread may ``show``. The time left is judged from when the count first moved."""

    def __init__(self, unit: str, quiet: bool) -> None:
        self.unit, self.quiet = unit, quiet
        self._began = self._last_line = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._bar: Any = None
        self._lock, self._text, self._written = threading.Lock(), "", ""

    def show(self, done: float, total: int) -> None:
        with self._lock:
            now = time.monotonic()
            unit = self.unit.removesuffix("s") if total == 1 else self.unit
            self._text = f"{int(done):,} of {total:,} {unit}{self._time_left(now, done, total)}"
            if not self.quiet and sys.stderr.isatty():
                self._bar = self._bar or _started_bar()
                self._bar.update(0, completed=done, total=total, description=self._text)
            pause = min(max((now - self._began) / 8, FIRST_PAUSE), LONGEST_PAUSE)
            is_last = bool(self._written) and done >= total
            if done >= 1 and (is_last or now - self._last_line >= pause):
                self._write_line()

    def close(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar, self.quiet = None, True

    def _time_left(self, now: float, done: float, total: int) -> str:
        if not done or done >= total:
            return ""
        then, before = self._first = self._first or (now, done)
        if now - then < 1 or done <= before:
            return ""
        rate = (done - before) / (now - then)
        return f", {rate:,.1f} a second, {timedelta(seconds=round((total - done) / rate))} left"

    def _write_line(self) -> None:
        if self._text != self._written:
            COUNTS.info("%s", self._text)
            if not self.quiet and not self._bar:
                print(self._text, file=sys.stderr, flush=True)
        self._written, self._last_line = self._text, time.monotonic()


def _started_bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = progress.SpinnerColumn(), progress.TimeElapsedColumn(), progress.BarColumn(20)
    bar = progress.Progress(
        *columns,
        "{task.description}",
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    bar.add_task("")
    bar.start()
    return bar


class Progress:
    """Of a run's images. The total is an estimate until the last shard has been listed.

    A batch goes through one stage after another, so it counts by the share of its work done.
    """

    def __init__(self, quiet: bool, partitions: int) -> None:
        self.partitions, self._meter = partitions, Meter("images", quiet)
        self._seen = self._expected = self._foreseen = self._done = 0
        self._under_way: dict[Hashable, float] = {}
        self._shown = 0.0

    @property
    def share(self) -> float:
        return self._shown / max(self._total(), 1)

    @property
    def sharing(self) -> float:
        """How many partitions the latest can share the workers with, counting itself.

        The first has them to itself. The last counts as a half, so that the run ends on short
        batches, and no worker is left to finish a long one alone.
        """
        return self.partitions - self._seen + 0.5 if self._seen > 1 else 1

    @property
    def whole_to_seen(self) -> float:
        """The factor from the partitions so far to an estimate for all."""
        return self.partitions / max(self._seen, 1)

    def note_partition(self) -> None:
        self._seen += 1

    def foresee(self, images: int) -> None:
        """The next calls of ``expect`` will add up to this, so the total can be shown now."""
        self._foreseen = self._expected + images
        self._show()

    def expect(self, images: int) -> None:
        self._expected += images
        self._show()

    def begin(self, batch: Hashable) -> None:
        self._under_way[batch] = 0

    def reach(self, batch: Hashable, images: float) -> None:
        """From any thread. A worker's word may come after its batch has ended."""
        if batch in self._under_way:
            self._under_way[batch] = images
            self._show()

    def end(self, batch: Hashable) -> None:
        del self._under_way[batch]

    def advance(self, images: int) -> None:
        self._done += images
        self._show()

    def close(self) -> None:
        self._meter.close()

    def _show(self) -> None:
        if total := self._total():
            reached = self._done + sum(list(self._under_way.values()))
            self._shown = min(max(self._shown, reached), total)
            self._meter.show(self._shown, total)

    def _total(self) -> int:
        return round(max(self._expected, self._foreseen) * self.whole_to_seen)
