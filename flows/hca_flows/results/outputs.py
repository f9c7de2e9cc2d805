"""A job's files in its output folder: which are current, and writing the documents."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from hca_flows.plan.batch import Context, Output, ShardOutput
from hca_flows.plan.fingerprint import reporting_code
from hca_flows.plan.job import Counts, Documents, Finished
from hca_flows.plan.keyed_job import KeyedJob
from hca_flows.results.state import RunState
from hca_flows.summary import Summary
from hca_storage.datasets.shards import Shard
from hca_storage.errors import InputError
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import DigestMemory, digest
from hca_storage.outputs.folder import OutputFolder
from hca_storage.outputs.manifest import (
    MANIFEST_FOLDER,
    ManifestEntry,
    commit_output,
    write_outputs,
)


class OutputWriter:
    """Reserving only looks, and raises ``InputError`` if the job would harm a file."""

    def __init__(self, first: KeyedJob, memory: DigestMemory, clean: bool) -> None:
        self.job, self.folder = first.job, Folder(str(first.job.out))
        if f"{self.folder.url}/".startswith(f"{memory.store.url}/"):
            raise InputError(f"--out {self.folder} is inside the store")
        self.files = OutputFolder(self.folder, memory, clean)
        maps = [first.step_of[each.node] for each in self.job.pictures if each.kind == "map"]
        self.variant = maps[0].stage_key if maps else ""
        self.admits_workers = self._writes_maps = False
        self._loose: tuple[RunState, list[Output]] | None = None

    def reserve_pictures(self, state: RunState, outputs: list[Output]) -> None:
        self._loose = state, outputs
        for output in outputs:
            hashes, names = state.keyed.input_hashes(output.step), state.keyed.job.dataset.names
            for item in _items_with(output, state):
                reserve = self.files.reserve if hashes[item] else self.files.keep
                reserve(output.file(names[item]), "" if output.kind == "preview" else self.variant)

    def reserve_rest(self, loose: RunState | None) -> None:
        """Once the stored failures are known, since documents list them."""
        for shard in self.job.shards:
            self.files.reserve(shard.name, self.variant)
        counts = loose.counts() if loose and not self.job.shards else None
        for documents in self.job.documents:
            for name in documents.expected(counts) if counts else documents.names:
                self.files.reserve(name, self.variant)
        if loose and counts:
            self.due_documents(loose.identity(), counts)
        self.files.check(self.variant, self._writes_maps)

    def due_pictures(
        self, state: RunState, output: Output, wanted: np.ndarray | None = None
    ) -> np.ndarray:
        """The items for which it must be written. Those not ``wanted`` are released."""
        names, hashes = state.keyed.job.dataset.names, state.keyed.input_hashes(output.step)
        due = np.zeros(len(names), dtype=bool)
        for item in filter(hashes.__getitem__, _items_with(output, state)):
            file = output.file(names[item])
            if wanted is None or wanted[item]:
                due[item] = self.files.is_due(file, output.key(hashes[item].decode()))
            else:
                self.files.release(file)
        self._writes_maps |= output.kind == "map" and bool(due.any())
        return due

    def shard_output(self, state: RunState, shard: Shard, content: str) -> ShardOutput:
        job, steps = state.keyed.job, state.keyed.step_of
        fields = {each.field: steps[each.node].stage_key for each in job.pictures if each.field}
        gate = (
            job.rating and job.min_confidence and [steps[job.rating].stage_key, job.min_confidence]
        )
        whole = digest(json.dumps([content, fields, gate or None]))
        unmade = np.flatnonzero(~state.usable(steps[job.pictures[0].node])).tolist()
        return ShardOutput(
            name=shard.name,
            kind=shard.kind,
            fields=list(fields),
            keys=job.dataset.details["key"],
            errors={item: state.failures[item].reason for item in unmade},
            content=f"{whole}-first{shard.limit}" if shard.limit else f"{whole}-all",
        )

    def is_shard_due(self, state: RunState, shard: Shard, content: str) -> bool:
        output = self.shard_output(state, shard, content)
        if len(output.errors) == len(output.keys):
            self.files.release(shard.name)
            return False
        whole = f"{output.content.partition('-')[0]}-all"
        if shard.limit and self.files.key_of(shard.name).startswith(whole):  # it has them, and more
            return False
        is_due = self.files.is_due(shard.name, output.key())
        self._writes_maps |= is_due
        return is_due

    def due_documents(self, identity: str, counts: Counts) -> list[Documents]:
        due = []
        for documents in self.job.documents:
            key, expected = _key(documents, identity), documents.expected(counts)
            if sum(self.files.is_due(name, key) for name in expected):
                due.append(documents)
            for name in set(documents.names).difference(expected) if self.job.shards else ():
                self.files.release(name)
        return due

    @contextmanager
    def open(self, context: Context) -> Iterator[None]:
        with self.files.locked():
            self.files.prepare()
            if not self.files.of_other_settings(self.variant):
                self.admit_workers(context)
            try:
                yield
            finally:
                with suppress(OSError):
                    self.folder.delete(context.token)

    def admit_workers(self, context: Context) -> None:
        """Let workers write. Files of other settings go first, so that the two never mix.

        Where there are such files, this waits for the run's first map: a run that cannot make
        any costs the folder nothing.
        """
        self.files.discard(self.files.of_other_settings(self.variant) - self._of_failed_items())
        self.folder.write(context.token, b"", sync=False)
        self.admits_workers = True

    def mark_outdated(self) -> None:
        """For what has come to light since the run began."""
        self.files.check(self.variant, self._writes_maps)
        self.files.mark_outdated()

    def _of_failed_items(self) -> set[str]:
        """The loose files that the run can no longer make."""
        if not self._loose:
            return set()
        state, outputs = self._loose
        return {
            output.file(state.keyed.job.dataset.names[item])
            for output in outputs
            for item in np.flatnonzero(~state.usable(output.step))
        }

    def tally(self, summary: Summary) -> None:
        """Enter what becomes of the files that were there before."""
        lost = self._of_failed_items()
        if summary.failures == summary.images:
            lost.update(name for documents in self.job.documents for name in documents.names)
        lost &= self.files.replaced
        left = set() if self.files.clean else set(filter(self.files.has, lost))
        summary.replaced = len(self.files.replaced - lost)
        summary.deleted = sorted(self.files.deleted | (lost - left))
        summary.outdated = sorted(self.files.outdated | left)

    def write_documents(self, finished: Finished, identity: str) -> None:
        due = self.due_documents(identity, finished.counts)
        self.mark_outdated()
        if due:
            logging.getLogger(__name__).info("Writing the report.")
        for documents in due if len(finished.done) else ():
            entry = ManifestEntry(documents.kind, self.variant, _key(documents, identity))
            files = documents.render(finished)
            small = {name: (entry, raw) for name, raw in files.items() if isinstance(raw, bytes)}
            write_outputs(self.folder, small)
            for name, write in files.items():
                if callable(write):
                    with self.folder.draft(name, MANIFEST_FOLDER) as draft:
                        write(draft)
                        commit_output(self.folder, name, entry, draft)


def _items_with(output: Output, state: RunState) -> Iterable[int]:
    if not output.only:
        return range(len(state.keyed))
    photos = state.keyed.job.dataset.files["image"]
    return (item for item, photo in enumerate(photos) if output.only(photo))


def _key(documents: Documents, identity: str) -> str:
    return digest(json.dumps([identity, documents.identity, reporting_code()]))
