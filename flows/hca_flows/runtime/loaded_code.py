"""The source that this process is running, which a file on disk may no longer show."""

import os
import sys
import time
from typing import Any

import psutil

from hca_flows.errors import SetupError
from hca_flows.plan.sources import ModuleSource, on_disk, source_file


def _start_of_process() -> float:
    started = psutil.Process().create_time()
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return started
    # psutil adds the time of booting in whole seconds, which is too coarse.
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + started - psutil.boot_time()


class LoadedCode:
    def __init__(self) -> None:
        self._looked = _start_of_process()
        self._imports: dict[str, tuple[Any, float]] = {}
        """Each module's spec, which a reload replaces, and the earliest that it was imported."""
        self._sources: dict[str, ModuleSource | None] = {}
        self.look()

    def look(self) -> bool:
        """Note which modules are new, and say if any is. The more often, the less is in doubt."""
        now, any_is_new = time.time(), False
        for name, module in sys.modules.copy().items():
            spec = vars(module).get("__spec__") if type(module) is type(os) else None
            if name not in self._imports or self._imports[name][0] is not spec:
                self._imports[name] = spec, self._looked
                self._sources.pop(name, None)
                any_is_new = True
        self._looked = now
        return any_is_new

    def read(self, module: str) -> ModuleSource | None:
        """Call ``look`` first. A module that is not imported yet will be as it is on disk."""
        if module not in self._imports:
            return on_disk(module)
        if module not in self._sources:
            source, path = on_disk(module), source_file(module)
            if path and path.stat().st_ctime > self._imports[module][1]:
                raise SetupError(
                    f"may have imported {module} before its file was changed; restart it"
                )
            self._sources[module] = source
        return self._sources[module]


LOADED = LoadedCode()


def look() -> None:
    """For a client to call on standing workers, before its job makes them import anything."""
    LOADED.look()
