"""Arithmetic on indices, sizes and constants: substituting it, folding it, and showing that it never wraps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Step, walk
from polyevo.dsl.folding import INTEGER_OPERATORS, fits, to_integer
from polyevo.dsl.program import Extent, Size, StepName
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.linear import Interval, exact_nodes, is_exact, is_size, spans
from polyevo.dsl.sizes.opening import Opening, decided, settled


def overflow(value: int, dtype: DType, position: Position) -> ProgramError:
    return ProgramError(
        f"arithmetic on sizes, constants and indices can reach {value} here, which leaves {dtype}",
        position,
        "Cast an operand first, as in `float(H) * W` or `int64(H) * W`.",
    )


@dataclass(frozen=True)
class Substitution:
    """The values of a workload's size names and constants, and the shapes that are known so far."""

    values: Mapping[str, extents.Size]
    shapes: Mapping[str, tuple[extents.Size, ...]]
    opening: Opening | None = None  # where some values are open sizes
    steps: Mapping[int, Step] = field(default_factory=dict)  # of the blocks around, by their numbers

    def substitute(self, roots: Sequence[Expr], position: Position) -> tuple[Expr, ...]:
        """The roots with values for their sizes, and with integer operations on constants folded."""
        exact = exact_nodes(roots)
        looks_exact: set[Expr] = set()
        stepping: set[Expr] = set()  # what varies with a step keeps its written form, which says whether it is affine
        new: dict[Expr, Expr] = {}
        for node in walk(*roots):
            operands = tuple(new[operand] for operand in node.operands)
            result = self._folded(node, operands, exact, position)
            if isinstance(node, StepName) or not stepping.isdisjoint(node.operands):
                stepping.add(node)
            if self.opening and node not in stepping and (size := _on_open_sizes(result)):
                result = size
                looks_exact.update([size] if is_size(size) else [])
            elif result.dtype is DType.INT64 and is_exact(result, looks_exact):
                if node in exact or isinstance(result, Const):
                    looks_exact.add(result)
                else:
                    # Folding took the cast that marked this as arithmetic that wraps, as in `int64(3) * i`.
                    result = result.with_operands((*operands[:-1], Cast(DType.INT64, operands[-1])))
            new[node] = result
        return tuple(new[root] for root in roots)

    def dimensions(self, roots: Sequence[Expr], position: Position) -> tuple[extents.Size, ...]:
        found = self.substitute(roots, position)
        if self.opening and (others := [root for root in found if not is_size(root)]):
            raise self.opening.refusal(others, "a dimension takes it through a condition or a cast", position)
        return tuple(int(root.value) if isinstance(root, Const) else root for root in found)

    def evaluate(self, roots: Sequence[Expr], position: Position) -> Shape:
        """Where no size is open."""
        return tuple(int(root.value) for root in self.substitute(roots, position) if isinstance(root, Const))

    def _folded(self, node: Expr, operands: tuple[Expr, ...], exact: set[Expr], position: Position) -> Expr:
        numbers = [int(o.value) for o in operands if isinstance(o, Const) and not o.dtype.is_float]
        match node:
            case Size(name=name):
                value = self.values[name]
            case StepName(number=number):
                value = self.steps[number]
            case Extent(tensor=tensor, axis=axis):
                value = self.shapes[tensor][axis]
            case Apply(op="detach"):  # it speaks only to gradients, which are derived before any sizes are known
                return operands[0]
            case Cast(dtype) if numbers and dtype.is_float and abs(numbers[0]) <= 2**53 and dtype is dtype.computed:
                return Const(dtype, float(numbers[0]))
            case Cast(dtype) if numbers and not dtype.is_float:
                if dtype is DType.INT32 and node.operand in exact and not fits(numbers[0], dtype):
                    raise overflow(numbers[0], dtype, position)
                value = to_integer(numbers[0], dtype)
            case Apply(dtype, op) if len(numbers) == len(operands) and not dtype.is_float:
                value = numbers[1 if numbers[0] else 2] if op == "select" else INTEGER_OPERATORS[op](*numbers)
                value = value if node in exact else to_integer(value, dtype)
            case _:
                return node if operands == node.operands else node.with_operands(operands)
        if isinstance(value, Expr):
            return value
        if node in exact and not fits(value, DType.INT64):
            raise overflow(value, DType.INT64, position)
        return Const(node.dtype, bool(value) if node.dtype is DType.BOOL else value)


def _on_open_sizes(node: Expr) -> Expr | None:
    """What folding would make of an operation on numbers, if its operands are formulas of open sizes instead."""
    match node:
        case Apply(op=op, arguments=(left, right)) if op in COMPARISONS and is_size(left) and is_size(right):
            outcome = decided(op, left, right)
            return None if outcome is None else Const(DType.BOOL, outcome)
        case Apply(op="select", arguments=(Const(value=holds), left, right)) if is_size(left) and is_size(right):
            return left if holds else right
        case Apply(op="abs", arguments=(size,)) if is_size(size):
            node = Apply(DType.INT64, "max", (size, Apply(DType.INT64, "neg", (size,))))
        case Cast(DType.INT64, size) if is_size(size):
            return size
    return extents.formula(settled(node)) if is_size(node) else None


def overflows(roots: Sequence[Expr], indices: Mapping[str, Interval]) -> Iterator[tuple[Expr, int, DType]]:
    """Exact arithmetic that can leave int64, or int32 where it becomes a value, with a value that it can reach."""
    narrowed = {node.operand for node in walk(*roots) if isinstance(node, Cast) and node.dtype is DType.INT32}
    for node, span in spans(roots, indices):
        dtype = DType.INT32 if node in narrowed else DType.INT64
        yield from ((node, value, dtype) for value in span if not fits(value, dtype))
