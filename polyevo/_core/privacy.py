"""Closing what we have stored to other accounts, wherever it is found open to all. It holds users' programs.

What is open only to a group is shared on purpose, and stays so.
"""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from polyevo._core.settings import DATABASE_NAME, Settings

# The names that we write in each of our folders.
_IN_DATA = rf"{re.escape(DATABASE_NAME)}.*|choices|locks"
_IN_CACHE = r"[0-9a-f]{2}|polyevo-scratch-.*"
_IN_CHOICES = r"v[0-9]+"
_IN_LOCKS = r"[0-9a-f]{16}"
_BESIDE_A_DATABASE = r"-wal|-shm|-journal|\.lock|\.draft|\..+\.backup"


def close_folders(config: Settings) -> None:
    """POLYEVO_HOME itself is the user's, and keeps its mode."""
    close_database(config.data_dir / DATABASE_NAME)  # which is still there when a server or PostgreSQL has taken over
    _close_folder(config.cache_dir, _IN_CACHE)
    _close_folder(config.data_dir / "choices", _IN_CHOICES)
    _close_folder(config.data_dir / "locks", _IN_LOCKS)
    if config.has_standard_folders:
        _close_folder(config.data_dir, _IN_DATA)


def close_database(file: Path) -> None:
    """An SQLite file, with its log and its backups."""
    with suppress(OSError):
        if _is_open(file):
            file = file.resolve()
            for name in os.listdir(file.parent):  # noqa: PTH208 (the folder may be a large one of the user's)
                if re.fullmatch(f"{re.escape(file.name)}({_BESIDE_A_DATABASE})", name):
                    _close(file.with_name(name))
            _close(file)


def _close_folder(folder: Path, our_names: str) -> None:
    """A folder that holds anything else is the user's, so only our part of it is closed."""
    with suppress(OSError):
        if _is_open(folder):
            entries = list(folder.iterdir())
            ours = [entry for entry in entries if re.fullmatch(our_names, entry.name)]
            for path in [folder] if ours and ours == entries else ours:
                _close(path)


def _is_open(path: Path) -> bool:
    status = path.stat()
    return status.st_uid == os.geteuid() and bool(status.st_mode & stat.S_IRWXO)


def _close(path: Path) -> None:
    with suppress(OSError):  # it has gone, or its disk is read-only
        if _is_open(path):
            path.chmod(path.stat().st_mode & stat.S_IRWXU)
