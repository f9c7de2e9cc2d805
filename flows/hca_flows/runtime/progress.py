"""The progress bar of a run, whose total is an estimate until the last shard has been listed."""

import sys
from typing import Any

from tqdm import tqdm


class Progress:
    def __init__(self, quiet: bool, partitions: int) -> None:
        self.quiet, self.partitions = quiet, partitions
        self._seen = self._expected = self._done = 0
        self._bar: Any = None

    @property
    def share(self) -> float:
        return self._done / max(self._total(), 1)

    @property
    def sharing(self) -> int:
        """How many partitions may be under way at once."""
        return self.partitions if self._seen > 1 else 1

    def note_partition(self) -> None:
        self._seen += 1

    def expect(self, images: int) -> None:
        self._expected += images
        if self._bar is None:
            self._bar = tqdm(
                total=self._total(),
                unit=" images",
                disable=self.quiet,
                smoothing=0,  # batches end in bursts, so only the mean rate tells the time left
                mininterval=0.1 if sys.stderr.isatty() else 5,
            )

    def advance(self, images: int) -> None:
        self._done += images
        if self._bar is not None:
            self._bar.total = self._total()
            self._bar.update(images)

    def say(self, line: str) -> None:
        tqdm.write(line, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.total = self._total()
            self._bar.close()

    def _total(self) -> int:
        return self._expected * self.partitions // max(min(self._seen, self.partitions), 1)
