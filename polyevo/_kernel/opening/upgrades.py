"""Better binaries for calls that an open one serves meanwhile."""

from collections.abc import Callable
from functools import partial

from polyevo._core.background import unbroken
from polyevo._core.locks import compiler_lock
from polyevo._core.settings import Settings, settings
from polyevo._kernel.opening.builder import BUILDER
from polyevo._kernel.slots import Slot, SlotKey, SlotOwner
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.loading import has_compiler

_MOST_DECLINED = 4096


class Upgrades:
    """Fills a kernel's slots in the background. What fails is not tried twice."""

    def __init__(self, kernel: SlotOwner, config: Settings) -> None:
        self._kernel, self._config = kernel, config
        self._declined: set[SlotKey] = set()
        self.is_cancelled = False

    def is_untried(self, key: SlotKey) -> bool:
        return key not in self._declined and not BUILDER.is_pending((self, key))

    def decline(self, key: SlotKey) -> None:
        if len(self._declined) >= _MOST_DECLINED:
            self._declined.clear()
        self._declined.add(key)

    def request(self, key: SlotKey, done: Callable[[], None]) -> None:
        """`done` runs within the compiler's lock, once the slot is filled."""
        if key not in self._declined:
            BUILDER.submit((self, key), partial(self._run, key, done))

    def _run(self, key: SlotKey, done: Callable[[], None]) -> None:
        try:
            self._fill(key, done)
        finally:
            if key not in self._kernel._slots:
                self.decline(key)

    def _fill(self, key: SlotKey, done: Callable[[], None]) -> None:
        with unbroken(), compiler_lock():
            if not self._is_wanted(key):
                return
            slot = Slot(self._kernel, key)  # with POLYEVO_TUNE_ON_MISS, this also queues its job
            disk = DiskCache(self._config.cache_dir)
            missing = [spec for spec in slot.specs if not spec.is_cached(disk)]
            if not self._config.refresh_seconds or (missing and not has_compiler(missing[0].target)):
                return
        if all(BUILDER.prebuild(spec, disk) for spec in missing):
            with unbroken(), compiler_lock():
                if self._is_wanted(key):
                    slot.fill()
                    done()

    def _is_wanted(self, key: SlotKey) -> bool:
        return (
            not self.is_cancelled and key not in self._kernel._slots and settings().cache_dir == self._config.cache_dir
        )
