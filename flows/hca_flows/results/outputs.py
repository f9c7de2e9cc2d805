"""A job's files in its output folder: which are current, and writing the documents."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import numpy as np

from hca_flows.plan.batch import Context, Output
from hca_flows.plan.fingerprint import fingerprint
from hca_flows.plan.job import Documents, Finished
from hca_flows.results.state import RunState
from hca_flows.summary import Summary
from hca_storage.errors import InputError
from hca_storage.files.folders import Folder
from hca_storage.files.hashing import DigestMemory, digest
from hca_storage.outputs.folder import OutputFolder
from hca_storage.outputs.manifest import ManifestEntry, write_outputs


class OutputWriter:
    """Claiming only looks, and raises ``InputError`` if the job would harm a file."""

    def __init__(self, state: RunState, memory: DigestMemory, clean: bool) -> None:
        self.state, self.keyed, self.job = state, state.keyed, state.keyed.job
        self.folder = Folder(str(self.job.out))
        if f"{self.folder.url}/".startswith(f"{memory.store.url}/"):
            raise InputError(f"--out {self.folder} is inside the store")
        self.files = OutputFolder(self.folder, memory, clean)
        steps = self.keyed.step_of
        self._outputs = [Output(p.pattern, steps[p.node], p.kind) for p in self.job.pictures]
        self.variant = next((o.step.stage_key for o in self._outputs if o.kind == "map"), "")
        self.admits_workers = self._writes_maps = False
        self._identity = self._identify()

    def claim_pictures(self) -> dict[Output, np.ndarray]:
        """The items for which each must be written."""
        unwritten = {}
        for output in self._outputs:
            pairs = zip(self.job.dataset.names, self.keyed.input_hashes(output.step), strict=True)
            claims = (self._claim(output, name, input_hash.decode()) for name, input_hash in pairs)
            unwritten[output] = np.fromiter(claims, dtype=bool)
            self._writes_maps |= output.kind == "map" and bool(unwritten[output].any())
        return unwritten

    def _claim(self, output: Output, name: str, input_hash: str) -> bool:
        if input_hash:
            return self.files.claim(output.file(name), output.key(input_hash))
        self.files.keep(output.file(name), self.variant)
        return False

    def claim_documents(self) -> None:
        """Once the stored failures are known, since documents list them."""
        for documents in self.job.documents:
            key = self._key(documents)
            for name in documents.names:
                self.files.claim(name, key)
        self.files.check(self.variant, self._writes_maps)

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

    def _of_failed_items(self) -> set[str]:
        """The files that the run can no longer make."""
        names = self.job.dataset.names
        return {
            output.file(names[item])
            for output in self._outputs
            for item in np.flatnonzero(~self.state.usable(output.step))
        }

    def tally(self, summary: Summary) -> None:
        """Enter what becomes of the files that were there before."""
        lost = self._of_failed_items()
        if len(self.state.failures) == len(self.job.dataset):
            lost.update(name for documents in self.job.documents for name in documents.names)
        lost &= self.files.replaced
        left = set() if self.files.clean else set(filter(self.files.has, lost))
        summary.replaced = len(self.files.replaced - lost)
        summary.deleted = sorted(self.files.deleted | (lost - left))
        summary.outdated = sorted(self.files.outdated | left)

    def write_documents(self, finished: Finished) -> None:
        for documents in self.job.documents:
            key = self._key(documents)
            if not all(self.files.holds(name, key) for name in documents.names):
                entry = ManifestEntry(documents.kind, self.variant, key)
                files = documents.render(finished) if len(finished.done) else {}
                write_outputs(self.folder, {name: (entry, raw) for name, raw in files.items()})

    def _identify(self) -> str:
        job, keyed = self.job, self.keyed
        stage_keys = [[step.stage_key, step.roles] for step in keyed.steps]
        files = [
            digest(" ".join(f.name for f in files if f)) for files in job.dataset.files.values()
        ]
        contents = [digest(column.tobytes()) for column in keyed.digests.values()]
        parts = [
            version("hca-saliency"),
            job.command,
            list(job.maps),
            stage_keys,
            job.dataset.folders(),
            files,
            contents,
        ]
        return digest(json.dumps(parts))

    def _key(self, documents: Documents) -> str:
        code = fingerprint(getattr(documents.render, "func", documents.render)).digest
        failures = sorted((item, each.reason) for item, each in self.state.failures.items())
        return digest(json.dumps([self._identity, documents.identity, failures, code]))
