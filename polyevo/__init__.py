"""Write a tensor operation in index notation; polyevo compiles it and evolves its schedule.

ops = polyevo.define("def dot(float(N) X, float(N) Y) -> (S) { S +=! X(i) * Y(i) }")
ops.dot.tune(x, y)
s = ops.dot(x, y)
"""

from typing import Final

from polyevo._core.errors import ArgumentError, BoundsError, Error, ProgramError
from polyevo._definitions import define, load
from polyevo._kernel import Kernel
from polyevo.polyhedral.genes import AUTO as _AUTO

__all__ = ["AUTOTUNE", "ArgumentError", "BoundsError", "Error", "Kernel", "ProgramError", "define", "load"]

# As a value in `pin`, it leaves that gene free.
AUTOTUNE: Final = _AUTO
