"""Which options a workload's first call in this process uses.

The source, which is the server or else the local store, is asked first, so that a result tuned since is found. The disk
cache holds its last answer, for when it has none or cannot be reached.
"""

import json
import math
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from polyevo._core.notices import warn
from polyevo._core.records import Device, Workload
from polyevo._core.settings import Settings
from polyevo._generation import Choice
from polyevo.runtime.cache import DiskCache, cache_key

if TYPE_CHECKING:
    from polyevo.service.results import Best

RETRY_SECONDS = 30.0
_SLOW_SECONDS = 0.25

# Sources that have failed, and not answered since. One that failed slowly has the time of its next retry, which runs
# in the background; one that failed at once has None, and costs so little that every lookup asks it.
_failed: dict[str, float | None] = {}


def look_up(workload: Workload, device: Device, config: Settings) -> Choice:
    """Never fails: the last resort is the default."""
    best = _ask(config.server or config.database_url, partial(_query, workload, device, config), config)
    found = Choice(best.origin, best.options.values) if best else None
    disk = DiskCache(config.cache_dir)
    remembered = _remembered(workload, device, disk)
    if found is None or (remembered and (remembered.origin, found.origin) == ("tuned", "nearest")):
        return remembered or Choice("default")
    if found != remembered:
        remember(workload, device, found, disk)
    return found


def remember(workload: Workload, device: Device, choice: Choice, disk: DiskCache) -> None:
    disk.put(_key(workload, device), json.dumps([choice.origin, dict(choice.values)]).encode())


def note_answer(config: Settings) -> None:
    """The source has just been seen to work."""
    _failed.pop(config.server or config.database_url, None)


def _remembered(workload: Workload, device: Device, disk: DiskCache) -> Choice | None:
    entry = disk.get(_key(workload, device))
    return Choice(*json.loads(entry)) if entry else None


def _key(workload: Workload, device: Device) -> str:
    return cache_key("choice", workload.key, device.id)


def _query(workload: Workload, device: Device, config: Settings) -> "Best | None":
    if config.server:
        from polyevo import _remote_lookup

        return _remote_lookup.find_best(config.server, config.read_token or config.token, workload, device)
    from polyevo.service import local

    return local.find_best(workload, device)


def _ask(source: str, query: "Callable[[], Best | None]", config: Settings) -> "Best | None":
    started = time.monotonic()
    if (retry_at := _failed.get(source)) is not None:
        if started >= retry_at:
            _failed[source] = math.inf
            threading.Thread(target=_retry, args=(source, query), name="polyevo-retry", daemon=True).start()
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


def _retry(source: str, query: "Callable[[], Best | None]") -> None:
    try:
        query()
    except Exception:
        _failed[source] = time.monotonic() + RETRY_SECONDS
    else:
        _failed.pop(source, None)


def _restart_retries() -> None:
    """A retry that was under way at a fork has no thread in the child."""
    _failed.update({source: 0.0 for source, retry_at in _failed.items() if retry_at == math.inf})


os.register_at_fork(after_in_child=_restart_retries)
