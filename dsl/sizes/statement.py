"""One statement at given sizes: its ranges, the shape that it defines, and what can go wrong with them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Cast, Const, Expr, Index, Read, indices_of, rewrite, walk
from polyevo.dsl.folding import fits
from polyevo.dsl.limits import MAX_ITERATIONS
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sized import PLACES, Block, Range, Statement, bounds_of, data_indices
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.exact import Substitution, overflow, overflows
from polyevo.dsl.sizes.extents import Size
from polyevo.dsl.sizes.formula import Formula, affine_forms, formula
from polyevo.dsl.sizes.inequalities import is_never_negative
from polyevo.dsl.sizes.inference import Solution, infer_ranges, limited_divisions
from polyevo.dsl.sizes.linear import Interval, has_steps, integer, is_affine, is_size, spans
from polyevo.dsl.sizes.opening import Opening, open_sizes_in, settled
from polyevo.dsl.sizes.premises import check_openable, presume_bounds
from polyevo.dsl.sizes.skipping import SkippedParts
from polyevo.dsl.sizes.steps import first_and_last_steps, solved_in_pieces
from polyevo.dsl.syntax.near_misses import FOREIGN_WORDS, suggestion

_MOST_CORNERS = 64  # of a nest of blocks


def size_statement(
    written: Comprehension, dtype: DType, blocks: tuple[Block, ...], sizes: Substitution, skipped: SkippedParts
) -> tuple[Statement, tuple[Size, ...]]:
    """The sized statement, and the shape of its target, whose type is `dtype`."""
    statement, opening, at = _substituted(written, sizes), sizes.opening, written.position
    with limited_divisions(statement):
        if opening:
            element = Read(dtype, statement.target, statement.subscripts, at)
            check_openable([element, statement.value, *statement.exists], bounds_of(statement.ranges), opening, at)
        solution = infer_ranges(statement, sizes.shapes)
        if solution.approximate and blocks and not opening:
            solution = solved_in_pieces(statement, sizes.shapes, solution)
        ranges = _ranges(statement, solution, blocks, sizes)
        skipped.check(statement, solution)
        shape = sizes.shapes.get(statement.target)
        if shape is None:
            shape = _defined_shape(statement, ranges, opening)
        if opening:
            shapes = {**sizes.shapes, statement.target: shape}
            presume_bounds(statement, solution, shapes, sizes.steps.values(), opening)
            opening.is_doubtful |= _is_doubtful(statement, solution)
        index_spans = _index_spans(statement, ranges, opening)
        subscripts, value = statement.subscripts, statement.value
        if all(low <= high for low, high in index_spans.values()):
            _check_exact([*subscripts, value], statement, ranges, index_spans, opening)
            _check_places(statement, dtype, ranges, index_spans, opening)
            value = _converted_from_int32(value, index_spans)
        if blocks:
            subscripts, value = _marked_as_checked(Read(dtype, "", subscripts, at)).operands, _marked_as_checked(value)
            ranges = tuple(Range(each.index, *map(_marked_as_checked, (each.low, each.high))) for each in ranges)
    target, reduction, reset = statement.target, statement.reduction, statement.reset
    return Statement(target, subscripts, reduction, reset, value, ranges, at, statement.is_recurrence, blocks), shape


def _substituted(statement: Comprehension, sizes: Substitution) -> Comprehension:
    at = statement.position
    return replace(
        statement,
        subscripts=sizes.substitute(statement.subscripts, at),
        value=sizes.substitute([statement.value], at)[0],
        exists=sizes.substitute(statement.exists, at),
        ranges=tuple(Range(each.index, *sizes.substitute([each.low, each.high], at)) for each in statement.ranges),
    )


def _is_doubtful(statement: Comprehension, solution: Solution) -> bool:
    """Whether inference, or the search for skipped parts, may find more in numbers than it has in formulas."""
    inferred = solution.ranges.keys() - {clause.index for clause in statement.ranges}
    return solution.is_by_guards or any(a.floored.divisions and a.indices & inferred for a in solution.accesses)


def _ranges(
    statement: Comprehension, solution: Solution, blocks: Sequence[Block], sizes: Substitution
) -> tuple[Range, ...]:
    pending = [*statement.left_indices, *statement.reduction_indices]
    clauses = {clause.index: clause for clause in statement.ranges}
    if unsolved := [index for index in pending if index not in solution.ranges and index not in clauses]:
        if sizes.opening and (lost := solution.approximate.intersection(unsolved)):
            raise no_formula(statement, min(lost), sizes.opening)
        raise _no_range(statement, solution, unsolved, sizes)
    ranges: dict[str, Range] = {}
    for index in pending:
        low, high = solution.ranges[index]
        if index in solution.data or low.indices or high.indices:
            ranges[index] = clauses[index]
            continue
        if index in solution.approximate and (sizes.opening or blocks):
            raise no_formula(statement, index, sizes.opening)
        _check_length(statement, index, low, high, blocks, sizes.opening)
        if low.terms or high.terms:
            ranges[index] = Range(index, extents.formula(settled(low)), extents.formula(settled(high)))
        else:
            ranges[index] = Range(index, integer(low.constant), integer(max(low.constant, high.constant)))
    ordered: dict[str, Range] = {}
    while pending:
        index = next(i for i in pending if ordered.keys() >= set(indices_of(ranges[i].low, ranges[i].high)))
        ordered[index] = ranges[index]
        pending.remove(index)
    return tuple(ordered.values())


def _check_length(
    statement: Comprehension, index: str, low: Formula, high: Formula, blocks: Sequence[Block], opening: Opening | None
) -> None:
    is_left, at = index in statement.left_indices, statement.index_positions[index]
    if opening and (low.terms or high.terms):
        if has_steps(low.expr, high.expr):
            opening.is_doubtful |= is_left and not is_never_negative(high - low)
        elif is_left:
            opening.presume_positive(high - low, f"the number of values of `{index}`", at)
        return
    for steps in islice(first_and_last_steps(blocks if low.terms or high.terms else (), {}), _MOST_CORNERS * is_left):
        first, end = (
            extents.value_at(each.expr, steps.__getitem__) if steps else each.constant for each in (low, high)
        )
        if end < first:
            when = "".join(f"at {block.name} = {steps[block.step]}, " for block in blocks if steps)
            raise ProgramError(
                f"{when}`{index}` would run from {first} to {end}, so `{statement.target}` would have the negative "
                f"extent {end - first}",
                at,
                "The inputs are too small for this statement. Pass larger ones, or pad with a guard.",
            )


def no_formula(statement: Comprehension, index: str, opening: Opening | None) -> ProgramError:
    at, clause = statement.index_positions[index], f"a clause: `where {index} in ...`."
    if not opening:
        return ProgramError(f"no one formula gives the range of `{index}` at all steps", at, f"Add {clause}")
    return opening.refusal([], f"no one formula gives the range of `{index}` at all sizes", at, f"Or add {clause}")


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


def _index_spans(statement: Comprehension, ranges: Sequence[Range], opening: Opening | None) -> dict[str, Interval]:
    """Of the indices that are not data."""
    found: dict[str, Interval] = {}
    data = data_indices(ranges)
    for each in ranges:
        _check_exact([each.low, each.high], statement, ranges, found, opening)
        if each.index not in data:
            bounds = dict(spans([each.low, each.high], found))
            found[each.index] = (bounds[each.low][0], bounds[each.high][1] - 1)
    if math.prod(max(high - low + 1, 1) for low, high in found.values()) > MAX_ITERATIONS:
        message = f"this statement passes the limit of 2**{MAX_ITERATIONS.bit_length() - 1} iterations"
        fault = ProgramError(message, statement.position, "Use smaller sizes, or split the reduction with a temporary.")
        raise opening.too_wide(bounds_of(ranges), fault) if opening else fault
    return found


def _check_exact(
    roots: Sequence[Expr],
    statement: Comprehension,
    ranges: Sequence[Range],
    index_spans: Mapping[str, Interval],
    opening: Opening | None,
) -> None:
    """Arithmetic on indices and sizes never wraps. That on open sizes alone is presumed to fit as a value."""
    for node, value, dtype in overflows(roots, index_spans):
        if opening and dtype is DType.INT32 and is_size(node) and not has_steps(node) and fits(value, DType.INT64):
            least, greatest = dtype.limits
            if opening.presume(formula(node) - least) and opening.presume(-formula(node) + greatest):
                continue
        raise _past_a_limit(overflow(value, dtype, statement.position), node, ranges, opening)


def _check_places(
    statement: Comprehension,
    dtype: DType,
    ranges: Sequence[Range],
    index_spans: Mapping[str, Interval],
    opening: Opening | None,
) -> None:
    for index in statement.reduction_indices if statement.reduction in PLACES else ():
        for value in index_spans.get(index, ()):
            if not fits(value, dtype):
                message = f"`{index}` can reach {value}, which does not fit the {dtype} of `{statement.target}`"
                fault = ProgramError(message, statement.position, "Declare a wider type.")
                raise _past_a_limit(fault, Index(DType.INT64, index), ranges, opening)


def _past_a_limit(fault: ProgramError, node: Expr, ranges: Sequence[Range], opening: Opening | None) -> ProgramError:
    causes = [node]
    for each in reversed(ranges):
        causes += [each.low, each.high] if each.index in indices_of(*causes) else []
    return opening.too_wide(causes, fault) if opening and (open_sizes_in(*causes) or has_steps(*causes)) else fault


def _marked_as_checked(root: Expr) -> Expr:
    """A subscript such as `t * t` would pass for a formula of sizes. A cast shows that it is checked as it runs."""
    forms, affine = affine_forms([root]), set(filter(is_affine, walk(root)))

    def marked(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        subscripts = (Cast(DType.INT64, s) if s in affine and s not in forms else s for s in node.subscripts)
        return node.with_operands(tuple(subscripts))

    return rewrite(root, marked)


def _converted_from_int32(value: Expr, index_spans: Mapping[str, Interval]) -> Expr:
    """`float(i)` goes through int32 where that changes nothing, since few vector units convert int64."""
    small = {node for node, span in spans([value], index_spans) if all(fits(end, DType.INT32) for end in span)}

    def narrow(node: Expr) -> Expr:
        if isinstance(node, Cast) and node.dtype.is_float and node.operand in small:
            return Cast(node.dtype, Cast(DType.INT32, node.operand))
        return node

    return rewrite(value, narrow)


def _defined_shape(statement: Comprehension, ranges: tuple[Range, ...], opening: Opening | None) -> tuple[Size, ...]:
    shape, bounds = [], {each.index: (each.low, each.high) for each in ranges}
    for subscript in statement.subscripts:
        assert isinstance(subscript, Index)
        index = subscript.name
        start, end = (int(bound.value) if isinstance(bound, Const) else bound for bound in bounds[index])
        if has_steps(*bounds[index]):
            raise ProgramError(
                f"the range of `{index}` changes with the step, so it cannot give `{statement.target}` its shape",
                statement.index_positions[index],
                f"Give it one range for all steps, `where {index} in 0:...`, and guard the value.",
            )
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
