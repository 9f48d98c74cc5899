"""A checked program, before its sizes are known.

Its expressions are those of `expr.py`, with every conversion explicit and `where` values substituted, plus three kinds
of leaf that `specialize` replaces.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo._core.records import kernel_id_of
from polyevo.dsl.expr import Expr
from polyevo.dsl.sized import Range, Reduction


@dataclass(frozen=True, eq=False)
class Size(Expr):
    """A size name, or an integer scalar that is a constant of the workload; always int64."""

    name: str


@dataclass(frozen=True, eq=False)
class Extent(Expr):
    """`tensor.axis`; always int64."""

    tensor: str
    axis: int


@dataclass(frozen=True, eq=False)
class StepName(Expr):
    """The step of the `ForBlock` with this number; always int64."""

    number: int
    name: str


@dataclass(frozen=True)
class ForBlock:
    """A `for` block. Neighbouring statements with an equal one are in one loop."""

    number: int  # unique in the program; blocks count from 0, in the order of the text
    step: str
    low: Expr  # of sizes, constants and outer steps
    high: Expr
    temporaries: tuple[str, ...]  # the undeclared tensors that it assigns first, apart from those of inner blocks
    position: Position


@dataclass(frozen=True)
class Variable:
    """A parameter, an output or a temporary."""

    name: str
    dtype: DType  # of its elements in memory
    rank: int
    dimensions: tuple[Expr, ...] | None  # None where the first statement fixes the shape
    position: Position
    is_constant: bool = False
    is_frozen: bool = False  # of a parameter: the caller promises that its array does not change between calls
    promoted_as: DType | None = None  # the 16-bit type of a temporary that a reduction holds in float32
    # Of an undeclared tensor: a `/` on integers whose result it holds, and whether no data gave it its type.
    quotient: Position | None = field(default=None, compare=False)
    is_from_literals: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Agreement:
    """Two sizes that a call of a def needs to be equal. They change no answer, and are no part of the `kernel_id`."""

    actual: Expr
    wanted: Expr
    subject: str  # what has each size, for the message
    origin: str
    position: Position


@dataclass(frozen=True)
class Comprehension:
    """A statement whose ranges are yet to be inferred."""

    target: str
    subscripts: tuple[Expr, ...]
    reduction: Reduction | None
    reset: bool  # as written
    value: Expr  # of the type `dtype.computed` of the target; for `argmax` and `argmin`, of the compared values
    left_indices: tuple[str, ...]
    reduction_indices: tuple[str, ...]  # with those of a scatter whose bounds name an index or read a tensor
    ranges: tuple[Range, ...]  # the `in` clauses, each after those whose indices its bounds name
    exists: tuple[Expr, ...]
    position: Position
    index_positions: Mapping[str, Position]  # the first mention of each index, iterated or not
    is_recurrence: bool = False
    blocks: tuple[ForBlock, ...] = ()  # around it, outermost first
    agreements: tuple[Agreement, ...] = ()  # to check before its ranges are inferred


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    source: str
    canonical: str  # itself a valid program, and the same for every spelling of this one
    parameters: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    temporaries: tuple[Variable, ...]  # by first definition
    size_names: tuple[str, ...]  # by first use
    statements: tuple[Comprehension, ...]
    position: Position
    warnings: tuple[str, ...]
    # For each output whose first statement reduces without `!`: what to tell a caller that gives no `out=`.
    # That is nothing, "", where the statement is in a block.
    carried_warnings: Mapping[str, str]
    refusal: ProgramError | None = None  # the first of `traps.py`; only a stored program is loaded with one
    is_relaxed: bool = False

    @cached_property
    def kernel_id(self) -> str:
        return kernel_id_of(self.canonical)


def warning_at(position: Position, message: str) -> str:
    return f"{position.filename or '<source>'}:{position.line}:{position.column}: {message}"
