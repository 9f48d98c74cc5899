"""Folders that only their owner can read, and files that appear whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Mapping
from pathlib import Path

PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700


def make_private_folder(folder: Path) -> None:
    """Make `folder`, and each missing parent, for its owner alone. A folder that exists keeps its mode."""
    if not folder.is_dir():
        if not folder.parent.exists():
            make_private_folder(folder.parent)
        folder.mkdir(_PRIVATE_FOLDER, exist_ok=True)


def write_whole(contents: Mapping[Path, bytes], new_mode: int = 0o666) -> None:
    """Replace the files once all are complete. Each keeps its mode; a new one gets `new_mode` less the umask."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = Path(os.path.realpath(path))  # a link stays a link
            draft = drafts[target] = target.with_name(f".draft-{os.urandom(8).hex()}")
            try:
                old_mode = stat.S_IMODE(target.stat().st_mode)
            except FileNotFoundError:
                old_mode = None
            draft.touch(new_mode if old_mode is None else PRIVATE_FILE, exist_ok=False)
            draft.write_bytes(content)
            if old_mode is not None:
                draft.chmod(old_mode)
        for target, draft in drafts.items():
            draft.replace(target)
    except BaseException:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
        raise
