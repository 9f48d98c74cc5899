"""The lock that lets only one process measure on a physical device.

The system frees the lock of a process that dies, but not of one that is frozen. So its holder keeps touching the file,
and whoever finds that it has stopped puts a new file in its place.
"""

import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from polyevo._core.errors import Error
from polyevo._core.files import PRIVATE_FILE, make_private_folder
from polyevo._core.settings import settings
from polyevo.service.presence import SILENCE_SECONDS

LOCK_POLL_SECONDS = 0.05

_TOUCH_SECONDS = 0.25
# In a row, with no touch. The file's age alone would also condemn a holder that has just woken with the whole machine.
_STILL_POLLS = 30


@contextmanager
def locked(hardware_id: str, stop: threading.Event, on_wait: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Hold the hardware against all that share this home folder, and so its timings true. False if stopped first.

    It sets `stop` on finding that the hardware was taken while this process stood still.
    """
    path = settings().data_dir / "locks" / hashlib.sha256(hardware_id.encode()).hexdigest()[:16]
    try:
        file = _acquired(path, stop, on_wait)
    except OSError as error:
        raise Error(
            f"A lock cannot be made in {path.parent} ({error}). Set POLYEVO_HOME to a folder of yours."
        ) from None
    if file is None:
        yield False
        return
    ended = threading.Event()

    def keep() -> None:
        while not ended.wait(_TOUCH_SECONDS):
            if not _touched(file, path):
                stop.set()
                return

    keeper = threading.Thread(target=keep, name="polyevo-turn", daemon=True)
    try:
        keeper.start()
        yield True
    finally:
        ended.set()
        if keeper.is_alive():
            keeper.join()
        fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough, if a fork has copied the descriptor
        os.close(file)


def _acquired(path: Path, stop: threading.Event, on_wait: Callable[[], None]) -> int | None:
    touch, still_polls = 0.0, 0
    while not stop.is_set():
        make_private_folder(path.parent)
        file, is_ours = os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE), False
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_ours := _touched(file, path):
                return file
        except BlockingIOError:
            earlier, touch = touch, os.fstat(file).st_mtime
            still_polls = still_polls + 1 if touch == earlier else 0
            if still_polls > _STILL_POLLS and abs(time.time() - touch) > SILENCE_SECONDS and _is_at(file, path):
                path.unlink(missing_ok=True)
        finally:
            if not is_ours:
                os.close(file)
        on_wait()
        stop.wait(LOCK_POLL_SECONDS)
    return None


def _touched(file: int, path: Path) -> bool:
    """Whether it is still the lock."""
    with suppress(OSError):
        os.utime(file)
    return _is_at(file, path)


def _is_at(file: int, path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(file), path.stat())
    return False
