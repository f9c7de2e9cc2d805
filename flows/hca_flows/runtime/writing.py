"""A worker's outputs: loose pictures, or a whole shard."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from hca_flows.plan.batch import Failure, Item, Output, ShardOutput
from hca_flows.results.annotations import ANNOTATIONS
from hca_flows.runtime.values import Values
from hca_storage.errors import BadFileError
from hca_storage.files.folders import Folder
from hca_storage.images.encoding import encode_picture
from hca_storage.outputs.manifest import (
    MANIFEST_FOLDER,
    ManifestEntry,
    commit_output,
    write_outputs,
)
from hca_storage.outputs.shards import ERROR, WRITERS, OutputSample

WAITING_BYTES = 32 << 20  # of pictures yet to be written


class Writing:
    def __init__(self, values: Values, on_picture: Callable[[], None]) -> None:
        self._on_picture = on_picture
        self.values, self.batch, self.outcome = values, values.batch, values.outcome
        self.out = Folder(str(self.batch.context.out))
        self._wanted: dict[int, list[Output]] = defaultdict(list)
        for output, items in self.batch.outputs.items():
            for item in items:
                self._wanted[item.number].append(output)

    def write(self) -> None:
        if not self.out.exists(self.batch.context.token):
            self.outcome.is_written = False
        elif self.batch.shard:
            self._write_shard(self.batch.shard)
        else:
            self._write_loose()

    def _write_loose(self) -> None:
        files: dict[str, tuple[ManifestEntry, bytes]] = {}
        owners: dict[str, int] = {}
        refused: dict[str, OSError] = {}
        waiting = 0
        for item in self.batch.items:
            for output, content in self._encoded(item).items():
                name, key = output.file(item.name), output.key(item.key(output.step)[1])
                files[name] = ManifestEntry(output.kind, self.batch.context.variant, key), content
                owners[name], waiting = item.number, waiting + len(content)
            if waiting > WAITING_BYTES or item is self.batch.items[-1]:
                with self.outcome.timing("pictures"):
                    write_outputs(self.out, files, refused)
                files, waiting = {}, 0
        for name, error in refused.items():
            failure = Failure("", f"cannot write {name}: {error.strerror}")
            self.outcome.failures.setdefault(owners[name], failure)

    def _write_shard(self, shard: ShardOutput) -> None:
        errors = dict(shard.errors)

        def samples() -> Iterator[OutputSample]:
            for key, item in zip(shard.keys, self.batch.items, strict=True):
                fields = {output.field: raw for output, raw in self._encoded(item).items()}
                if failure := self.outcome.failures.get(item.number):
                    errors.setdefault(item.number, failure.reason)
                if item.number in errors:
                    fields = {ERROR: errors[item.number].encode(errors="replace")}
                yield OutputSample(key, fields)

        with self.out.draft(shard.name, MANIFEST_FOLDER) as draft:
            WRITERS[shard.kind](draft, samples(), shard.fields)
            key = shard._replace(errors=errors).key()
            entry = ManifestEntry("map", self.batch.context.variant, key)
            commit_output(self.out, shard.name, entry, draft)

    def _encoded(self, item: Item) -> dict[Output, bytes]:
        credits, files = cache(partial(self.values.credits, item)), {}
        with self.values.holding_large():  # all of an item's pictures from one decoding
            for output in self._wanted[item.number]:
                try:
                    result: Any = self.values.get(output.step, item)
                    with self.outcome.timing("pictures"):
                        if annotate := ANNOTATIONS.get(output.field):
                            files[output] = json.dumps(annotate(result)).encode()
                        else:
                            kept = credits() if output.shows_photo else None
                            kind = (output.field or output.pattern).rpartition(".")[2]
                            files[output] = encode_picture(result, kind, credits=kept)
                except Failure as error:
                    self.outcome.failures.setdefault(item.number, error)
                except BadFileError as error:
                    self.outcome.failures.setdefault(item.number, Failure("", str(error)))
                self._on_picture()
        return files
