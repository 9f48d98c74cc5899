"""Blocks at given sizes, and ranges that hold for each value of their steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Expr, OpenSize, Step, rewrite, walk
from polyevo.dsl.program import Comprehension, ForBlock
from polyevo.dsl.sized import Block, Range, bounds_of
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.exact import Substitution, overflow, overflows
from polyevo.dsl.sizes.formula import Formula, formula, maximum, minimum
from polyevo.dsl.sizes.inequalities import BoundedStep, is_never_negative
from polyevo.dsl.sizes.inference import Shapes, Solution, infer_ranges
from polyevo.dsl.sizes.linear import integer, is_size
from polyevo.dsl.sizes.opening import settled
from polyevo.dsl.sizes.premises import check_openable

_MOST_PIECES = 200  # of the steps' values, in each of which inference may take another course


def size_block(loop: ForBlock, sizes: Substitution) -> Block | None:
    """None for one that never runs."""
    bounds = sizes.substitute([loop.low, loop.high], loop.position)
    if sizes.opening:
        check_openable([], bounds, sizes.opening, loop.position)
    if not all(map(is_size, bounds)):
        cure = "Use sizes and steps under `+`, `-`, `min` and `max`, and under `*`, `/` and `%` by a constant."
        raise ProgramError(f"the bounds of `{loop.step}` are not affine", loop.position, cure)
    for node, value, dtype in overflows(bounds, {}):
        fault = overflow(value, dtype, loop.position)
        raise sizes.opening.too_wide([node], fault) if sizes.opening else fault
    low, high = (extents.formula(settled(each)) for each in bounds)
    least, greatest = extents.least(low), extents.greatest(high) - 1
    if greatest < least or is_never_negative(formula(low) - formula(high)):
        return None
    number = loop.number + (len(sizes.opening.names) if sizes.opening else 0)
    typical = sum(extents.value_at(each, extents.middle) for each in (low, high)) // 2
    step = BoundedStep(DType.INT64, number, least, greatest, typical, (low, high), loop.step)
    return Block(step, low, high, loop.temporaries, loop.position, loop.step)


def first_and_last_steps(blocks: Sequence[Block], outer: Mapping[OpenSize, int]) -> Iterator[dict[OpenSize, int]]:
    """Where no size is open: the values of the steps at the corners of a nest of blocks."""
    if not blocks:
        yield dict(outer)
        return
    values = range(*(extents.value_at(bound, outer.__getitem__) for bound in (blocks[0].low, blocks[0].high)))
    for value in dict.fromkeys([*values[:1], *values[-1:]]):
        yield from first_and_last_steps(blocks[1:], {**outer, blocks[0].step: value})


def solved_in_pieces(statement: Comprehension, shapes: Shapes, whole: Solution) -> Solution:
    """For a statement whose inference takes another course at some steps, as where a guard implies a limit at first.

    The steps' values are halved until each piece has its formulas. The result has formulas that agree with all of
    those, or is `whole` if there are none.
    """
    roots = [*statement.subscripts, statement.value, *statement.exists, *bounds_of(statement.ranges)]
    steps = [node for node in walk(*roots) if isinstance(node, Step)]
    pending, pieces = [{step: (step.least, step.greatest) for step in steps}], []
    for _ in range(_MOST_PIECES if steps else 0):
        ends = pending.pop()
        parts = {step: _part(step, *each) for step, each in ends.items()}
        solution = infer_ranges(_with_steps(statement, parts), shapes)
        widest = max(ends, key=lambda step: ends[step][1] - ends[step][0])
        least, greatest = ends[widest]
        if solution.approximate and least < greatest:
            middle = (least + greatest) // 2
            pending += [ends | {widest: (least, middle)}, ends | {widest: (middle + 1, greatest)}]
        else:
            pieces.append((parts, solution.ranges))
        if not pending:
            return _joined(pieces, whole)
    return whole


def _joined(pieces: Sequence[tuple[Mapping[Step, Expr], Mapping[str, Bounds]]], whole: Solution) -> Solution:
    if any(ranges.keys() != pieces[0][1].keys() for _, ranges in pieces):
        return whole

    def common(index: str, end: int) -> Formula | None:
        own = [ranges[index][end] for _, ranges in pieces]
        general = [
            each.substituted({part: formula(step) for step, part in parts.items() if isinstance(part, Step)})
            for each, (parts, _) in zip(own, pieces, strict=True)
        ]
        for each in dict.fromkeys([*general, minimum(general), maximum(general)]):
            gaps = (
                each.substituted({step: formula(part) for step, part in parts.items()}) - wanted
                for wanted, (parts, _) in zip(own, pieces, strict=True)
            )
            if all(is_never_negative(gap) and is_never_negative(-gap) for gap in gaps):
                return each
        return None

    ranges = {}
    for index in pieces[0][1]:
        low, high = whole.ranges[index] if index in whole.data else (common(index, 0), common(index, 1))
        if low is None or high is None:
            return whole
        ranges[index] = Bounds(low, high)
    return replace(whole, ranges=ranges, approximate=set())


def _part(step: Step, least: int, greatest: int) -> Expr:
    assert isinstance(step, BoundedStep)
    part = BoundedStep(step.dtype, step.number, least, greatest, None, step.bounds, step.name)
    return integer(least) if least == greatest else part


def _with_steps(statement: Comprehension, parts: Mapping[Step, Expr]) -> Comprehension:
    def changed(*roots: Expr) -> tuple[Expr, ...]:
        return tuple(rewrite(root, lambda node: parts[node] if isinstance(node, Step) else node) for root in roots)

    return replace(
        statement,
        subscripts=changed(*statement.subscripts),
        value=changed(statement.value)[0],
        exists=changed(*statement.exists),
        ranges=tuple(Range(each.index, *changed(each.low, each.high)) for each in statement.ranges),
    )
