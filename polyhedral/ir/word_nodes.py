"""Nodes for several narrow integers that share one lane, which a CPU's dot-product instructions take as one operand."""

from dataclasses import dataclass, fields
from functools import cached_property, lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr, walk
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.ir.nodes import Load, fixed_stride_along, loads_in, replace_nodes, stride_along

_NEAREST_OTHER_STRIDE = 3  # that no vector loads at once


@dataclass(frozen=True, eq=False)
class WordNode(Expr):
    op: str
    arguments: tuple[Expr, ...]
    cost: float  # in vector additions

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.arguments

    def with_operands(self, operands: tuple[Expr, ...]) -> Expr:
        others = (getattr(self, each.name) for each in fields(self)[3:])
        return type(self)(self.dtype, self.op, operands, *others)


@dataclass(frozen=True, eq=False)
class Dot(WordNode):
    """The sum of the products of two words' parts. `op` names a row of `cpu/dots/instructions.py`."""


@dataclass(frozen=True, eq=False)
class MatrixDot(Dot):
    """One that a matrix instruction may take for many rows, lanes and steps at once."""


@dataclass(frozen=True, eq=False)
class InParts(WordNode):
    """An operator on each part of some words. A comparison gives all ones or all zeros."""

    part: DType


@dataclass(frozen=True, eq=False)
class Widened(WordNode):
    """A word of two bytes of this type, as one of two 16-bit parts."""

    part: DType


@dataclass(frozen=True, eq=False)
class Joined(WordNode):
    """The low bits of its arguments side by side, the first lowest."""

    @cached_property
    def _whole(self) -> Load | None:
        first = self.arguments[0]
        if not isinstance(first, Load) or first.dtype.itemsize * len(self.arguments) != self.dtype.itemsize:
            return None
        for place, each in enumerate(self.arguments):
            if not isinstance(each, Load) or (each.buffer, each.guard) != (first.buffer, first.guard):
                return None
            if each.subscripts[:-1] != first.subscripts[:-1] or each.offset - first.offset != Linear((), place):
                return None
        return Load(self.dtype, first.buffer, first.subscripts, first.guard)

    def as_load(self, vector_axis: str | None) -> Load | None:
        """One load that is wider than its buffer's elements, if the parts are neighbours there and the lanes are not.

        Only estimates and the emitter see such a load. Every analysis sees the parts.
        """
        return self._whole if self._whole and stride_along(self._whole.offset, vector_axis) not in (1, -1) else None


def word_loads(vector_axis: str | None, *roots: Expr) -> dict[Expr, Expr]:
    return {node: whole for node in walk(*roots) if isinstance(node, Joined) and (whole := node.as_load(vector_axis))}


@lru_cache(maxsize=256)
def loads_of(roots: tuple[Expr, ...], vector_axis: str | None) -> tuple[Load, ...]:
    """As the emitter makes them."""
    words = word_loads(vector_axis, *roots)
    return tuple(loads_in(*(replace_nodes(root, words) for root in roots)))


def parts_of(access: Load) -> int:
    return access.dtype.itemsize // access.buffer.dtype.itemsize


def stride_of(access: Load, axis: str | None, offset: Linear[Expr] | None = None) -> int | None:
    """As `stride_along`, but counted in what the access loads, which may be a word."""
    offset, parts = offset or access.offset, parts_of(access)
    stride = stride_along(offset, axis)
    if parts == 1 or not stride:
        return stride
    is_exact = stride % parts == 0 and fixed_stride_along(offset, axis) is not None
    return stride // parts if is_exact else max(abs(stride) // parts, _NEAREST_OTHER_STRIDE)
