"""Reading any stored intermediate, by image and stage."""

import os
from typing import Any

import numpy as np

from hca_core.basics.results import Result, dequantise
from hca_storage.files.folders import Location, is_remote, to_url
from hca_storage.files.hashing import digest_file, input_hashes
from hca_storage.files.names import split_extension
from hca_storage.store.format import attach_store, default_store
from hca_storage.store.index import Index
from hca_storage.store.runs import Record, read_inputs, read_runs, tables_of

STAGES_OF_A_PASS = "features", "superpixels", "prior", "sca", "cca"  # not the whole photo's finish


class StoreReader:
    def __init__(self, location: Location) -> None:
        self.folder = attach_store(location, must_exist=True)

    def runs(self) -> list[Record]:
        """The record of each run, newest first."""
        return list(read_runs(self.folder))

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
        method, run
            Look only at runs of this method, or at the run with this id.
        crop
            The second pass of ``--quality best``, which covers only a crop around the object.

        Raises ``KeyError`` if nothing fits, and ``DamagedPackError`` if it is damaged.
        """
        url, name = to_url(image), os.fspath(image)
        content = digest_file(url) if is_remote(url) or os.path.isfile(url) else None  # noqa: PTH113
        for record in read_runs(self.folder):
            steps = [
                step
                for step in record["steps"]
                if step["stage"] == stage and (scale is None or step["label"] == str(scale))
                if method is None or method in step["methods"]
                if _is_of_crop(step) == crop
            ]
            if not steps or run not in (None, record["id"]):
                continue
            for table in tables_of(record):
                names, digests = read_inputs(self.folder, table)
                if content:
                    rows = [row for column in digests.values() for row in _rows(column, content)]
                else:
                    rows = [names.index(n) for n in (name, split_extension(name)[0]) if n in names]
                if rows:
                    return self._read(
                        steps, {role: each[rows[:1]] for role, each in digests.items()}
                    )
        raise KeyError(f"no run in {self.folder} has {stage!r} for {name}")

    def _read(self, steps: list[Record], digests: dict[str, np.ndarray]) -> Any:
        found: dict[int | str, Result] = {}
        if len({tuple(step["methods"]) for step in steps}) > 1:
            raise KeyError(f"several methods in that run have {steps[0]['stage']!r}; give a method")
        for step in steps:  # a later pass replaces an earlier one
            label = int(step["label"]) if step["label"].isdigit() else step["label"]
            wanted = input_hashes([digests[role] for role in step["roles"]])
            results = [result for _, result in Index(self.folder, step["recipe"]).read(wanted)]
            if not results:
                raise KeyError(f"{step['stage']!r} failed for that image, or is no longer stored")
            found[label] = _expanded(results[0])
        return found if len(found) > 1 else found.popitem()[1]


def open_store(location: Location | None = None) -> StoreReader:
    """Open a store for reading: by default ``HCA_STORE``, or else ``.hca``."""
    return StoreReader(location or default_store())


def _is_of_crop(step: Record) -> bool:
    return "zoom.margin" in step["parts"] and step["stage"] in STAGES_OF_A_PASS


def _rows(column: np.ndarray, content: str) -> list[int]:
    return np.flatnonzero(column == content.encode()).tolist()


def _expanded(result: Result) -> Result:
    """Turn 8-bit features back into numbers."""
    if not isinstance(result, dict):
        return result
    ranges = {f"{name}_range" for name in result}
    return {
        name: dequantise(result, name) if f"{name}_range" in result else array
        for name, array in result.items()
        if name not in ranges
    }
