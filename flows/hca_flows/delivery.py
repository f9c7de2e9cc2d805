"""A job's files in its output folder: which are current, and writing the documents."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version

import numpy as np

from hca_core.stage import Node
from hca_flows.batch import Context, Output
from hca_flows.fingerprint import fingerprint
from hca_flows.job import Documents, Finished, Job
from hca_flows.planner import Planner
from hca_flows.steps import Step
from hca_flows.summary import Summary
from hca_storage.digests import DigestMemory, digest
from hca_storage.errors import InputError
from hca_storage.folders import Folder
from hca_storage.outputs import OutputFolder
from hca_storage.receipts import Receipt, deliver


class Delivery:
    """Making one only looks, and raises ``InputError`` if the job would harm a file."""

    def __init__(
        self, job: Job, steps: dict[Node, Step], planner: Planner, memory: DigestMemory, clean: bool
    ) -> None:
        self.job, self.planner = job, planner
        self.folder = Folder(str(job.out))
        if f"{self.folder.url}/".startswith(f"{planner.store.url}/"):
            raise InputError(f"--out {self.folder} is inside the store")
        self.files = OutputFolder(self.folder, memory, clean)
        outputs = [Output(each.pattern, steps[each.node], each.kind) for each in job.pictures]
        self.variant = next((each.step.recipe for each in outputs if each.kind == "map"), "")
        for output in outputs:
            pairs = zip(job.dataset.names, planner.subjects(output.step), strict=True)
            claims = (self._claim(output, name, subject.decode()) for name, subject in pairs)
            planner.unwritten[output] = np.fromiter(claims, dtype=bool)
        self._outputs, self._identity = outputs, self._identify()
        self._writes_maps = any(planner.unwritten[o].any() for o in outputs if o.kind == "map")

    def _claim(self, output: Output, name: str, subject: str) -> bool:
        if subject:
            return self.files.claim(output.file(name), output.key(subject))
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

    def _of_failed_items(self) -> set[str]:
        """The files that the run can no longer make."""
        names, planner = self.job.dataset.names, self.planner
        return {
            output.file(names[item])
            for output in self._outputs
            for item in np.flatnonzero(~planner.usable(output.step))
        }

    def tally(self, summary: Summary) -> None:
        """Enter what becomes of the files that were there before."""
        lost = self._of_failed_items()
        if len(self.planner.failures) == len(self.job.dataset):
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
                receipt = Receipt(documents.kind, self.variant, key)
                files = documents.render(finished) if len(finished.done) else {}
                deliver(self.folder, {name: (receipt, raw) for name, raw in files.items()})

    def _identify(self) -> str:
        job, planner = self.job, self.planner
        recipes = [[step.recipe, step.roles] for step in planner.steps]
        files = [
            digest(" ".join(f.name for f in files if f)) for files in job.dataset.files.values()
        ]
        contents = [digest(column.tobytes()) for column in planner.digests.values()]
        parts = [
            version("hca-saliency"),
            job.command,
            list(job.maps),
            recipes,
            job.dataset.folders(),
            files,
            contents,
        ]
        return digest(json.dumps(parts))

    def _key(self, documents: Documents) -> str:
        code = fingerprint(getattr(documents.render, "func", documents.render).__module__)
        failures = sorted(self.planner.failures.items())
        return digest(json.dumps([self._identity, documents.identity, failures, code]))
