"""Which point of a recurrence makes the element that a read takes, and how far behind the reader that lies."""

from collections.abc import Callable, Mapping
from functools import reduce

from polyevo.dsl.expr import Cast, Const, Expr, Index, rewrite
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.ir.nodes import TRUE, Load, Role, both, compared, indices_of, substitute
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages

Point = Mapping[str, Linear[Expr]]  # a value for each index of a stage
Lag = Mapping[str, int]


def sequential_axes(stage: Stage) -> list[Axis]:
    return [axis for axis in stage.axes if axis.is_sequential]


def own_reads(stage: Stage) -> list[Load]:
    return [each for each in stage.loads if each.buffer in stage.writes]


def maker(target: Load, read: Load) -> Point | None:
    """None unless each subscript of the target is a constant, or one index of its own that runs up or down."""
    point: dict[str, Linear[Expr]] = {}
    for own, wanted in zip(target.subscripts, read.subscripts, strict=True):
        if not is_affine(own) or not is_affine(wanted):
            return None
        gap = linear(wanted) - linear(own)
        match [term for term in linear(own).terms if not is_size(term[0])]:
            case [] if gap == Linear():
                continue
            case [(Index(name=name), 1 | -1 as sign)] if name not in point:
                point[name] = linear(index(name)) + gap * sign
            case _:
                return None
    return point


def at(access: Load, point: Point) -> tuple[Expr, ...]:
    """The access's subscripts at another point."""
    values = {name: expression(value) for name, value in point.items()}
    return tuple(substitute(subscript, values) for subscript in access.subscripts)


def redirected(stage: Stage, target: Load, source: Callable[[Load, Point], Expr]) -> Stage:
    """With another source for each read of the target's buffer, given the point that makes its element."""

    def moved(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer != target.buffer:
            return node
        point = maker(target, node)
        assert point is not None
        return source(node, point)

    return stage.map(
        lambda root: rewrite(root, moved),
        lambda written: written.with_operands(tuple(rewrite(each, moved) for each in written.operands)),
    )


def lag_of(target: Load, read: Load) -> Lag | None:
    """None unless it is the same at every point."""
    if (point := maker(target, read)) is None:
        return None
    gaps = {name: linear(index(name)) - value for name, value in point.items()}
    return None if any(gap.terms for gap in gaps.values()) else {name: gap.constant for name, gap in gaps.items()}


def lags_of(recurrence: Stage) -> dict[Load, Lag] | None:
    """For each of its own reads. None unless they all have one."""
    (target,) = recurrence.targets
    lags = {read: lag for read in own_reads(recurrence) if (lag := lag_of(target, read)) is not None}
    is_whole = len(lags) == len(own_reads(recurrence)) and indices_of(target) == set(recurrence.extents)
    return lags if lags and is_whole else None


def first_order_axis(stage: Stage) -> Axis | None:
    """The one sequential axis of a recurrence that reads only the element just before its own."""
    if not stage.is_recurrence or len(axes := sequential_axes(stage)) != 1 or not (lags := lags_of(stage)):
        return None
    return axes[0] if all(lag[axes[0].name] == 1 for lag in lags.values()) else None


def fills_its_target(recurrence: Stage) -> bool:
    (target,) = recurrence.targets
    names = [indices_of(subscript) for subscript in target.subscripts]
    return tuple(recurrence.indices[min(each)].size if each else 1 for each in names) == target.buffer.sizes


def is_made(recurrence: Stage, point: Point) -> Expr:
    """The condition that a point, whose element lies inside the target, is the recurrence's along these indices."""
    if fills_its_target(recurrence):
        return TRUE
    ends = (
        compared(op, expression(value), end)
        for name, value in point.items()
        for op, end in (("ge", integer(0)), ("lt", formula(recurrence.indices[name].size)))
    )
    return reduce(both, [TRUE, *ends])


def stands_alone(recurrence: Stage, stages: Stages) -> bool:
    """Whether each element of its target is either what the recurrence makes of it, or 0."""
    (buffer,) = recurrence.writes
    *earlier, last = (stage for stage in stages if buffer in stage.writes)
    if last is not recurrence or fills_its_target(recurrence):
        return last is recurrence and (not earlier or buffer.role is not Role.TEMPORARY)
    return len(earlier) == 1 and _zeroes_its_target(earlier[0])


def _zeroes_its_target(stage: Stage) -> bool:
    if stage.loops or len(stage.stores) != 1 or not stage.covers(stage.targets[0]):
        return False
    value = stage.stores[0].value
    value = value.operand if isinstance(value, Cast) else value
    return isinstance(value, Const) and value.value == 0
