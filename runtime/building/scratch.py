"""Temporary folders that do not pile up, even where their processes are killed.

The owner holds a lock on its folder, which the system releases however the process ends. Whoever next makes a folder
in the same place removes those that nobody holds.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from polyevo._core.errors import ToolchainError
from polyevo._core.files import locked

_PREFIX = "polyevo-scratch-"

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class OutOfSpace(ToolchainError):
    """A folder that we build in is full. It says nothing about the kernel, which may be built once there is room."""


def out_of_space(folder: Path, cause: object) -> OutOfSpace:
    shown = folder.parent if folder.name.startswith(_PREFIX) else folder
    return OutOfSpace(
        f"This machine has no room to build a kernel in {shown} ({cause}). Free some space, or set TMPDIR to another "
        "folder."
    )


@contextlib.contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    """Raises OutOfSpace for a write to `folder` that fails for want of room."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise out_of_space(folder, error.strerror) from None
        raise


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new, private folder in `parent`, or else in the system's temporary one. It is `needing_room`."""
    parent = parent or _temporary_folder()
    _sweep(parent)
    while True:
        with needing_room(parent), contextlib.ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # where there are no locks, nothing is swept either
                stack.enter_context(_locked(folder, fcntl.LOCK_EX))
            if folder.is_dir():  # or else another process swept it before it was locked
                yield folder
                return


def _temporary_folder() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:  # it has tried to write to each, and does not say why that failed
        raise out_of_space(Path(os.environ.get("TMPDIR") or "/tmp"), "nothing can be written there") from None


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if folder.lstat().st_uid == os.geteuid():
                shutil.rmtree(folder)


def _locked(folder: Path, operation: int) -> contextlib.AbstractContextManager[None]:
    return locked(folder, operation, os.O_DIRECTORY | os.O_NOFOLLOW)
