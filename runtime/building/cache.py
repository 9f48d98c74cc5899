"""A bounded, private folder of checksummed entries, shared by processes without locks.

An entry appears by an atomic rename, so racing writers each leave a whole one. Its checksum covers its key, so a
truncated, corrupt or misplaced file reads as a miss. Nothing here is ever needed: any failure only costs time.
"""

import contextlib
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from polyevo._core.files import PRIVATE_FILE, make_private_folder, write_whole
from polyevo._core.notices import warn

CACHE_BYTES = 512 * 2**20

_FORMAT = "c1"
# Each subfolder is bounded by itself, so that a write looks at few files however full the cache is.
_SUBFOLDERS = 32
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_reported_folders: set[Path] = set()


def cache_key(*parts: object) -> str:
    """The key for JSON-able `parts`, which must cover all that the entry depends on."""
    return hashlib.sha256(json.dumps([_FORMAT, *parts], sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class DiskCache:
    folder: Path
    limit: int = CACHE_BYTES

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used go first
        return content

    def put(self, key: str, content: bytes) -> None:
        path = self._path(key)
        try:
            make_private_folder(path.parent)
            write_whole({path: _checksum(key, content) + content}, PRIVATE_FILE)
            self._evict(path.parent)
        except OSError as error:
            if self.folder not in _reported_folders:
                _reported_folders.add(self.folder)
                warn(
                    f"polyevo cannot write to its cache, {self.folder} ({error.strerror or error}), so each process "
                    "will compile for itself. Set POLYEVO_HOME to a folder that is writable and has room."
                )

    def _path(self, key: str) -> Path:
        return self.folder / f"{int(key, 16) % _SUBFOLDERS:02x}" / key

    def _evict(self, subfolder: Path) -> None:
        """Delete the oldest files, drafts of killed writers among them, until the rest fit."""
        files = []
        for path in subfolder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), path))
        used = 0
        for _, size, path in sorted(files, reverse=True):
            used += size
            if used > self.limit // _SUBFOLDERS:
                path.unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
