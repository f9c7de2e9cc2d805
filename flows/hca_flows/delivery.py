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
            claims = (self.files.claim(output.file(n), output.key(s.decode())) for n, s in pairs)
            planner.unwritten[output] = np.fromiter(claims, dtype=bool)
        self._identity = self._identify()

    def claim_documents(self) -> None:
        """Once the stored failures are known, since documents list them."""
        for documents in self.job.documents:
            key = self._key(documents)
            for name in documents.names:
                self.files.claim(name, key)
        self.files.check(self.variant)

    @contextmanager
    def open(self, context: Context) -> Iterator[None]:
        with self.files.locked():
            self.files.prepare()
            self.folder.write(context.token, b"", sync=False)
            try:
                yield
            finally:
                with suppress(OSError):
                    self.folder.delete(context.token)

    def write_documents(self, finished: Finished) -> None:
        for documents in self.job.documents:
            key = self._key(documents)
            if not all(self.files.holds(name, key) for name in documents.names):
                receipt = Receipt("report", self.variant, key)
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
