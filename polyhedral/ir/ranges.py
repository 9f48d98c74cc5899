"""Turns a statement's ranges into a stage's axes and loops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count, takewhile

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, Step, walk
from polyevo.dsl.sized import Block, Range, SizedProgram, Statement, identity
from polyevo.dsl.sizes.extents import Size, formula, greatest, least, size_of, typical
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_division, is_size, linear
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.guards import Guards, data_indices, intervals_of
from polyevo.polyhedral.ir.nodes import TRUE, Checked, both, compared, constant, indices_of, substitute
from polyevo.polyhedral.ir.regions import Repeat, StepExtent
from polyevo.polyhedral.ir.stages import Axis

_LONGEST = 1 << 48  # of a ragged range that no tensor limits
_USUAL_LENGTH = 32  # likewise


def with_whole_windows(statement: Statement) -> Statement:
    """Gives a sliding window one length, and a guard where it is cut short. Vectors can then run across windows.

    j in max(0, i - 3):i + 1      =>      j in i - 3:i + 1, with the term j >= 0 ? term : 0
    """
    data = data_indices(statement)
    for position, each in enumerate(statement.ranges):
        lows, highs = bound_arms("max", each.low), bound_arms("min", each.high)
        others = [*statement.subscripts, *(end for other in statement.ranges for end in (other.low, other.high))]
        if len(lows + highs) == 2 or each.index in data or any(each.index in indices_of(root) for root in others):
            continue
        lengths = {(a, b): linear(b) - linear(a) for a in lows for b in highs if indices_of(a)}
        windows = {ends: size_of(length) for ends, length in lengths.items() if is_size(expression(length))}
        if not windows or not statement.reduction:
            continue
        low, high = min(windows, key=lambda ends: typical(windows[ends]))
        first, last = intervals_of(statement).indices[each.index]
        if typical(windows[low, high]) > last - first + 1:
            continue
        tests = [compared("ge", index(each.index), other) for other in lows if other is not low]
        tests += [compared("lt", index(each.index), other) for other in highs if other is not high]
        dtype = statement.value.dtype
        nothing = constant(dtype, identity(statement.reduction, dtype))
        ranges = (*statement.ranges[:position], replace(each, low=low, high=high), *statement.ranges[position + 1 :])
        value = Apply(dtype, "select", (reduce(both, tests), statement.value, nothing))
        statement = replace(statement, ranges=ranges, value=value)
    return statement


def bound_arms(op: str, bound: Expr) -> list[Expr]:
    """Those whose `min` or `max` the bound is."""
    form = linear(bound)
    for atom, factor in form.terms:
        if isinstance(atom, Apply) and atom.op == op and factor > 0 and not is_size(atom):
            choices = (form + (linear(arm) - Linear.of(atom)) * factor for arm in atom.arguments)
            return [arm for choice in choices for arm in bound_arms(op, expression(choice))]
    return [bound]


@dataclass(frozen=True)
class RaggedAccess:
    """A dimension that every step of a ragged loop subscripts."""

    subscript: Expr
    size: Size
    check: Check
    bounded: str | None = None  # the index in whose bounds it is read, if it is not in the value


def is_checked_at_ends(statement: Statement, subscript: Expr) -> bool:
    """Whether a subscript is the index of the only range that may be empty. Its two ends then speak for all of it."""
    varying = (each for each in statement.ranges if not is_size(each.low) or not _is_never_empty(each))
    return [index(each.index) for each in varying] == [subscript]


def _is_never_empty(each: Range) -> bool:
    return is_size(each.high) and least(each.high) >= 1


def split_ranges(
    statement: Statement, subscripts: tuple[Expr, ...], guards: Guards, reaches: Sequence[RaggedAccess]
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """The indices that select distinct elements of the target, in its order, and the others."""
    ranges: dict[str, Axis] = {}
    # As loads, two reads of one element are equal.
    lowered = tuple(replace(r, low=guards.rebuild(r.low), high=guards.rebuild(r.high)) for r in statement.ranges)
    checks = ((node, r.index) for r in lowered for node in walk(r.low, r.high) if isinstance(node, Checked))
    in_bounds = (RaggedAccess(c.subscript, size_of(c.size), c.check, name) for c, name in checks if c.guard is TRUE)
    reaches = [*reaches, *in_bounds]
    for each, rebuilt in zip(statement.ranges, lowered, strict=True):
        (first, last), bounds = guards.intervals.indices[each.index], (rebuilt.low, rebuilt.high)
        if is_size(each.low) and is_size(each.high):
            ranges[each.index] = Axis(each.index, size_of(each.high))
        elif each.index in guards.data:
            rows = math.prod(ranges[name].extent for name in indices_of(each.low) | indices_of(each.high))
            loop = Axis(each.index, min(last - first + 1, _LONGEST), bounds)
            ranges[each.index] = _ragged(statement, lowered, loop, reaches, rows)
        else:
            ranges[each.index] = Axis(each.index, last - first + 1, bounds)
    parallel = dict.fromkeys(name for name in _lone_indices(subscripts) if not ranges[name].bounds)
    return tuple(ranges[name] for name in parallel), tuple(ranges[name] for name in ranges if name not in parallel)


def _lone_indices(subscripts: tuple[Expr, ...]) -> Iterator[str]:
    for subscript in subscripts:
        match [atom for atom, _ in linear(subscript).terms if not is_size(atom)]:
            case [Index(name=name)]:
                yield name


def _ragged(
    statement: Statement, ranges: Sequence[Range], loop: Axis, reaches: Sequence[RaggedAccess], rows: int
) -> Axis:
    """Bad bounds are reported and cut back, so that the loop neither leaves a tensor nor runs for ever."""
    (low, high), own, longest = loop.range, index(loop.name), loop.size
    has_terms, sizes, widths = compared("lt", low, high), [], []
    last, may_wrap = _plus(high, -1), intervals_of(statement).of(low)[1] > _LONGEST
    for reach in {(each.subscript, each.size, each.bounded): each for each in reversed(reaches)}.values():
        size = formula(reach.size)
        if reach.subscript is own and is_checked_at_ends(statement, own):
            widths += [typical(reach.size)] * is_size(loop.range[0])  # each row has this dimension to itself
            low = Checked(DType.INT64, low, has_terms, reach.check, size)
            last = Checked(DType.INT64, _least(last, size), has_terms, reach.check, size)
            longest = min(greatest(longest), max(greatest(reach.size), 1))
        elif (sure := _at_each_step(ranges, loop.name, reach)) and (steps := _steps_to_move(sure, own)):
            span = (linear(size) + 1) * steps  # so many more than the dimension has must leave it
            start = _least(low, expression(-span + DType.INT64.limits[1])) if may_wrap else low
            last = _least(last, expression(linear(start) + span))
        elif not _steps_to_move(reach.subscript, own):
            continue
        sizes.append(typical(reach.size))
    stop = Apply(DType.INT64, "select", (has_terms, _plus(last, 1), low)) if sizes else high
    usual = max(min(widths) // 2 if widths else min(sizes) // rows if sizes else _USUAL_LENGTH, 1)
    return Axis(loop.name, longest, (low, stop), usual=min(usual, greatest(longest)))


def _at_each_step(ranges: Sequence[Range], name: str, reach: RaggedAccess) -> Expr | None:
    """The subscript at the first point of the ranges that follow an index. None if one of those may be empty."""
    outer, firsts = next(each for each in ranges if each.index == name), dict[str, Expr]()
    for each in takewhile(lambda each: each.index != reach.bounded, ranges):
        low, high = substitute(each.low, firsts), substitute(each.high, firsts)
        if name in indices_of(low) | indices_of(high):
            lengths = (linear(b) - linear(a) for a in bound_arms("max", low) for b in bound_arms("min", high))
            if not all(_is_positive_inside(length, outer) for length in lengths):
                return None
            firsts[each.index] = low
    return substitute(reach.subscript, firsts)


def _is_positive_inside(length: Linear[Expr], outer: Range) -> bool:
    """At every step of a range but its first and its last."""
    own, low, high = linear(index(outer.index)), linear(outer.low), linear(outer.high)
    slope, spare = dict(length.terms).get(index(outer.index), 0), high - low + -3
    ends = (length + (end - own) * slope for end in (low + 1, high + -2))
    return all(
        any(is_size(expression(form)) and least(size_of(form)) >= 1 for form in (end, end - spare)) for end in ends
    )


def _steps_to_move(subscript: Expr, own: Expr) -> int | None:
    """After how many steps of an index a subscript has surely moved on, if it only ever moves one way."""
    match [atom for atom, _ in linear(subscript).terms if indices_of(own) <= indices_of(atom)]:
        case [Index()]:
            return 1
        case [Apply(op="div", arguments=(dividend, divisor)) as atom] if is_division(atom):
            return abs(linear(divisor).constant) * (_steps_to_move(dividend, own) or 0)
    return None


def _plus(value: Expr, number: int) -> Expr:
    return expression(linear(value) + number)


def _least(left: Expr, right: Expr) -> Expr:
    return Apply(DType.INT64, "min", (left, right))


class StepExtents:
    """Every pass takes an axis to have at least one point, and a buffer's size to be known before the first step."""

    def __init__(self, program: SizedProgram) -> None:
        steps = [block.step.number for statement in program.statements for block in statement.blocks]
        self._numbers = count(max([len(program.open_sizes) - 1, *steps]) + 1)
        self._repeats: dict[Size, Repeat] = {}

    def settled(self, axis: Axis, blocks: tuple[Block, ...], *, is_loop: bool) -> tuple[Axis, tuple[Repeat, ...]]:
        """The axis with such a size, and the repeat that skips its stage while it is empty."""
        size = axis.size
        if isinstance(size, int | StepExtent) or (
            least(size) >= 1 and not any(isinstance(node, Step) for node in walk(size))
        ):
            return axis, ()
        ceiling = _at_least_one(_extreme(size, blocks, 1))
        if is_loop and least(size_of(_extreme(size, blocks, -1))) < 1:
            return Axis(axis.name, ceiling, axis.range), ()
        if size not in self._repeats:
            extent = StepExtent(
                DType.INT64,
                next(self._numbers),
                1,
                greatest(ceiling),
                max(typical(size), typical(ceiling) // 2, 1),
                ceiling,
            )
            self._repeats[size] = Repeat(extent, formula(_at_least_one(size)), _plus(size, 1))
        return Axis(axis.name, self._repeats[size].step), (self._repeats[size],)


def _at_least_one(size: Expr) -> Size:
    if least(size) >= 1 or greatest(size) <= 1:
        return size_of(size) if least(size) >= 1 else 1
    return Apply(DType.INT64, "max", (size, integer(1)))


def _extreme(size: Expr, blocks: tuple[Block, ...], sign: int) -> Expr:
    """A formula of the open sizes that the size never exceeds, or with a negative sign never falls below."""
    for depth in reversed(range(len(blocks))):
        size = _over_steps(size, blocks[depth], sign)
    return size


def _over_steps(size: Expr, block: Block, sign: int) -> Expr:
    def of_atom(atom: Expr, sign: int) -> Expr:
        match atom:
            case _ if atom is block.step:
                return _plus(block.high, -1) if sign > 0 else block.low
            case _ if block.step not in walk(atom):
                return atom
            case Apply(op="min" | "max", arguments=arguments):
                return atom.with_operands(tuple(_over_steps(each, block, sign) for each in arguments))
            case Apply(op="div", arguments=(dividend, divisor)) if is_division(atom) and least(divisor) > 0:
                return atom.with_operands((_over_steps(dividend, block, sign), divisor))
        return integer(greatest(atom) if sign > 0 else least(atom))

    form = linear(size)
    parts = (linear(of_atom(atom, sign if factor > 0 else -sign)) * factor for atom, factor in form.terms)
    return expression(sum(parts, Linear[Expr]((), form.constant)))
