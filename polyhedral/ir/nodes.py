"""The expression nodes that the optimizer adds to the language's, and questions about expressions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, walk
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.linear import Linear, expression, index, is_affine, linear, remembered

TRUE, FALSE = Const(DType.BOOL, True), Const(DType.BOOL, False)


class Role(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    TEMPORARY = "temporary"
    PACK = "pack"  # a copy of an operand's tile, padded to whole vectors


@dataclass(frozen=True)
class Buffer:
    """A row-major array. An input is flat, which absorbs its layout: nothing depends on where it is read."""

    name: str
    dtype: DType
    shape: Shape
    role: Role

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return row_major(self.shape)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(max(extent, 1) for extent in shape[d + 1 :]) for d in range(len(shape)))


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element, or 0 where the guard is false. With the guards here, every other node may be evaluated freely."""

    buffer: Buffer
    subscripts: tuple[Expr, ...]
    guard: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (*self.subscripts, self.guard)

    def with_operands(self, operands: tuple[Expr, ...]) -> "Load":
        return load(self.buffer, operands[:-1], operands[-1])

    @cached_property
    def offset(self) -> Linear[Expr]:
        return offset_of(self.subscripts, self.buffer.strides)


@dataclass(frozen=True, eq=False)
class Checked(Expr):
    """A subscript, or 0 where it is outside its dimension. That is reported as a fault if the guard holds."""

    subscript: Expr
    guard: Expr
    check: Check

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.subscript, self.guard

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Checked(self.dtype, operands[0], operands[1], self.check)


@dataclass(frozen=True, eq=False)
class Result(Expr):
    """What one of the stage's folds came to."""

    fold: int


def load(buffer: Buffer, subscripts: tuple[Expr, ...], guard: Expr = TRUE) -> Load:
    """A `Load` with its affine subscripts in normal form, so that a bare index is recognisable."""
    normal = tuple(expression(linear(each)) if is_affine(each) else each for each in subscripts)
    return Load(buffer.dtype, buffer, normal, guard)


def constant(dtype: DType, value: float) -> Expr:
    return Const(dtype, float(value) if dtype.is_float else bool(value) if dtype is DType.BOOL else int(value))


def cast(dtype: DType, operand: Expr) -> Expr:
    return operand if operand.dtype is dtype else Cast(dtype, operand)


def both(left: Expr, right: Expr) -> Expr:
    if left is TRUE or right is TRUE:
        return right if left is TRUE else left
    return Apply(DType.BOOL, "and", (left, right))


def negation(condition: Expr) -> Expr:
    return Apply(DType.BOOL, "not", (condition,))


def offset_of(subscripts: tuple[Expr, ...], strides: tuple[int, ...]) -> Linear[Expr]:
    terms = (linear(subscript) * stride for subscript, stride in zip(subscripts, strides, strict=True))
    return sum(terms, Linear[Expr]())


def stride_along(offset: Linear[Expr], axis: str | None) -> int | None:
    """How far one step of an axis moves an address, or None where that varies."""
    stride = 0
    for atom, factor in offset.terms:
        if axis in indices_of(atom):
            if not isinstance(atom, Index):
                return None
            stride = factor
    return stride


@remembered
def indices_of(node: Expr) -> frozenset[str]:
    if isinstance(node, Index):
        return frozenset({node.name})
    return frozenset().union(*[indices_of(operand) for operand in node.operands])


@remembered
def has_checks(node: Expr) -> bool:
    """Such an expression may be moved but not dropped: its `BoundsError` is part of the program's meaning."""
    below = [has_checks(operand) for operand in node.operands]  # a generator would recurse on the C stack
    return isinstance(node, Checked) or any(below)


def loads_in(*roots: Expr) -> list[Load]:
    return [node for node in walk(*roots) if isinstance(node, Load)]


def replace_nodes(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    rebuilt: dict[Expr, Expr] = {}
    for node in walk(root):
        operands = tuple(rebuilt[operand] for operand in node.operands)
        rebuilt[node] = replacements.get(node) or (node if operands == node.operands else node.with_operands(operands))
    return rebuilt[root]


def substitute(root: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replace indices, all at once."""
    return replace_nodes(root, {index(name): value for name, value in values.items()})
