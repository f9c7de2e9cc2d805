"""The bytes of a batch's files. A remote or packed one brings those of the items after it."""

from collections.abc import Iterable

from cachetools import LRUCache

from hca_flows.plan.batch import Batch, Item
from hca_storage.datasets.containers.reading import read_files
from hca_storage.files.locations import File

KEPT_BYTES = 128 << 20
AHEAD_BYTES = 32 << 20  # of inputs fetched before they are asked for


class Contents:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._kept: LRUCache[File, bytes] = LRUCache(KEPT_BYTES, getsizeof=len)
        self._last_size = AHEAD_BYTES + 1  # stands for that of loose files not fetched yet
        steps = [*batch.todo, *(output.step for output in batch.outputs)]
        self._roles = {source.role for step in steps for source in step.reads()}

    def of(self, item: Item, role: str) -> bytes:
        if (file := item.files[role]) in self._kept:
            return self._kept[file]
        ahead = (
            self._ahead_of(file, [item, *self.batch.following(item)]) if file.is_slow_alone else []
        )
        content, *others = read_files([file, *ahead])
        if isinstance(content, OSError):
            raise content
        if file.is_slow_alone:
            self._last_size = len(content)
            for each, raw in zip([file, *ahead], [content, *others], strict=True):
                if isinstance(raw, bytes) and len(raw) <= AHEAD_BYTES:
                    self._kept[each] = raw
        return content

    def forget(self) -> None:
        self._kept.clear()

    def _ahead_of(self, file: File, items: Iterable[Item]) -> list[File]:
        files = (
            each
            for item in items
            for role, each in item.files.items()
            if role in self._roles
            and each.is_slow_alone
            and each != file
            and each not in self._kept
        )
        ahead, room = [], AHEAD_BYTES
        for each in dict.fromkeys(files):
            if (room := room - ((each.place and each.place.size) or self._last_size)) < 0:
                break
            ahead.append(each)
        return ahead
