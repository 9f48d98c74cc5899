"""Reads a guard as margins: sums of two indices that are not negative where it holds. `t <= s` has the margin s - t."""

from collections.abc import Iterator, Mapping

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index
from polyevo.dsl.sized import Range, Statement, data_indices
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_affine, is_division, is_size, linear
from polyevo.polyhedral.analysis.notation import OPPOSITES
from polyevo.polyhedral.ir.nodes import indices_of, substitute

ROW, COLUMN = "@row", "@column"  # the names that margins give the two indices


def margins_of(condition: Expr, outcome: bool) -> Iterator[Expr]:
    """Some that are all at least 0 wherever the condition has this outcome."""
    match condition:
        case Apply(op="not", arguments=(operand,)):
            yield from margins_of(operand, not outcome)
        case Apply(op="and" | "bitand" | "or" | "bitor" as op, arguments=arguments) if op.endswith("and") == outcome:
            for each in arguments:
                yield from margins_of(each, outcome)
        case Apply(op=op, arguments=(left, right)) if op in COMPARISONS and left.dtype is DType.INT64:
            op = op if outcome else OPPOSITES[op]
            gap = linear(left) - linear(right)
            forms = {"ge": [gap], "gt": [gap - 1], "le": [-gap], "lt": [-gap - 1], "eq": [gap, -gap], "ne": []}[op]
            for form in forms:
                yield from _affine_margins(form)


def _affine_margins(form: Linear[Expr]) -> Iterator[Expr]:
    for atom, factor in form.terms:
        if isinstance(atom, Apply) and atom.op == "abs" and factor < 0:
            for sign in 1, -1:
                yield from _affine_margins(form + (linear(atom.arguments[0]) * sign - Linear.of(atom)) * factor)
            return
    if is_affine(margin := expression(form)):
        yield margin


def guard_as_range(statement: Statement, term: Expr, nothing: float) -> tuple[tuple[Range, ...], Expr] | None:
    """Of `u <= t ? x : nothing`: the statement's ranges, with that of `u` cut to where the guard holds; and `x`."""
    if not isinstance(term, Apply) or term.op != "select":
        return None
    guard, then, otherwise = term.arguments
    outcome = is_number(otherwise, nothing)
    if not outcome and not is_number(then, nothing):
        return None
    left = frozenset().union(*map(indices_of, statement.subscripts))
    ranges = {each.index: each for each in statement.ranges}
    if data_indices(statement.ranges):
        return None
    for test in _joined_by(guard, "and" if outcome else "or"):
        margins = list(margins_of(test, outcome))
        reduced = indices_of(test) - left
        if (
            not isinstance(test, Apply)
            or test.op not in ("lt", "le", "gt", "ge")
            or len(margins) != 1
            or len(reduced) != 1
        ):
            return None
        (name,), form = reduced, linear(margins[0])
        factor = dict(form.terms).get(index(name), 0)
        rest, own = form - linear(index(name)) * factor, ranges[name]
        if abs(factor) != 1 or name in indices_of(expression(rest)):
            return None
        low = Apply(DType.INT64, "max", (own.low, expression(-rest))) if factor > 0 else own.low
        high = Apply(DType.INT64, "min", (own.high, expression(rest + 1))) if factor < 0 else own.high
        ranges[name] = Range(name, low, high)
    return tuple(ranges.values()), then if outcome else otherwise


def _joined_by(condition: Expr, op: str) -> list[Expr]:
    if isinstance(condition, Apply) and condition.op == op:
        return [part for each in condition.arguments for part in _joined_by(each, op)]
    return [condition]


def is_number(node: Expr, number: float) -> bool:
    match node:
        case Cast(operand=operand):
            return is_number(operand, number)
        case Apply(op="neg", arguments=(operand,)):
            return is_number(operand, -number)
    return isinstance(node, Const) and node.value == number


def in_terms_of(margin: Expr, row: str, column: str) -> Expr:
    """With the two indices under their common names, and in a form in which equal margins are one object."""
    form = linear(substitute(margin, {row: index(ROW), column: index(COLUMN)}))
    return expression(Linear(tuple(sorted(form.terms, key=repr)), form.constant))


def column_limit(margin: Expr, first_row: Expr, last_row: Expr) -> tuple[int, Expr] | None:
    """(1, low) if the margin is negative left of `low` in all these rows, and (-1, high) if it is from `high` on."""
    form = linear(margin)
    match [(atom, factor) for atom, factor in form.terms if COLUMN in indices_of(atom)]:
        case [(atom, factor)] if indices_of(atom) == {COLUMN} and indices_of(margin) == {ROW, COLUMN}:
            rest = _greatest(form - Linear.of(atom) * factor, {1: first_row, -1: last_row})
        case _:
            return None
    # The atom is (column + shift) / width.
    inner, width = (linear(atom), 1)
    if isinstance(atom, Apply) and atom.op == "div":
        inner, width = linear(atom.arguments[0]), linear(atom.arguments[1]).constant
    shift = inner - linear(index(COLUMN))
    if rest is None or width < 1 or not is_size(expression(shift)):
        return None
    quotient = linear(Apply(DType.INT64, "div", (expression(rest), integer(abs(factor)))))
    return (
        (1, expression(-quotient * width - shift)) if factor > 0 else (-1, expression((quotient + 1) * width - shift))
    )


def _greatest(form: Linear[Expr], rows: Mapping[int, Expr]) -> Linear[Expr] | None:
    """Over a run of rows, whose first is under the key 1 and whose last under -1."""
    total = Linear[Expr]((), form.constant)
    for atom, factor in form.terms:
        ends = rows if factor > 0 else {1: rows[-1], -1: rows[1]}
        if isinstance(atom, Index):
            total += linear(ends[-1]) * factor
        elif is_size(atom):
            total += Linear.of(atom) * factor
        elif (
            isinstance(atom, Apply)
            and atom.op == "div"
            and is_division(atom)
            and linear(atom.arguments[1]).constant > 0
        ):
            if (dividend := _greatest(linear(atom.arguments[0]), ends)) is None:
                return None
            total += linear(atom.with_operands((expression(dividend), atom.arguments[1]))) * factor
        else:
            return None
    return total
