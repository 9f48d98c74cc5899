"""Which options a workload's first call in this process uses.

The source, which is the server or else the local store, is asked first, so that a result tuned since is found. The disk
cache holds its last answer, for when it has none or cannot be reached. Where there is a server, the process then keeps
asking in the background, and takes what is tuned later.
"""

import json
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from polyevo import _revalidation
from polyevo._compiled import compiler_lock
from polyevo._core.background import unbroken
from polyevo._core.notices import warn
from polyevo._core.privacy import close_folders
from polyevo._core.records import Device, Workload
from polyevo._core.settings import Settings
from polyevo._generation import Choice
from polyevo.dsl.program import Program
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.tuner.trials import Task

if TYPE_CHECKING:
    from polyevo.service.results import Best

Adopt = Callable[[Workload, Device, Choice], None]

RETRY_SECONDS = 30.0
_SLOW_SECONDS = 0.25

# Sources that have failed, and not answered since. One that failed slowly has the time of its next retry, which runs
# in the background; one that failed at once has None, and costs so little that every lookup asks it.
_failed: dict[str, float | None] = {}


def look_up(
    workload: Workload, device: Device, config: Settings, program: Program | None = None, adopt: Adopt | None = None
) -> Choice:
    """Never fails: the last resort is the default.

    With `program` and `adopt`, a kernel's method, a miss may queue a job and later results are handed to the kernel.
    """
    close_folders(config)
    best = _ask(partial(_query, workload, device, config), config)
    choice = _choose(best, workload, device, DiskCache(config.cache_dir))
    if program and adopt and (config.server or config.tune_on_miss):
        _Follower(program, workload, device, config, weakref.WeakMethod(adopt), best, choice).start()
    return choice


@dataclass
class _Follower:
    """Keeps one kernel's workload up to date with the source."""

    program: Program
    workload: Workload
    device: Device
    config: Settings
    adopt: "weakref.WeakMethod[Adopt]"  # so that a kernel which is dropped is no longer asked about
    known: "Best | None"
    choice: Choice

    def start(self) -> None:
        if self.config.source not in _failed:
            self._report_miss()
        if self.config.refresh_seconds:
            _revalidation.watch(self._key, self.config.source, self, self.config.refresh_seconds)

    def __call__(self) -> bool:
        if (adopt := self.adopt()) is None:
            return False
        self.known = _in_background(partial(_query, self.workload, self.device, self.config, self.known), self.config)
        note_answer(self.config)
        # A nearer neighbour is not known to be faster, and is not worth a compilation in every process.
        if self.known and self.known.origin == "tuned":
            self._take(Choice("tuned", self.known.options.values), adopt)
        self._report_miss()
        return True

    @property
    def _key(self) -> Hashable:
        return self.adopt, self.workload.key, self.device.id

    def _take(self, choice: Choice, adopt: Adopt) -> None:
        if choice == self.choice:
            return
        with unbroken(), compiler_lock():
            if not _revalidation.is_watching(self._key, self):  # a later lookup knows better
                return
            try:
                adopt(self.workload, self.device, choice)
            except Exception as error:
                warn(f"{self.program.name} keeps its options, since the newly tuned ones do not build: {error}")
            else:
                remember(self.workload, self.device, choice, DiskCache(self.config.cache_dir))
            finally:
                self.choice = choice  # even if it does not build, which is not tried twice

    def _report_miss(self) -> None:
        if self.config.tune_on_miss and self.choice.origin != "tuned":
            from polyevo._misses import queue_job

            queue_job(self.program, Task(self.workload, self.device), self.config)


def remember(workload: Workload, device: Device, choice: Choice, disk: DiskCache) -> None:
    disk.put(_key(workload, device), json.dumps([choice.origin, dict(choice.values)]).encode())


def note_answer(config: Settings) -> None:
    """The source has just been seen to work."""
    _failed.pop(config.source, None)


def _choose(best: "Best | None", workload: Workload, device: Device, disk: DiskCache) -> Choice:
    found = Choice(best.origin, best.options.values) if best else None
    remembered = _remembered(workload, device, disk)
    if found is None or (remembered and (remembered.origin, found.origin) == ("tuned", "nearest")):
        return remembered or Choice("default")
    if found != remembered:
        remember(workload, device, found, disk)
    return found


def _remembered(workload: Workload, device: Device, disk: DiskCache) -> Choice | None:
    entry = disk.get(_key(workload, device))
    return Choice(*json.loads(entry)) if entry else None


def _key(workload: Workload, device: Device) -> str:
    return cache_key("choice", workload.key, device.id)


def _query(workload: Workload, device: Device, config: Settings, known: "Best | None" = None) -> "Best | None":
    if config.server:
        from polyevo import _remote_lookup

        return _remote_lookup.find_best(config.server, config.read_token or config.token, workload, device, known)
    from polyevo.service import local

    return local.find_best(workload, device, config.database_url)


def _in_background(query: "Callable[[], Best | None]", config: Settings) -> "Best | None":
    with nullcontext() if config.server else unbroken():
        return query()


def _ask(query: "Callable[[], Best | None]", config: Settings) -> "Best | None":
    source, started = config.source, time.monotonic()
    if (retry_at := _failed.get(source)) is not None:
        if started >= retry_at:
            _failed[source] = math.inf
            threading.Thread(target=_retry, args=(query, config), name="polyevo-retry", daemon=True).start()
        return None
    try:
        best = query()
    except Exception as error:  # whatever is wrong with the source, the call must go on
        is_news, ended = source not in _failed, time.monotonic()
        _failed[source] = ended + RETRY_SECONDS if ended - started > _SLOW_SECONDS else None
        if is_news:
            place = "its server" if config.server else "its database"
            warn(f"polyevo cannot get tuned options from {place}, and goes on with cached or default ones: {error}")
        return None
    _failed.pop(source, None)
    return best


def _retry(query: "Callable[[], Best | None]", config: Settings) -> None:
    try:
        _in_background(query, config)
    except Exception:
        _failed[config.source] = time.monotonic() + RETRY_SECONDS
    else:
        note_answer(config)


def _restart_retries() -> None:
    """A retry that was under way at a fork has no thread in the child."""
    _failed.update({source: 0.0 for source, retry_at in _failed.items() if retry_at == math.inf})


os.register_at_fork(after_in_child=_restart_retries)
