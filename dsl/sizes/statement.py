"""One statement at given sizes: its ranges, the shape that it defines, and what can go wrong with them."""

import math
from collections.abc import Mapping
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, Read, indices_of, rewrite, walk
from polyevo.dsl.folding import fits
from polyevo.dsl.limits import MAX_ITERATIONS
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sized import Range, Statement
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.exact import Substitution, check_spans
from polyevo.dsl.sizes.extents import Size
from polyevo.dsl.sizes.formula import affine_forms
from polyevo.dsl.sizes.inference import Solution, infer_ranges, limited_divisions
from polyevo.dsl.sizes.linear import Interval, is_affine, spans
from polyevo.dsl.sizes.opening import OpenNames, settled
from polyevo.dsl.sizes.skipping import SkippedParts
from polyevo.dsl.syntax.near_misses import FOREIGN_WORDS, suggestion


def size_statement(
    written: Comprehension, sizes: Substitution, skipped: SkippedParts
) -> tuple[Statement, tuple[Size, ...]]:
    """The sized statement, and the shape of its target."""
    statement = _substituted(written, sizes)
    with limited_divisions(statement):
        if sizes.opening:
            _check_openable(statement, sizes.opening)
        solution = infer_ranges(statement, sizes.shapes)
        ranges = _ranges(statement, solution, sizes)
        skipped.check(statement, solution)
    index_spans = _index_spans(statement, ranges)
    value = statement.value
    if all(low <= high for low, high in index_spans.values()):
        check_spans([*statement.subscripts, value], index_spans, statement.position)
        value = _converted_from_int32(value, index_spans)
    shape = sizes.shapes.get(statement.target)
    if shape is None:
        shape = _defined_shape(statement, ranges, sizes.opening)
    sized = Statement(
        statement.target,
        statement.subscripts,
        statement.reduction,
        statement.reset,
        value,
        ranges,
        statement.position,
        statement.is_recurrence,
    )
    return sized, shape


def _substituted(statement: Comprehension, sizes: Substitution) -> Comprehension:
    at = statement.position
    return replace(
        statement,
        subscripts=sizes.substitute(statement.subscripts, at),
        value=sizes.substitute([statement.value], at)[0],
        exists=sizes.substitute(statement.exists, at),
        ranges=tuple(Range(each.index, *sizes.substitute([each.low, each.high], at)) for each in statement.ranges),
    )


def _check_openable(statement: Comprehension, opening: OpenNames) -> None:
    """What is affine at fixed sizes must stay so, or its bounds could not be proved."""
    bounds = [bound for clause in statement.ranges for bound in (clause.low, clause.high)]
    nodes = list(walk(*statement.subscripts, statement.value, *statement.exists, *bounds))
    forms = affine_forms(nodes)
    affine = set(filter(is_affine, nodes))  # operands come first, so this does not recurse
    places = [*statement.subscripts]
    for node in nodes:
        is_guard = isinstance(node, Apply) and node.op in COMPARISONS and forms.keys() >= set(node.operands)
        places += node.operands if isinstance(node, Read) or (is_guard and indices_of(node)) else ()
    if lost := [each for each in (*filter(forms.__contains__, places), *bounds) if each not in affine]:
        causes = [node for node in walk(*lost) if node not in affine and affine.issuperset(node.operands)]
        reason = "it multiplies or divides an index, or reaches a subscript or a range through a condition or a cast"
        raise opening.refusal(causes, reason, statement.position)


def _ranges(statement: Comprehension, solution: Solution, sizes: Substitution) -> tuple[Range, ...]:
    pending = [*statement.left_indices, *statement.reduction_indices]
    clauses = {clause.index: clause for clause in statement.ranges}
    if unsolved := [index for index in pending if index not in solution.ranges and index not in clauses]:
        if sizes.opening and (lost := solution.approximate.intersection(unsolved)):
            raise no_formula(statement, min(lost), sizes.opening)
        raise _no_range(statement, solution, unsolved, sizes)
    ranges: dict[str, Range] = {}
    for index in pending:
        low, high = solution.ranges[index]
        if low.indices or high.indices:
            ranges[index] = clauses[index]
            continue
        if sizes.opening:
            ranges[index] = _open_range(statement, solution, index, sizes.opening)
            continue
        if high.constant < low.constant and index in statement.left_indices:
            raise ProgramError(
                f"`{index}` would run from {low.constant} to {high.constant}, so `{statement.target}` would have "
                f"the negative extent {high.constant - low.constant}",
                statement.index_positions[index],
                "The inputs are too small for this statement. Pass larger ones, or pad with a guard.",
            )
        bounds = (low.constant, max(low.constant, high.constant))
        ranges[index] = Range(index, *(Const(DType.INT64, bound) for bound in bounds))
    ordered: dict[str, Range] = {}
    while pending:
        index = next(i for i in pending if ordered.keys() >= set(indices_of(ranges[i].low, ranges[i].high)))
        ordered[index] = ranges[index]
        pending.remove(index)
    return tuple(ordered.values())


