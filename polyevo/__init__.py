"""Write a tensor operation in index notation; polyevo compiles it and evolves its schedule.

ops = polyevo.define("def dot(float(N) X, float(N) Y) -> (S) { S +=! X(i) * Y(i) }")
ops.dot.tune(x, y)
s = ops.dot(x, y)
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from polyevo._core.errors import ArgumentError, BoundsError, Error, ProgramError
from polyevo._kernel import Kernel
from polyevo._kernel.definitions import define, load
from polyevo._kernel.einsum import einsum
from polyevo.tuner.pins import AUTOTUNE

__all__ = ["AUTOTUNE", "ArgumentError", "BoundsError", "Error", "Kernel", "ProgramError", "define", "einsum", "load"]

# Tracebacks and users' pickles give these names, which must hold in later releases.
for _public in (ArgumentError, BoundsError, Error, ProgramError, define, einsum):
    _public.__module__ = __name__

if _TYPE_CHECKING:
    __version__: str
else:

    def __getattr__(name: str) -> str:
        """The version is read when it is asked for, since importlib.metadata is slow to import."""
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib.metadata import version

        return version(__name__)
