"""Turns a functional ATen graph into one program of the language.

Each node becomes a function from subscripts to a term, so views cost nothing and pointwise code joins its readers.
Only outputs, reductions and values that are worth sharing get a statement. A symbolic size becomes a name.
"""

from polyevo.torch._lowering.arrays import OperatorKind
from polyevo.torch._lowering.errors import Refused, Unsupported
from polyevo.torch._lowering.lowered import Lowered, lower
from polyevo.torch._lowering.operators import kind_of

__all__ = [
    "Lowered",
    "OperatorKind",
    "Refused",
    "Unsupported",
    "kind_of",
    "lower",
]
