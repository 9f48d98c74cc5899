"""One statement at given sizes: its ranges, the shape that it defines, and what can go wrong with them."""

import math
from collections.abc import Mapping
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.affine import TooManyDivisions
from polyevo.dsl.exact import Sizes, Span, check_spans, spans
from polyevo.dsl.expr import Cast, Const, Expr, Index, indices_of, rewrite
from polyevo.dsl.folding import fits
from polyevo.dsl.inference import Solution, infer_ranges
from polyevo.dsl.limits import MAX_DIVISIONS, MAX_ITERATIONS
from polyevo.dsl.near_misses import FOREIGN_WORDS, suggestion
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sized import Range, Statement
from polyevo.dsl.skipping import SkippedParts


def size_statement(written: Comprehension, sizes: Sizes, skipped: SkippedParts) -> tuple[Statement, Shape]:
    """The sized statement, and the shape of its target."""
    statement = _substituted(written, sizes)
    try:
        solution = infer_ranges(statement, sizes.shapes)
        ranges = _ranges(statement, solution, sizes)
        skipped.check(statement, solution)
    except TooManyDivisions:
        message = f"an expression of indices here has more than the limit of {MAX_DIVISIONS} divisions"
        raise ProgramError(message, statement.position, "Pass the subscripts in a tensor instead.") from None
    index_spans = _index_spans(statement, ranges)
    value = statement.value
    if all(low <= high for low, high in index_spans.values()):
        check_spans([*statement.subscripts, value], index_spans, statement.position)
        value = _converted_from_int32(value, index_spans)
    shape = sizes.shapes.get(statement.target)
    if shape is None:
        shape = _defined_shape(statement, solution)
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


def _substituted(statement: Comprehension, sizes: Sizes) -> Comprehension:
    at = statement.position
    return replace(
        statement,
        subscripts=sizes.substitute(statement.subscripts, at),
        value=sizes.substitute([statement.value], at)[0],
        exists=sizes.substitute(statement.exists, at),
        ranges=tuple(Range(each.index, *sizes.substitute([each.low, each.high], at)) for each in statement.ranges),
    )


def _ranges(statement: Comprehension, solution: Solution, sizes: Sizes) -> tuple[Range, ...]:
    pending = [*statement.left_indices, *statement.reduction_indices]
    clauses = {clause.index: clause for clause in statement.ranges}
    if unsolved := [index for index in pending if index not in solution.ranges and index not in clauses]:
        raise _no_range(statement, solution, unsolved, sizes)
    ranges: dict[str, Range] = {}
    for index in pending:
        low, high = solution.ranges[index]
        if low.terms or high.terms:
            ranges[index] = clauses[index]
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


def _no_range(statement: Comprehension, solution: Solution, unsolved: list[str], sizes: Sizes) -> ProgramError:
    in_subscripts = {index for access in solution.accesses for index in access.form.indices}
    names = [*sizes.values, *(name for name, shape in sizes.shapes.items() if not shape)]
    for index in unsolved:
        near = suggestion(index, names) or FOREIGN_WORDS.get(index.lower())
        if near and index not in statement.left_indices and (index not in in_subscripts or len(index) > 1):
            message = f"`{index}` is not a size or a scalar, so it is an index, and it has no range"
            return ProgramError(message, statement.index_positions[index], f"{near} Or add `where {index} in 0:...`.")
    index = unsolved[-1]
    message = f"the range of {' and '.join(f'`{name}`' for name in unsolved)} cannot be inferred"
    return ProgramError(message, statement.index_positions[index], f"Add a clause: `where {index} in 0:...`.")


def _index_spans(statement: Comprehension, ranges: tuple[Range, ...]) -> dict[str, Span]:
    found: dict[str, Span] = {}
    for each in ranges:
        check_spans([each.low, each.high], found, statement.position)
        bounds = dict(spans([each.low, each.high], found))
        found[each.index] = (bounds[each.low][0], bounds[each.high][1] - 1)
    if math.prod(max(high - low + 1, 1) for low, high in found.values()) > MAX_ITERATIONS:
        message = f"this statement passes the limit of 2**{MAX_ITERATIONS.bit_length() - 1} iterations"
        raise ProgramError(message, statement.position, "Use smaller sizes, or split the reduction with a temporary.")
    return found


def _converted_from_int32(value: Expr, index_spans: Mapping[str, Span]) -> Expr:
    """`float(i)` goes through int32 where that changes nothing, since few vector units convert int64."""
    small = {node for node, span in spans([value], index_spans) if all(fits(end, DType.INT32) for end in span)}

    def narrow(node: Expr) -> Expr:
        if isinstance(node, Cast) and node.dtype.is_float and node.operand in small:
            return Cast(node.dtype, Cast(DType.INT32, node.operand))
        return node

    return rewrite(value, narrow)


def _defined_shape(statement: Comprehension, solution: Solution) -> Shape:
    shape = []
    for subscript in statement.subscripts:
        assert isinstance(subscript, Index)
        index = subscript.name
        start, end = (bound.constant for bound in solution.ranges[index])
        if start > 0:
            raise ProgramError(
                f"`{index}` starts at {start}, so the first elements of `{statement.target}` would mean nothing",
                statement.index_positions[index],
                f"Give them a value with a guard, `{index} >= {start} ? ... : 0`, or shift `{index}` to start at 0.",
            )
        shape.append(end)
    return tuple(shape)
