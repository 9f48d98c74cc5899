"""How a search tells a server on the same machine that it is timing, so that the server keeps quiet.

The server makes a file in the home folder, and searches share a lock on it while they time. Neither waits for it.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from polyevo._core.files import PRIVATE_FILE, locked, make_private_folder
from polyevo._core.settings import settings


def listen() -> Path | None:
    """For a server: the file, where it can be made."""
    path = _path()
    with suppress(OSError):
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE)
        return path
    return None


def is_asked(path: Path) -> bool:
    try:
        with locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


@contextmanager
def asking() -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # no server listens, or one is looking at this very moment
            stack.enter_context(locked(_path(), fcntl.LOCK_SH | fcntl.LOCK_NB))
        yield


def _path() -> Path:
    """In a folder of its own, which a worker's container may be given to read."""
    return settings().data_dir / "hush" / "lock"
