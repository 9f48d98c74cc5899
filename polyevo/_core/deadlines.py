"""How long a silence lasts before a process, a lock's holder or a database counts as hung."""

import os


def scaled(seconds: float) -> float:
    """The project's tests of faults shorten these deadlines, for all of their processes alike."""
    return seconds * float(os.environ.get("_POLYEVO_DEADLINE_SCALE") or 1)
