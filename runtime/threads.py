"""How many threads a kernel may use in this process."""

import os
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _was_forked() -> bool:
    """Whether the fork came before this import, as in a DataLoader worker that imports polyevo for itself."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, IndexError, ValueError):
        return False


# GNU OpenMP's threads do not survive a fork, and the child would wait for them for ever. There a kernel runs on one
# thread, which gives the same bits.
is_forked = _was_forked()


def _note_fork() -> None:
    global is_forked
    is_forked = True


os.register_at_fork(after_in_child=_note_fork)
