"""The nights of a nightly evaluation. They hold their own scores, so ``gc`` cannot harm them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hca_storage.errors import InputError
from hca_storage.files.concurrency import each_at
from hca_storage.files.folders import Folder, locked
from hca_storage.files.hashing import digest
from hca_storage.files.locations import is_remote
from hca_storage.files.records import parse_record, write_record
from hca_storage.store.runs import Record, lease, leased_runs, new_run_id


class NightRunningError(InputError):
    """Another night of the same name holds the history."""


class History:
    """One evaluation's nights, and the baseline of each of its series (a method on a dataset)."""

    def __init__(self, store: Folder, name: str) -> None:
        self.store, self.name, self.below = store, name, f"nightly/{name}"

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep nights from overlapping, whoever starts them."""
        busy = NightRunningError(f"another night of {self.name} is running")
        if is_remote(self.store.url):  # no locks there: each takes a lease, then looks for others
            prefix = f"night-{digest(self.name)}-"
            with lease(self.store, own := prefix + new_run_id()):
                if any(name.startswith(prefix) for name in leased_runs(self.store) - {own}):
                    raise busy
                yield
        else:
            with locked(Path(self.store.url, self.below, ".lock"), busy):
                yield

    def nights(self) -> list[Record]:
        """Summaries, oldest first."""
        names = [f"nights/{name}" for name in self.store.names(f"{self.below}/nights")]
        return list(each_at(self.store.url, self._read, names))

    def put_night(self, summary: Record) -> None:
        self._write(f"nights/{summary['id']}.json", summary)

    def set_latest(self, series: dict[str, Record]) -> None:
        self._write("latest.json", series)

    def latest(self) -> dict[str, Record]:
        """The newest finished night's per-image scores, by series."""
        return self._read("latest.json")

    def baseline(self) -> dict[str, Record]:
        return self._read("baseline.json")

    def set_baseline(self, series: dict[str, Record]) -> None:
        self._write("baseline.json", series)

    def _write(self, name: str, content: Record) -> None:
        write_record(self.store, f"{self.below}/{name}", content)

    def _read(self, name: str) -> Record:
        try:
            content = parse_record(self.store.read(f"{self.below}/{name}"))
        except FileNotFoundError:
            return {}
        # Starting afresh from a damaged baseline would pass a regression in silence.
        if content is None:
            raise InputError(f"{self.store}/{self.below}/{name} is damaged; restore or delete it")
        return content


def baseline_runs(store: Folder) -> set[str]:
    baselines = (History(store, name).baseline() for name in store.names("nightly"))
    return {series["run"] for baseline in baselines for series in baseline.values()}
