"""Turns a functional ATen graph with static shapes into one program of the language.

Each node becomes a function from subscripts to a term, so views cost nothing and pointwise code joins its readers.
Only outputs, reductions and values that are worth sharing get a statement.
"""

from polyevo.torch._lowering.arrays import OperatorKind, Unsupported
from polyevo.torch._lowering.lowered import Lowered, Refused, lower
from polyevo.torch._lowering.operators import kind_of

__all__ = [
    "Lowered",
    "OperatorKind",
    "Refused",
    "Unsupported",
    "kind_of",
    "lower",
]
