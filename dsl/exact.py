"""Arithmetic on indices, sizes and constants: substituting it, folding it, and showing that it never wraps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, walk
from polyevo.dsl.folding import INTEGER_OPERATORS, fits, to_integer
from polyevo.dsl.program import Extent, Size

Span = tuple[int, int]  # the least and the greatest value


def exact_nodes(roots: Iterable[Expr]) -> set[Expr]:
    exact: set[Expr] = set()
    for node in walk(*roots):
        if node.dtype is DType.INT64 and _is_exact(node, exact):
            exact.add(node)
    return exact


def _is_exact(node: Expr, exact: set[Expr]) -> bool:
    if isinstance(node, Apply):
        return all(operand in exact for operand in node.operands[node.op == "select" :])
    return isinstance(node, Const | Index | Size | Extent)


def _overflow(value: int, dtype: DType, position: Position) -> ProgramError:
    return ProgramError(
        f"arithmetic on sizes, constants and indices can reach {value} here, which leaves {dtype}",
        position,
        "Cast an operand first, as in `float(H) * W` or `int64(H) * W`.",
    )


@dataclass(frozen=True)
class Sizes:
    """The values of a workload's size names and constants, and the shapes that are known so far."""

    values: Mapping[str, int]
    shapes: Mapping[str, Shape]

    def substitute(self, roots: Sequence[Expr], position: Position) -> tuple[Expr, ...]:
        """The roots with numbers for their sizes, and with integer operations on constants folded."""
        exact = exact_nodes(roots)
        looks_exact: set[Expr] = set()
        new: dict[Expr, Expr] = {}
        for node in walk(*roots):
            operands = tuple(new[operand] for operand in node.operands)
            result = self._folded(node, operands, exact, position)
            if result.dtype is DType.INT64 and _is_exact(result, looks_exact):
                if node in exact or isinstance(result, Const):
                    looks_exact.add(result)
                else:
                    # Folding took the cast that marked this as arithmetic that wraps, as in `int64(3) * i`.
                    result = result.with_operands((*operands[:-1], Cast(DType.INT64, operands[-1])))
            new[node] = result
        return tuple(new[root] for root in roots)

    def evaluate(self, roots: Sequence[Expr], position: Position) -> Shape:
        return tuple(int(root.value) for root in self.substitute(roots, position) if isinstance(root, Const))

    def _folded(self, node: Expr, operands: tuple[Expr, ...], exact: set[Expr], position: Position) -> Expr:
        numbers = [int(o.value) for o in operands if isinstance(o, Const) and not o.dtype.is_float]
        match node:
            case Size(name=name):
                value = self.values[name]
            case Extent(tensor=tensor, axis=axis):
                value = self.shapes[tensor][axis]
            case Cast(dtype) if numbers and dtype.is_float and abs(numbers[0]) <= 2**53 and dtype is dtype.computed:
                return Const(dtype, float(numbers[0]))
            case Cast(dtype) if numbers and not dtype.is_float:
                if dtype is DType.INT32 and node.operand in exact and not fits(numbers[0], dtype):
                    raise _overflow(numbers[0], dtype, position)
                value = to_integer(numbers[0], dtype)
            case Apply(dtype, op) if len(numbers) == len(operands) and not dtype.is_float:
                value = numbers[1 if numbers[0] else 2] if op == "select" else INTEGER_OPERATORS[op](*numbers)
                value = value if node in exact else to_integer(value, dtype)
            case _:
                return node if operands == node.operands else node.with_operands(operands)
        if node in exact and not fits(value, DType.INT64):
            raise _overflow(value, DType.INT64, position)
        return Const(node.dtype, bool(value) if node.dtype is DType.BOOL else value)


def spans(roots: Sequence[Expr], indices: Mapping[str, Span]) -> Iterator[tuple[Expr, Span]]:
    """Each exact node of a sized expression, operands first, with an interval that holds all its values."""
    known: dict[Expr, Span] = {}
    for node in walk(*roots):
        match node:
            case Const(DType.INT64, int(value)):
                known[node] = (value, value)
            case Index(name=name):
                known[node] = indices[name]
            case Apply(DType.INT64, op) if all(o in known for o in node.operands[op == "select" :]):
                known[node] = _span_of(op, [known[operand] for operand in node.operands[op == "select" :]])
            case _:
                continue
        yield node, known[node]


def _span_of(op: str, operands: Sequence[Span]) -> Span:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    if op == "select":
        return min(low, other_low), max(high, other_high)
    if op == "abs":
        return max(low, -high, 0), max(-low, high)
    if op == "mod":
        greatest = max(other_high - 1, 0)
        return min(other_low + 1, 0), min(greatest, high) if low >= 0 else greatest
    if op == "div" and other_low <= 0 <= other_high:
        return -max(-low, high), max(-low, high)
    corners = [INTEGER_OPERATORS[op](*corner) for corner in product(*operands)]
    return min(corners), max(corners)


def check_spans(roots: Sequence[Expr], indices: Mapping[str, Span], position: Position) -> None:
    """Refuse exact arithmetic that can leave int64, or that can leave int32 where it becomes a value."""
    narrowed = {node.operand for node in walk(*roots) if isinstance(node, Cast) and node.dtype is DType.INT32}
    for node, span in spans(roots, indices):
        dtype = DType.INT32 if node in narrowed else DType.INT64
        for value in span:
            if not fits(value, dtype):
                raise _overflow(value, dtype, position)
