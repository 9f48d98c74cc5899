"""What the rule for an operator is given, and what it may give back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch

from polyevo.dsl.expr import Expr
from polyevo.dsl.program import Program
from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.subscripts import At
from polyevo.torch._lowering.symbols.lengths import Length, Shape
from polyevo.torch._lowering.terms import Number, cast, literal

Element = Callable[[At], Expr]


class OperatorKind(IntEnum):
    VIEW = 0
    POINTWISE = 1
    REDUCTION = 2
    CONTRACTION = 3


@dataclass(frozen=True)
class LazyArray:
    """A node's value, which is computed only where it is read."""

    shape: Shape
    dtype: torch.dtype
    element: Element
    is_on_cpu: bool
    memory_order: tuple[int, ...] | None = None  # its dimensions, outermost first, if it is all that its memory holds

    def broadcast(self, at: At) -> Expr:
        own = at[len(at) - len(self.shape) :]
        return self.element(tuple(ZERO if extent == 1 else each for each, extent in zip(own, self.shape, strict=True)))


def operand(value: LazyArray | Number, at: At, dtype: torch.dtype) -> Expr:
    """A broadcast element or a number, converted to this type."""
    if not isinstance(value, LazyArray):
        return literal(value, dtype)
    return value.broadcast(at) if value.dtype is dtype else cast(value.broadcast(at), dtype)


@dataclass(frozen=True)
class FoldedArray:
    """Each element reduces `term` over a box of further subscripts. `finish` then makes the node's value of it."""

    op: str  # "+", "*", "min" or "max"
    dtype: torch.dtype
    extents: Shape
    term: Callable[[At, At], Expr]
    finish: Callable[[Expr, At], Expr] | None = None


@dataclass(frozen=True)
class Scatter:
    """`base`, into which each point of a box reduces a term at some place."""

    base: Element
    extents: Shape
    place: Callable[[At], At]
    term: Element
    op: str = "+"


@dataclass(frozen=True)
class RunningArray:
    """Each element joins the one before it along `dim` with its own `term`. They are held in `dtype`."""

    join: Callable[[Expr, Expr], Expr]
    dtype: torch.dtype
    dim: int
    term: Element


@dataclass(frozen=True)
class CalledDef:
    """One of the outputs of a def."""

    program: Program
    arguments: "Sequence[LazyArray | Length]"
    position: int


@dataclass(frozen=True)
class Requirement:
    """What must hold throughout a box, or else PyTorch would refuse the data."""

    extents: Shape
    holds: Element
    message: str


@dataclass(frozen=True)
class ResultNode:
    """The node that a rule is to compute."""

    shape: Shape
    dtype: torch.dtype
    is_on_cpu: bool = True  # PyTorch's kernels for CUDA round some numbers otherwise
    requirements: list[Requirement] = field(default_factory=list)
    premises: list[Length] = field(default_factory=list)  # what the rule takes to be at least 0
    uncut: set[int] = field(default_factory=set)  # of its dimensions and then its box's, those that keep one index


Definition = Element | FoldedArray | Scatter | RunningArray | CalledDef
Rule = Callable[..., Definition]  # takes the Result, and then the operator's arguments with Arrays for tensors
Rules = dict[Any, Rule]  # by overload, or by packet for all of its overloads
