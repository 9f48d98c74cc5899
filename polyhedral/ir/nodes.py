"""The expression nodes that the optimizer adds to the language's, and questions about expressions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, walk
from polyevo.dsl.sizes.extents import Size, product, times, typical
from polyevo.dsl.sizes.linear import Linear, expression, index, is_affine, is_size, linear, remembered
from polyevo.polyhedral.generated import Check

TRUE, FALSE = Const(DType.BOOL, True), Const(DType.BOOL, False)

_NEAREST_OPEN_STRIDE = 3


class Role(StrEnum):
    INPUT = "input"
    OUTPUT = "output"
    TEMPORARY = "temporary"
    STATE = "state"  # a temporary that lives from one region, or one step, to another
    PACK = "pack"  # a copy of an operand's tile, padded to whole vectors


@dataclass(frozen=True)
class Buffer:
    """A row-major array. An input is flat, which absorbs its layout: nothing depends on where it is read."""

    name: str
    dtype: DType
    sizes: tuple[Size, ...]
    role: Role
    is_frozen: bool = False  # it is a frozen input, or is made of such inputs once for many calls

    @cached_property
    def shape(self) -> Shape:
        """At typical sizes."""
        return tuple(map(typical, self.sizes))

    @cached_property
    def strides(self) -> tuple[Size, ...]:
        return row_major(self.sizes)

    @property
    def bytes(self) -> int:
        """At typical sizes."""
        return math.prod(self.shape) * self.dtype.itemsize


def row_major(sizes: tuple[Size, ...]) -> tuple[Size, ...]:
    return tuple(product(size or 1 for size in sizes[d + 1 :]) for d in range(len(sizes)))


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
    size: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.subscript, self.guard

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        return Checked(self.dtype, operands[0], operands[1], self.check, self.size)


@dataclass(frozen=True, eq=False)
class Watched(Expr):
    """A float that sets a flag to 1 where it is not finite. It may also do so where it is close to overflowing."""

    value: Expr
    flag: Load

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.value, self.flag

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        value, flag = operands
        assert isinstance(flag, Load)
        return Watched(self.dtype, value, flag)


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


def compared(op: str, left: Expr, right: Expr) -> Expr:
    return Apply(DType.BOOL, op, (left, right))


def negation(condition: Expr) -> Expr:
    return Apply(DType.BOOL, "not", (condition,))


def folded(node: Expr) -> Expr:
    """Without a choice that a constant condition has made."""
    match node:
        case Apply(op="select", arguments=(Const(value=holds), then, otherwise)):
            return then if holds else otherwise
        case Apply(op="not", arguments=(Const(value=holds),)):
            return FALSE if holds else TRUE
        case Apply(op="and" | "or" as op, arguments=(Const(value=holds) as known, other)):
            return other if bool(holds) == (op == "and") else known
        case Apply(op="and" | "or" as op, arguments=(other, Const(value=holds))) if bool(holds) == (op == "and"):
            return other
    return node


def offset_of(subscripts: tuple[Expr, ...], strides: tuple[Size, ...]) -> Linear[Expr]:
    """A subscript times an open stride is an atom of the sum."""
    terms = (
        linear(subscript) * stride if isinstance(stride, int) else linear(times(subscript, stride))
        for subscript, stride in zip(subscripts, strides, strict=True)
    )
    return sum(terms, Linear[Expr]())


def scaled(atom: Expr) -> tuple[Expr, Expr] | None:
    """Of a subscript times an open stride, those two."""
    match atom:
        case Apply(op="mul", arguments=(subscript, stride)) if is_size(stride) and not is_size(subscript):
            return subscript, stride
    return None


def fixed_stride_along(offset: Linear[Expr], axis: str | None) -> int | None:
    """How far one step of an axis moves an address, or None where that varies or is open."""
    stride = 0
    for atom, factor in offset.terms:
        if axis in indices_of(atom):
            if not isinstance(atom, Index):
                return None
            stride = factor
    return stride


def stride_along(offset: Linear[Expr], axis: str | None) -> int | None:
    """The same at typical sizes. An open stride is never one of those that vectors can load: 0, 1, -1 and 2."""
    stride, is_open = 0, False
    for atom, factor in offset.terms:
        if axis not in indices_of(atom):
            continue
        if isinstance(atom, Index):
            stride += factor
        elif (parts := scaled(atom)) and (step := fixed_stride_along(linear(parts[0]), axis)) is not None:
            stride, is_open = stride + factor * step * typical(parts[1]), True
        else:
            return None
    return _NEAREST_OPEN_STRIDE if is_open and abs(stride) < _NEAREST_OPEN_STRIDE else stride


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
