"""A program at given sizes: what the reference evaluator runs and the optimizer compiles."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo._core.records import Shape
from polyevo.dsl.expr import BIT_OPERATORS, Apply, Cast, Expr, Index, OpenSize, Read, Step, walk

Reduction = Literal["add", "mul", "min", "max", "argmin", "argmax"]
PLACES = ("argmin", "argmax")  # the reductions that give the value of their one index


@dataclass(frozen=True)
class Tensor:
    """An input, output or temporary. Those that the program writes start as zeros, unless they are carried."""

    name: str
    dtype: DType
    shape: Shape
    layout: tuple[int, ...]  # the dimensions in memory, outermost first; only an input's can differ from row-major
    # Set for an output whose first statement reduces without `!`. It then starts as the caller's `out=`, and a caller
    # that has none fills it with this reduction's identity.
    carried: Reduction | None = None
    # Where sizes are open: each extent as a formula of them, which is at least 1 in a call. `shape` is its greatest.
    formulas: tuple[Expr, ...] | None = None
    is_frozen: bool = False  # of an input: what depends on such inputs alone may be kept from call to call


@dataclass(frozen=True)
class Range:
    """`index in low:high`, which is empty where `high <= low`.

    Only a reduction's bounds may name indices, those before it, and hold `min`, `max` and int64 casts of reads.
    """

    index: str
    low: Expr
    high: Expr


@dataclass(frozen=True)
class Block:
    """`for name in low:high`. The bounds are formulas of the open sizes and of the steps of the blocks around it."""

    step: Step
    low: Expr
    high: Expr
    temporaries: tuple[str, ...]  # the tensors that are first assigned in it, and are new at each step
    position: Position
    name: str = "step"


@dataclass(frozen=True)
class Statement:
    target: str
    subscripts: tuple[Expr, ...]  # int64
    reduction: Reduction | None  # None for `=`
    reset: bool  # first set the whole target to the identity
    # Of the type `dtype.computed` of the target; the statement rounds once, as it ends. For `PLACES`, what is compared.
    value: Expr
    ranges: tuple[Range, ...]  # the left-hand indices, then the reduction's, by first use where their bounds allow
    position: Position
    is_recurrence: bool = False  # whether its reads of the target see what the statement itself gives those elements
    blocks: tuple[Block, ...] = ()  # around it, outermost first; neighbours with an equal block are in one loop
    origin: int | None = None  # its number among the checked program's; None where it fills an output before a block


@dataclass(frozen=True, eq=False)
class SizedProgram:
    """Sizes and integer constants are substituted, and `where` values too. Names are the user's."""

    name: str
    tensors: Mapping[str, Tensor]  # inputs, outputs, then temporaries by first definition
    inputs: tuple[str, ...]  # in parameter order: tensors, and run-time scalars as rank 0, but not constants
    outputs: tuple[str, ...]
    statements: tuple[Statement, ...]
    warnings: tuple[str, ...] = ()
    open_sizes: tuple[tuple[str, OpenSize], ...] = ()  # by name. Only the optimizer takes a program that has any
    is_relaxed: bool = False
    premises: tuple[Expr, ...] = ()  # formulas of the open sizes, which are at least 0 in every call


def bounds_of(ranges: Iterable[Range]) -> list[Expr]:
    return [bound for each in ranges for bound in (each.low, each.high)]


def data_indices(ranges: Iterable[Range]) -> set[str]:
    """Those whose bounds are data. A subscript that uses one is checked as the kernel runs."""
    found: set[str] = set()
    for each in ranges:
        for node in walk(each.low, each.high):
            is_bitwise = isinstance(node, Apply) and node.op in BIT_OPERATORS
            if is_bitwise or isinstance(node, Read | Cast) or (isinstance(node, Index) and node.name in found):
                found.add(each.index)
    return found


def identity(reduction: Reduction, dtype: DType) -> int | float:
    """The value that a reduction over nothing gives."""
    if reduction in PLACES:
        return -1
    if reduction in ("add", "mul"):
        unit = int(reduction == "mul")
        return float(unit) if dtype.is_float else unit
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return greatest if reduction == "min" else least
