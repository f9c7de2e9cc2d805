"""A run's account of its partitions. Each finished one leaves a note, so a rerun can pass it by."""

import json
import math
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from hca_core.stage import Node
from hca_flows.errors import BrokenOffError
from hca_flows.plan.fingerprint import reporting_code
from hca_flows.plan.job import Finished, Job
from hca_flows.plan.keys import Step
from hca_flows.report.image_table import ColumnTypes, merged_types, table_part
from hca_flows.results.state import RunState
from hca_flows.results.totals import Totals, score_sums
from hca_flows.runtime.listings import Listed, recalled
from hca_flows.summary import Summary
from hca_storage.datasets.dataset import Dataset
from hca_storage.datasets.shards import Shard
from hca_storage.files.concurrency import each_at
from hca_storage.files.hashing import digest
from hca_storage.store.index import Indexes
from hca_storage.store.notes import read_note, write_note
from hca_storage.store.runs import write_inputs

REVIEWED = 5000  # of the shards' images, in the report
KEPT_FIELDS = "images", "failed", "scored", "resized", "resized_files", "no_subject"


class Position(NamedTuple):
    """Which partition of the run one is."""

    number: int
    shard: Shard | None = None
    content: str = ""
    """A hash of all that the shard holds."""
    listing: str = ""
    """The name of the note that lists the shard."""
    note: str = ""
    """The name of the note that sums the partition up."""


class Entry(NamedTuple):
    position: Position
    inputs: str
    """Its table in the store."""
    images: int
    outcome: str
    """Differs where the note's content does."""


class Ledger:
    def __init__(self, job: Job, summary: Summary, indexes: Indexes) -> None:
        self.job, self.indexes, self.store = job, indexes, indexes.store
        self.totals = Totals(summary)
        self._code = version("hca-saliency"), reporting_code()
        self._entries: dict[int, Entry] = {}
        self.column_types: ColumnTypes = {}

    def note_name(self, content: str, shard: Shard | None, steps: dict[Node, Step]) -> str:
        job = self.job
        keys = [step.stage_key for step in steps.values()]
        asked = [
            self._code,
            list(job.maps),
            [each.field for each in job.pictures],
            job.min_confidence,
        ]
        whose = shard and [shard.name, shard.limit]
        return digest(json.dumps([content, whose, keys, asked]))

    def recall(self, name: str, retry_failed: bool = False) -> dict[str, Any] | None:
        """The note of a partition that running again would not change."""
        head = note[0] if (note := read_note(self.store, name)) else None
        if not head or not head["is_final"] or (retry_failed and head["failed_rows"]):
            return None
        is_stored = all(self.indexes[key].has_packs(packs) for key, packs in head["packs"].items())
        return head if is_stored else None

    def write(
        self, name: str, state: RunState, part: Summary, finished: Finished, output: str = ""
    ) -> dict[str, Any]:
        keyed, (types, table) = state.keyed, table_part(finished)
        part.no_subject = int((finished.measures[finished.done, 3] == 0).sum())
        packs = {
            step.stage_key: self.indexes[step.stage_key].find(keyed.input_hashes(step))[0]
            for step in keyed.targets
        }
        head = {
            "summary": {field: getattr(part, field) for field in KEPT_FIELDS},
            "stages": list(part.stages),
            "sums": {method: score_sums(each) for method, each in finished.evaluations.items()},
            "failed_rows": sorted(state.failures),
            "is_final": all(failure.is_lasting for failure in state.failures.values()),
            "packs": {key: sorted(set(names) - {""}) for key, names in packs.items()},
            "column_types": types,
            "inputs": write_inputs(self.store, keyed.job.dataset.names, keyed.digests),
            "output": output,
        }
        write_note(self.store, name, head, table)
        return head

    def enter(self, position: Position, head: dict[str, Any]) -> None:
        self.column_types = merged_types(self.column_types, head["column_types"])
        outcome = digest(json.dumps([position.note, head["summary"]]))
        images = head["summary"]["images"]
        self._entries[position.number] = Entry(position, head["inputs"], images, outcome)

    def pass_by(self, position: Position, head: dict[str, Any]) -> None:
        """Enter a shard whose results were all reused."""
        part = Summary(**head["summary"])
        done = part.images - len(part.failed)
        part.stages = {stage: {"computed": 0, "reused": done} for stage in head["stages"]}
        self.enter(position, head)
        self.totals.add(part, head["sums"])

    def entries(self) -> list[Entry]:
        return [self._entries[number] for number in sorted(self._entries)]

    def identity(self) -> str:
        return digest(" ".join(entry.outcome for entry in self.entries()))

    def tables(self) -> Iterator[bytes]:
        """Each partition's rows of the table of images."""
        return (body for _, body in each_at(self.store.url, self._note, self._positions()))

    def sample(self) -> Iterator[Dataset]:
        """Images that did not fail, evenly from across the shards."""
        stride, start = math.ceil(sum(each.images for each in self.entries()) / REVIEWED) or 1, 0
        of_shards = [position for position in self._positions() if position.shard]
        for listed, failed in each_at(self.store.url, self._listed_and_failed, of_shards):
            count = len(range(listed.listing.head["samples"])[: listed.shard.limit])
            rows, start = np.arange(start, count, stride), (start - count) % stride
            if len(rows := np.setdiff1d(rows, failed)):
                yield listed.dataset(rows.tolist())

    def _positions(self) -> list[Position]:
        return [entry.position for entry in self.entries()]

    def _listed_and_failed(self, position: Position) -> tuple[Listed, list[int]]:
        assert position.shard
        listed = recalled(self.store, position.shard, position.listing)
        return listed, self._note(position)[0]["failed_rows"]

    def _note(self, position: Position) -> tuple[dict[str, Any], bytes]:
        if not (note := read_note(self.store, position.note)):
            raise BrokenOffError("the store has lost this run's notes")
        return note
