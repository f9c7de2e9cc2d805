"""Reading any stored intermediate: for one image, or for all of a run's."""

import io
import os
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hca_core.basics.results import Result, expanded
from hca_storage.errors import DamagedPackError
from hca_storage.files.hashing import digest_file, input_hashes
from hca_storage.files.locations import Location, is_remote, to_url
from hca_storage.files.names import split_extension
from hca_storage.store.format import attach_store, default_store
from hca_storage.store.index import Index, Indexes
from hca_storage.store.notes import read_note
from hca_storage.store.runs import DAMAGED, Record, read_inputs, read_run, run_ids, tables_of

if TYPE_CHECKING:
    import pandas
    import xarray

STAGES_OF_A_PASS = "features", "superpixels", "prior", "subject", "sca", "cca"  # and not the finish
MAP = "map"  # stands for a method's last stage, whatever its name
KEPT_TABLES = 64


class StoreReader:
    """It reads each run's record once, and notices runs that end after it was opened.

    In each method, ``method`` and ``run`` narrow the search to a method's runs, or to one run's id.
    """

    def __init__(self, location: Location) -> None:
        self.folder = attach_store(location, must_exist=True)
        self._ended: dict[str, Record] = {}
        self._indexes = Indexes(self.folder, writable=False)
        self._inputs = lru_cache(KEPT_TABLES)(partial(read_inputs, self.folder))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreReader, (self.folder.url,)

    def runs(self) -> list[Record]:
        """The record of each run, newest first."""
        return list(self._records())

    def images(self, *, method: str | None = None, run: str | None = None) -> list[str]:
        """The names in the newest run."""
        tables = tables_of(self._newest(method, run))
        return [name for table in tables for name in self._inputs(table)[0]]

    def stages(self, *, method: str | None = None, run: str | None = None) -> list[str]:
        """Those of the newest run, inputs first."""
        steps = self._newest(method, run)["steps"]
        return list({step["stage"]: 0 for step in steps if not method or method in step["methods"]})

    def table(self, *, method: str | None = None, run: str | None = None) -> "pandas.DataFrame":
        """The newest run's table of all images, as in ``report/images.parquet``."""
        import pandas

        record, parts = self._newest(method, run), []
        if "tables" not in record:  # it did not end, or 0.2.0 made it
            return pandas.DataFrame({"image": self.images(run=record["id"])})
        for name in record["tables"]:
            if not (note := read_note(self.folder, name)):
                raise DamagedPackError(f"the table of run {record['id']} is lost; run it again")
            parts.append(pandas.read_parquet(io.BytesIO(note[1])))
        return pandas.concat(parts, ignore_index=True)

    def get(
        self,
        image: Location,
        stage: str,
        scale: int | str | None = None,
        *,
        method: str | None = None,
        run: str | None = None,
        crop: bool = False,
    ) -> Any:
        """What ``stage`` gave for ``image`` in the newest run that has both.

        Parameters
        ----------
        image
            The photo's path or URL, or its name in the run, such as ``"0001"``.
        scale
            Which of a stage's several results. Without it they all come, in a dict by scale.
        crop
            The second pass of ``--quality best``, which covers only a crop around the object.

        Raises ``KeyError`` if nothing fits, and ``DamagedPackError`` if it is damaged.
        """
        url, name = to_url(image), os.fspath(image)
        content = digest_file(url) if is_remote(url) or os.path.isfile(url) else None  # noqa: PTH113
        for record, steps in self._having(stage, scale, method, run, crop):
            for names, digests in map(self._inputs, tables_of(record)):
                if content:
                    rows = [row for column in digests.values() for row in _rows(column, content)]
                else:
                    rows = [names.index(n) for n in (name, split_extension(name)[0]) if n in names]
                if rows:
                    files = {role: column[rows[:1]] for role, column in digests.items()}
                    found = {label: self._read(s, files) for label, s in _by_label(steps).items()}
                    return found if len(found) > 1 else found.popitem()[1]
        raise KeyError(f"no run in {self.folder} has {stage!r} for {name}")

    def dataset(
        self,
        stage: str,
        scale: int | str | None = None,
        *,
        method: str | None = None,
        run: str | None = None,
        crop: bool = False,
    ) -> "xarray.Dataset":
        """What ``stage`` gave for every image of the newest run that has it, lazily on Dask.

        Images that failed are left out. The other arguments are those of ``get``.
        """
        from hca_storage.store.lazy_arrays import Column, lazy_dataset

        for record, steps in self._having(stage, scale, method, run, crop):
            wanted = _by_label(steps)
            roles = {role for step in steps for role in step["roles"]}
            parts = [t for t in map(self._inputs, tables_of(record)) if t[1].keys() >= roles]
            if not parts:
                continue
            columns = {}
            for label, step in wanted.items():
                of_parts = [input_hashes([each[r] for r in step["roles"]]) for _, each in parts]
                (index := self._indexes[step["recipe"]]).refresh()
                packs, failed = index.find(hashes := np.concatenate(of_parts))
                columns[label] = Column(step["recipe"], hashes, np.where(failed, "", packs))
            names = [name for each, _ in parts for name in each]
            found = lazy_dataset(self.folder, stage, names, columns)
            return found.assign_attrs(stage=stage, run=record["id"])
        raise KeyError(f"no run in {self.folder} has {stage!r}")

    def _records(self, method: str | None = None, run: str | None = None) -> Iterator[Record]:
        for run_id in run_ids(self.folder):
            if run not in (None, run_id):
                continue
            record = self._ended.get(run_id) or read_run(self.folder, run_id)
            if record and record["state"] != DAMAGED:
                if record["state"] != "running":
                    self._ended[run_id] = record
                if not method or any(method in step["methods"] for step in record["steps"]):
                    yield record

    def _newest(self, method: str | None, run: str | None) -> Record:
        if record := next(self._records(method, run), None):
            return record
        raise KeyError(f"{self.folder} has no such run")

    def _having(
        self, stage: str, scale: int | str | None, method: str | None, run: str | None, crop: bool
    ) -> Iterator[tuple[Record, list[Record]]]:
        for record in self._records(method, run):
            steps = [
                step
                for step in record["steps"]
                if stage == step["stage"] or (stage == MAP and _is_map(step, method))
                if scale is None or step["label"] == str(scale)
                if method is None or method in step["methods"]
                if _is_of_crop(step) == crop
            ]
            if steps:
                yield record, steps

    def _read(self, step: Record, digests: dict[str, np.ndarray]) -> Result:
        def attempt(index: Index) -> list[tuple[int, Result]]:
            if not digests.keys() >= set(step["roles"]):
                return []
            return list(index.read(input_hashes([digests[role] for role in step["roles"]])))

        try:
            results = attempt(self._indexes[step["recipe"]])
        except DamagedPackError:
            results = []
        if not results:  # the store may have changed since the index was read
            self._indexes.pop(step["recipe"], None)
            results = attempt(self._indexes[step["recipe"]])
        if not results:
            raise KeyError(f"{step['stage']!r} failed for that image, or is no longer stored")
        return expanded(results[0][1])


def open_store(location: Location | None = None) -> StoreReader:
    """Open a store for reading: by default ``HCA_STORE``, or else ``.hca``."""
    return StoreReader(location or default_store())


def _by_label(steps: list[Record]) -> dict[int | str, Record]:
    """A later pass replaces an earlier one."""
    if len({tuple(step["methods"]) for step in steps}) > 1:
        raise KeyError(f"several methods in that run have {steps[0]['stage']!r}; give a method")
    return {int(s["label"]) if s["label"].isdigit() else s["label"]: s for s in steps}


def _is_map(step: Record, method: str | None) -> bool:
    if "map_of" not in step:  # 0.2.0 did not say
        return bool(step["stage"] == "finish")
    return bool(method in step["map_of"] if method else step["map_of"])


def _is_of_crop(step: Record) -> bool:
    return "zoom.margin" in step["parts"] and step["stage"] in STAGES_OF_A_PASS


def _rows(column: np.ndarray, content: str) -> list[int]:
    return np.flatnonzero(column == content.encode()).tolist()
