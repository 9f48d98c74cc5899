"""Inputs that are constant on runs of positions, which make a long reduction cheap to evaluate.

Where a program treats all positions along a dimension alike, every tensor is constant on the inputs' runs. A reduction
then takes one term of each run, times the run's length.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Index, Read, indices_of, walk
from polyevo.dsl.reference.grid import Box, Runs, distinct
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import PLACES, SizedProgram, Statement, bounds_of

Member = TypeVar("Member", bound=Hashable)

_ZERO = Const(DType.INT64, 0)


@dataclass(frozen=True, eq=False)
class Piecewise:
    """A tensor, by one value for each of its constant pieces."""

    values: Array
    ends: Box  # for each dimension the last position of each run, or None where each position is a run


@dataclass(frozen=True, eq=False)
class Dimension:
    """Axes of tensors and indices of statements that plain subscripts tie together."""

    axes: frozenset[tuple[str, int]]
    indices: frozenset[tuple[int, str]]  # each with its statement's number
    extent: int  # of its longest axis
    is_symmetric: bool  # the program treats all its positions alike, so that they may be shuffled
    is_paired: bool  # it matters whether two of its indices are equal


@lru_cache(maxsize=4)
def dimensions_of(sized: SizedProgram) -> tuple[Dimension, ...]:
    ties = _Ties()
    for number, statement in enumerate(sized.statements):
        ties.note(sized, number, statement)
    dimensions = []
    for members in ties.groups:
        axes = frozenset(ties.axes & members)
        is_paired = bool(members & ties.paired)
        is_symmetric = not members & ties.asymmetric
        extent = max((sized.tensors[name].shape[axis] for name, axis in axes), default=0)
        dimensions.append(Dimension(axes, frozenset(ties.indices & members), extent, is_symmetric, is_paired))
    return tuple(dimensions)


def condensed(sized: SizedProgram, given: Mapping[str, Array | Piecewise]) -> SizedProgram:
    """The program with `Runs` for those ranges of its reductions along which these inputs allow it."""
    if not any(isinstance(each, Piecewise) for each in given.values()):
        return sized
    ranges = [list(statement.ranges) for statement in sized.statements]
    for dimension in dimensions_of(sized):
        cuts = [_ends(given[name], axis) for name, axis in dimension.axes if name in given]
        if not dimension.is_symmetric or not dimension.extent or any(ends is None for ends in cuts):
            continue
        ends = distinct(np.concatenate([[dimension.extent - 1], *(ends for ends in cuts if ends is not None)]))
        for number, index in dimension.indices:
            statement = sized.statements[number]
            if statement.reduction == "mul" or Index(DType.INT64, index) in statement.subscripts:
                continue
            paired = frozenset(name for at, name in dimension.indices if at == number and dimension.is_paired)
            ranges[number] = [
                Runs(index, each.low, each.high, ends, paired - {index}) if each.index == index else each
                for each in ranges[number]
            ]
    statements = (replace(each, ranges=tuple(own)) for each, own in zip(sized.statements, ranges, strict=True))
    return replace(sized, statements=tuple(statements))


def _ends(tensor: Array | Piecewise, axis: int) -> Array | None:
    return tensor.ends[axis] if isinstance(tensor, Piecewise) else None


class Groups(Generic[Member]):
    """Sets that grow by tying their members together."""

    def __init__(self) -> None:
        self._of: dict[Member, set[Member]] = {}

    def __iter__(self) -> Iterator[set[Member]]:
        return iter({id(members): members for members in self._of.values()}.values())

    def tie(self, one: Member, other: Member) -> None:
        small, large = sorted((self._of.setdefault(each, {each}) for each in (one, other)), key=len)
        if small is not large:
            large |= small
            self._of |= dict.fromkeys(small, large)


class _Ties:
    """Gathers axes and indices into groups, and notes what each is used for."""

    def __init__(self) -> None:
        self.groups = Groups[Hashable]()
        self.axes: set[tuple[str, int]] = set()
        self.indices: set[tuple[int, str]] = set()
        self.asymmetric: set[Hashable] = set()
        self.paired: set[Hashable] = set()

    def note(self, sized: SizedProgram, number: int, statement: Statement) -> None:
        spans = {each.index: (each.low, each.high) for each in statement.ranges}
        self.indices |= {(number, index) for index in spans}
        bounds = bounds_of(statement.ranges)
        self.asymmetric |= {(number, index) for index in indices_of(*bounds)}
        if statement.reduction in PLACES:
            self.asymmetric.add((number, statement.ranges[-1].index))

        def access(tensor: str, subscripts: tuple[Expr, ...]) -> None:
            for axis, (subscript, extent) in enumerate(zip(subscripts, sized.tensors[tensor].shape, strict=True)):
                self.axes.add((tensor, axis))
                if not isinstance(subscript, Index):
                    self.groups.tie((tensor, axis), (tensor, axis))
                    self.asymmetric.add((tensor, axis))
                    continue
                self.groups.tie((tensor, axis), (number, subscript.name))
                if spans[subscript.name] != (_ZERO, Const(DType.INT64, extent)):
                    self.asymmetric.add((tensor, axis))

        access(statement.target, statement.subscripts)
        left = [subscript.name for subscript in statement.subscripts if isinstance(subscript, Index)]
        self.paired |= {(number, index) for index in left if left.count(index) > 1}
        if isinstance(statement.value, Index):
            self.asymmetric.add((number, statement.value.name))
        for node in walk(statement.value, *statement.subscripts, *bounds):
            match node:
                case Read():
                    access(node.tensor, node.subscripts)
                case Apply(op="eq" | "ne", arguments=(Index(name=one), Index(name=other))) if (
                    spans[one] == spans[other]
                ):
                    self.groups.tie((number, one), (number, other))
                    self.paired.add((number, one))
                case _:
                    self.asymmetric |= {(number, each.name) for each in node.operands if isinstance(each, Index)}