def _open_range(statement: Comprehension, solution: Solution, index: str, opening: OpenNames) -> Range:
    (low, high), at = solution.ranges[index], statement.index_positions[index]
    if index in solution.approximate:
        raise no_formula(statement, index, opening)
    opening.require_positive(high - low, f"the number of values of `{index}`", at)
    return Range(index, extents.formula(settled(low)), extents.formula(settled(high)))


def no_formula(statement: Comprehension, index: str, opening: OpenNames) -> ProgramError:
    reason = f"no one formula gives the range of `{index}` at all sizes"
    return opening.refusal([], reason, statement.index_positions[index], f"Or add a clause: `where {index} in ...`.")


def _no_range(statement: Comprehension, solution: Solution, unsolved: list[str], sizes: Substitution) -> ProgramError:
    in_subscripts = {index for access in solution.accesses for index in access.indices}
    names = [*sizes.values, *(name for name, shape in sizes.shapes.items() if not shape)]
    for index in unsolved:
        near = suggestion(index, names) or FOREIGN_WORDS.get(index.lower())
        if near and index not in statement.left_indices and (index not in in_subscripts or len(index) > 1):
            message = f"`{index}` is not a size or a scalar, so it is an index, and it has no range"
            return ProgramError(message, statement.index_positions[index], f"{near} Or add `where {index} in 0:...`.")
    index = unsolved[-1]
    message = f"the range of {' and '.join(f'`{name}`' for name in unsolved)} cannot be inferred"
    return ProgramError(message, statement.index_positions[index], f"Add a clause: `where {index} in 0:...`.")


def _index_spans(statement: Comprehension, ranges: tuple[Range, ...]) -> dict[str, Interval]:
    found: dict[str, Interval] = {}
    for each in ranges:
        check_spans([each.low, each.high], found, statement.position)
        bounds = dict(spans([each.low, each.high], found))
        found[each.index] = (bounds[each.low][0], bounds[each.high][1] - 1)
    if math.prod(max(high - low + 1, 1) for low, high in found.values()) > MAX_ITERATIONS:
        message = f"this statement passes the limit of 2**{MAX_ITERATIONS.bit_length() - 1} iterations"
        raise ProgramError(message, statement.position, "Use smaller sizes, or split the reduction with a temporary.")
    return found


def _converted_from_int32(value: Expr, index_spans: Mapping[str, Interval]) -> Expr:
    """`float(i)` goes through int32 where that changes nothing, since few vector units convert int64."""
    small = {node for node, span in spans([value], index_spans) if all(fits(end, DType.INT32) for end in span)}

    def narrow(node: Expr) -> Expr:
        if isinstance(node, Cast) and node.dtype.is_float and node.operand in small:
            return Cast(node.dtype, Cast(DType.INT32, node.operand))
        return node

    return rewrite(value, narrow)


def _defined_shape(statement: Comprehension, ranges: tuple[Range, ...], opening: OpenNames | None) -> tuple[Size, ...]:
    shape, bounds = [], {each.index: (each.low, each.high) for each in ranges}
    for subscript in statement.subscripts:
        assert isinstance(subscript, Index)
        index = subscript.name
        start, end = (int(bound.value) if isinstance(bound, Const) else bound for bound in bounds[index])
        if opening and isinstance(start, Expr):
            reason = f"at some sizes `{index}` starts above 0, and cannot give `{statement.target}` its shape"
            raise opening.refusal([start], reason, statement.index_positions[index])
        if start != 0:
            raise ProgramError(
                f"`{index}` starts at {start}, so the first elements of `{statement.target}` would mean nothing",
                statement.index_positions[index],
                f"Give them a value with a guard, `{index} >= {start} ? ... : 0`, or shift `{index}` to start at 0.",
            )
        shape.append(end)
    return tuple(shape)
