"""Lets a reduction over a growing or a sliding range reuse its neighbour's result. Nothing is ever subtracted.

A growing range becomes a recurrence. A long float32 sum keeps its running total in float64:

    Y(t) +=! X(u) where u in 0:t + 1      =>      Run(u) = (u > 0 ? Run(u - 1) : 0) + X(u)
                                                  Y(t) = Run(t)

A window is put together from windows a quarter as long:

    Y(t) max=! X(t + k) where k in 0:17   =>      Four(t) = max of X(t), X(t + 1), X(t + 2), X(t + 3)
                                                  Y(t) = max of Four(t), Four(t + 4), Four(t + 8), ...
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read
from polyevo.dsl.sized import PLACES, Range, SizedProgram, Statement, identity
from polyevo.dsl.sizes.extents import Size, formula, greatest, least, size_of
from polyevo.dsl.sizes.linear import expression, index, integer, is_size, linear
from polyevo.dsl.sizes.opening import settled
from polyevo.polyhedral.ir.guards import positional
from polyevo.polyhedral.ir.nodes import cast, compared, constant, indices_of, substitute
from polyevo.polyhedral.ir.ranges import bound_arms, with_whole_windows
from polyevo.polyhedral.variants.editing import Editor, reads_of
from polyevo.polyhedral.variants.margins import guard_as_range
from polyevo.polyhedral.variants.tables import Extents, extents_of, ranges_of, slope_between, table_of
from polyevo.polyhedral.variants.variant import Variant, rewritten_where_it_pays

_LONGEST_FLOAT32_RUN = 128  # terms
_RADIX = 4
_SMALL_WINDOW = 9  # terms, whose loads a register tile shares anyway
_OVERHEAD = 1.5


def as_scans(program: SizedProgram, device: Device) -> Iterator[Variant]:
    return rewritten_where_it_pays("scans", program, _scanned, _OVERHEAD)


def _scanned(editor: Editor, written: Statement) -> list[Statement] | None:
    if written.reduction in (None, *PLACES) or written.value.dtype is DType.BOOL:
        return None
    if any(each.tensor == written.target for each in reads_of(written)):
        return None
    assert written.reduction
    nothing = identity(written.reduction, written.value.dtype)
    statement = written
    if found := guard_as_range(written, written.value, nothing):
        statement = replace(written, ranges=found[0], value=found[1])
    made = _growing(editor, statement) or _sliding(editor, statement)
    if not made or written.reduction != "mul" or not written.value.dtype.is_float or _is_in_order(statement):
        return made
    # In another order, a product may overflow before it meets the 0 that would have spared it.
    flag, lowering = editor.flag(written)
    test = editor.raising_unless_finite(written, flag, editor.tensors[written.target])
    return [lowering, *made, test, *editor.otherwise(flag, [written])] if written.reset else None


def _is_in_order(statement: Statement) -> bool:
    """Whether its one loop grows at the upper end, so that a scan takes the terms as they are written."""
    left = frozenset().union(*map(indices_of, statement.subscripts))
    loops = [each for each in statement.ranges if each.index not in left]
    return len(loops) == 1 and is_size(loops[0].low) and not is_size(loops[0].high)


def _growing(editor: Editor, statement: Statement) -> list[Statement] | None:
    """One growing range at a time, over all that the others ever cover."""
    extents, left = extents_of(statement.ranges), frozenset().union(*map(indices_of, statement.subscripts))
    runs = [each for each in statement.ranges if each.index not in extents]
    inner = {name: size for name, size in extents.items() if name not in left}
    outer = {name: size for name, size in extents.items() if name in left}
    growths = [each for run in runs if run.index not in left and (each := _growth(run, outer, statement.value))]
    if not runs or len({each.driver for each in growths}) < len(runs):
        return None
    if any(each.low is not integer(0) for each in growths[:-1]):
        return None
    term, statements = statement.value, list[Statement]()
    for at, run in reversed(list(enumerate(runs))):
        covered = {other.index: each.length for other, each in zip(runs[:at], growths, strict=False)}
        if not (found := scan_over(editor, statement, term, run, {**outer, **covered}, inner)):
            return None
        statements, term, inner = statements + found[0], found[1], {}
    return [*statements, replace(statement, value=term, ranges=ranges_of(outer))]


@dataclass(frozen=True)
class _Growth:
    """A range with one end that moves, and the union of all that it covers."""

    driver: str  # the index that moves the end
    end: Expr
    rises: bool  # whether it is the upper end
    low: Expr
    length: Size


def _growth(run: Range, outer: Extents, term: Expr) -> _Growth | None:
    lows, highs = bound_arms("max", run.low), bound_arms("min", run.high)
    moving = [each for each in lows + highs if not is_size(each)]
    if len(moving) != 1:
        return None
    (end,), rises = moving, moving[0] in highs
    match [each for each in linear(end).terms if not is_size(each[0])]:
        case [(Index(name=driver), 1)] if driver in outer.keys() - indices_of(term):
            furthest = substitute(
                end, {driver: expression(linear(formula(outer[driver])) - 1) if rises else integer(0)}
            )
        case _:
            return None
    low, high = (
        _extreme(op, [furthest if each is end else each for each in arms])
        for op, arms in (("max", lows), ("min", highs))
    )
    length = size_of(linear(high) - linear(low))
    return _Growth(driver, end, rises, low, length) if least(length) >= 1 else None


def scan_over(
    editor: Editor, like: Statement, term: Expr, run: Range, outer: Extents, inner: Extents
) -> tuple[list[Statement], Expr] | None:
    """Reduces a term over `run` and the `inner` indices. Gives the statements, and the result in the `outer` ones."""
    growth, op = _growth(run, outer, term), like.reduction
    if not growth or not op:
        return None
    driver, end, rises, low, length = growth.driver, growth.end, growth.rises, growth.low, growth.length
    point = linear(index(run.index))
    term = substitute(term, {run.index: expression(linear(low) + point)})
    statements: list[Statement] = []
    table = table_of(term, {**outer, run.index: length}, frozenset({run.index}))
    if inner:
        filling, term = table.stored(editor, like, op, ranges_of(inner))
        statements.append(filling)
        table = table_of(term, {**outer, run.index: length}, frozenset({run.index}))

    is_wide = op == "add" and term.dtype is DType.FLOAT32 and (greatest(length) > _LONGEST_FLOAT32_RUN or not rises)
    dtype = DType.FLOAT64 if is_wide else term.dtype
    tensor = editor.tensor(f"{like.target}Run", dtype, list(table.extents.values()))
    nothing, element = constant(dtype, identity(op, dtype)), [index(name) for name in table.extents]
    neighbour = (
        expression(point + (-1 if rises else 1)) if name == run.index else index(name) for name in table.extents
    )
    last = expression(linear(formula(length)) - 1)
    has_neighbour = compared("gt", index(run.index), integer(0)) if rises else compared("lt", index(run.index), last)
    before = Apply(dtype, "select", (has_neighbour, editor.read(like, tensor, neighbour), nothing))
    step = editor.statement(like, tensor, element, Apply(dtype, op, (before, cast(dtype, table.value))), table.ranges)

    place = expression(linear(end) - linear(low) - rises)
    ends = (substitute(place, {driver: each}) for each in (integer(0), expression(linear(formula(outer[driver])) - 1)))
    first_place, last_place = (linear(each) for each in ends)
    starts_early, ends_late = least(size_of(first_place)) < 0, least(size_of(linear(last) - last_place)) < 0

    def at(position: Expr) -> Expr:
        return editor.read(like, tensor, (substitute(each, {run.index: position}) for each in table.subscripts))

    result = at(place)
    if starts_early:
        result = Apply(
            dtype, "select", (compared("ge", place, integer(0)), result, nothing if rises else at(integer(0)))
        )
    if ends_late:
        result = Apply(dtype, "select", (compared("le", place, last), result, at(last) if rises else nothing))
    return [*statements, replace(step, is_recurrence=True)], cast(term.dtype, result)


def _extreme(op: str, bounds: list[Expr]) -> Expr:
    return formula(settled(reduce(lambda left, right: Apply(DType.INT64, op, (left, right)), bounds)))


def _sliding(editor: Editor, written: Statement) -> list[Statement] | None:
    statement = positional(with_whole_windows(written))
    if not statement or len(extents := extents_of(statement.ranges)) < len(statement.ranges):
        return None
    left = frozenset().union(*map(indices_of, statement.subscripts))
    term, statements = statement.value, list[Statement]()

    def stored(value: Expr) -> Expr:
        filling, read = table_of(value, extents).stored(editor, statement)
        statements.append(filling)
        return read

    windows = [name for name in extents if name not in left and isinstance(extents[name], int)]
    windows = [name for name in windows if any(abs(slope_between(term, each, name) or 0) == 1 for each in left)]
    for name in windows if math.prod(greatest(extents[each]) for each in windows) > _SMALL_WINDOW else ():
        term = (
            term
            if isinstance(term, Read) or (isinstance(term, Cast) and isinstance(term.operand, Read))
            else stored(term)
        )
        rest, width, start, parts = greatest(extents[name]), 1, 0, list[Expr]()
        while rest:  # one digit of the length at a time, with `term` a window of `width` that starts at the index
            count, rest = (rest, 0) if rest < 2 * _RADIX else (rest % _RADIX, rest // _RADIX)
            parts += (substitute(term, {name: integer(start + each * width)}) for each in range(count))
            start += count * width
            if rest:
                extents[name] = greatest(extents[name]) - (_RADIX - 1) * width
                shifts = (expression(linear(index(name)) + each * width) for each in range(_RADIX))
                term = stored(_combined(statement, [substitute(term, {name: each}) for each in shifts]))
                width *= _RADIX
        del extents[name]
        term = _combined(statement, parts)
    return [*statements, replace(statement, value=term, ranges=ranges_of(extents))] if statements else None


def _combined(statement: Statement, terms: list[Expr]) -> Expr:
    return reduce(lambda left, right: Apply(left.dtype, str(statement.reduction), (left, right)), terms)
