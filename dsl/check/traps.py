"""Programs that have a meaning, but almost never the one that their writer has in mind.

Each function gives the refusal, or None. The checker goes on after one, so that a program which was stored before the
rule came still has its `kernel_id`, and is refused only when it is used.
"""

from collections.abc import Sequence

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.check.promotion import Value, computes_in_floats
from polyevo.dsl.expr import Cast, Const, Expr, Read, indices_of, is_scattering, walk
from polyevo.dsl.program import Comprehension, ForBlock, Variable
from polyevo.dsl.sized import PLACES, Reduction, bounds_of, identity
from polyevo.dsl.syntax import tree


def floored_operand(op: str, operands: Sequence[Value]) -> ProgramError | None:
    values = operands[op == "select" :]
    quotient = next((value.quotient for value in values if value.quotient), None)
    return _floored(quotient) if quotient and computes_in_floats(op, values) else None


def _floored(quotient: Position) -> ProgramError:
    return ProgramError(
        "this `/` is on integers, so it floors, and its result then becomes a float",
        quotient,
        "For the true quotient, make an operand a float: `1.0 / 2`. Where the floor is meant, cast it: `float(i / 2)`.",
    )


def lossy_store(value: Value, target: Variable, at: Position) -> ProgramError | None:
    if value.quotient and target.dtype.is_float:
        return _floored(value.quotient)
    if not target.is_from_literals or not _narrows(value.dtype, target.dtype):
        return None
    name, wide = target.name, value.dtype
    return ProgramError(
        f"this narrows a {wide} value into `{name}`, which is {target.dtype} only since line {target.position.line} "
        "gives it no type",
        at,
        f"Declare `{name}` as a {wide} output, or cast its first value: `{wide}({'0.0' if wide.is_float else '0'})`.",
    )


def _narrows(source: DType, target: DType) -> bool:
    if target.is_float:
        return source is DType.FLOAT64
    return source.is_integer and not np.can_cast(source.numpy, target.numpy)


def chained_comparison(node: tree.Operation, right: Value) -> ProgramError | None:
    left = node.operands[0]
    if not tree.is_comparison(node) or not tree.is_comparison(left) or right.dtype is DType.BOOL:
        return None
    assert isinstance(left, tree.Operation)
    if left.is_bracketed:
        return None
    return ProgramError(
        f"this `{node.symbol}` compares the 0 or 1 of the `{left.symbol}` before it with a number",
        node.position,
        f"Join the comparisons with `&&`: `a {left.symbol} b && b {node.symbol} c`. If the 0 or 1 is meant, put the "
        "first in parentheses.",
    )


def idle_index(statement: Comprehension) -> ProgramError | None:
    """An index that a reduction seems to run over, and does not."""
    if not statement.reduction:
        return None
    iterated = {*statement.left_indices, *statement.reduction_indices}
    bounds = bounds_of(statement.ranges)
    used = iterated.union(indices_of(*statement.exists, *bounds))
    idle = [clause.index for clause in statement.ranges if clause.index not in used]
    if statement.reset and not statement.reduction_indices and not any(map(is_scattering, statement.subscripts)):
        lent = (node for node in walk(*statement.exists) if isinstance(node, Read))
        idle += [index for index in indices_of(*lent) if index not in iterated]
    if not idle:
        return None
    index = idle[0]
    return ProgramError(
        f"the value does not use `{index}`, so this reduction does not run over it",
        statement.index_positions[index],
        f"Use `{index}` in the value, or delete its clause. To count its values, multiply by their number.",
    )


class UnreadWrites:
    """Follows a def's statements, to find a `!` that wipes what nothing has read."""

    def __init__(self) -> None:
        # By tensor, then by which subscripts are numbers, then by those: a read of `S(0)` is none of `S(1)`.
        self._writers: dict[str, dict[tuple[int, ...], dict[tuple[Expr, ...], list[Comprehension]]]] = {}
        self._blocks: tuple[ForBlock, ...] = ()

    def wiped_by(self, statement: Comprehension, dtype: DType) -> ProgramError | None:
        """Give it each statement in turn, with the type of its target."""
        if statement.blocks != self._blocks:  # a block may run many times or never, so nothing is surely lost
            self._blocks, self._writers = statement.blocks, {}
        bounds = bounds_of(statement.ranges)
        for read in walk(*statement.subscripts, statement.value, *bounds):
            if isinstance(read, Read) and read.tensor in self._writers:
                axes, numbers = _fixed_subscripts(read.subscripts)
                alike = self._writers[read.tensor].get(axes, {})
                alike.pop(numbers, None)
                self._writers[read.tensor] = {axes: alike}
        name, reduction, trap = statement.target, statement.reduction, None
        if reduction and statement.reset:
            unread = (each for alike in self._writers.pop(name, {}).values() for row in alike.values() for each in row)
            lost = next((each for each in unread if not _writes_identity(each, reduction, dtype)), None)
            trap = _wiping(statement, reduction, lost, dtype) if lost else None
        axes, numbers = _fixed_subscripts(statement.subscripts)
        self._writers.setdefault(name, {}).setdefault(axes, {}).setdefault(numbers, []).append(statement)
        return trap


def _fixed_subscripts(subscripts: Sequence[Expr]) -> tuple[tuple[int, ...], tuple[Expr, ...]]:
    fixed = {axis: subscript for axis, subscript in enumerate(subscripts) if isinstance(subscript, Const)}
    return tuple(fixed), tuple(fixed.values())


def _number_of(value: Expr) -> float | None:
    while isinstance(value, Cast):
        value = value.operand
    return value.value if isinstance(value, Const) else None


def _writes_identity(statement: Comprehension, reduction: Reduction, dtype: DType) -> bool:
    """Such a statement gives a temporary its shape, and the `!` changes nothing that it wrote."""
    return statement.reduction in (None, reduction) and _number_of(statement.value) == identity(reduction, dtype)


def _wiping(statement: Comprehension, reduction: Reduction, lost: Comprehension, dtype: DType) -> ProgramError:
    name, line, symbol = statement.target, lost.position.line, tree.REDUCTION_SYMBOLS[reduction]
    if reduction in PLACES:
        message = f"this wipes the values that line {line} wrote to `{name}`, which nothing has read"
        return ProgramError(message, statement.position, "Find the places in a tensor of another name.")
    start = identity(reduction, dtype)
    if lost.reset and lost.reduction != reduction:
        other = f"That starts from what `{name}` holds, so to start from {start}, reduce into a temporary instead."
    elif _number_of(lost.value) is not None:
        other = f"If line {line} only gives `{name}` its shape, let it write {start}, where `{symbol}!` starts."
    else:
        other = "If they are not needed, delete the earlier statement."
    return ProgramError(
        f"this `!` resets the whole of `{name}`, and wipes the values that line {line} wrote, which nothing has read",
        statement.position,
        f"Drop the `!` to keep them: `{symbol}`. {other}",
    )
