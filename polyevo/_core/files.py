"""Folders that only their owner can read, files that appear whole or not at all, and locks on either."""

import fcntl
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700


def make_private_folder(folder: Path) -> None:
    """Make `folder`, and each missing parent, for its owner alone. A folder that exists keeps its mode."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_private_folder(folder.parent)
        folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)


@contextmanager
def locked(path: Path, operation: int, flags: int = 0) -> Iterator[None]:
    """Hold `flock`'s `operation` on something that exists, which is opened for reading with these further flags."""
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        fcntl.flock(descriptor, operation)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough, if a fork has copied the descriptor
    finally:
        os.close(descriptor)


def write_whole(contents: Mapping[Path, bytes], new_mode: int = 0o666) -> None:
    """Replace the files once all are complete. Each keeps its mode; a new one gets `new_mode` less the umask."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if path.exists() and not path.is_file():  # a pipe or a device must stay what it is
                path.write_bytes(content)
                continue
            target = Path(os.path.realpath(path))  # a link stays a link
            draft = target.with_name(f".draft-{os.urandom(8).hex()}")
            drafts[draft] = target
            _write_draft(draft, content, target, new_mode)
        for draft, target in drafts.items():
            draft.replace(target)
    except BaseException:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()
        raise


def _write_draft(draft: Path, content: bytes, target: Path, new_mode: int) -> None:
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE if old else new_mode)) as file:
        file.write(content)
    if old:
        # A mode means something else under another owner or group. Only root can keep another's ownership.
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, group)
        draft.chmod(stat.S_IMODE(old.st_mode))
