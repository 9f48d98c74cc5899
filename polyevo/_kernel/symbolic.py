"""What a caller may know of a size before any call shows it."""

from typing import NamedTuple


class Symbolic(NamedTuple):
    """A size or a constant that is known to vary. Calls may still leave its bounds."""

    least: int
    greatest: int | None
    hint: int
