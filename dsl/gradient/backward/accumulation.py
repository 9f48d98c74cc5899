"""Adds one step's contribution to a gradient that outlives the step, and touches only the step's window of it.

Z(b, n) +=! (t > 0 ? H(t - 1, b, k) : 0) * W(n, k)     =>     Part(b, k) +=! dZ(b, n) * W(n, k)
                                                              dH(max(t - 1, 0), b, k) += t > 0 ? Part(b, k) : 0
"""

from collections.abc import Sequence
from dataclasses import replace

from polyevo.dsl.expr import Expr, Read, indices_of, walk
from polyevo.dsl.gradient.backward.transposition import Contribution, Stride, can_gather, is_always_inside, transpose
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor, tensors_read
from polyevo.dsl.gradient.substitution import guarded, number
from polyevo.dsl.gradient.windows import StepWindow, window_of
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.formula import ONE, ZERO, formula, maximum, minimum
from polyevo.dsl.sizes.linear import index


def accumulate(contribution: Contribution, total: SymbolicTensor, body: Body) -> list[Stride]:
    if not can_gather(contribution):
        nest, strides = transpose(contribution, total, body)
        _add(nest, body)
        return strides
    window = window_of(total, contribution.subscripts, contribution.ranges)
    part = body.tensor(f"{total.name}_step", total.dtype, window.shape)
    contribution, tests = _without_step_tests(contribution, body)
    view = replace(contribution.tensor, shape=window.shape)
    nest, strides = transpose(
        replace(contribution, tensor=view, subscripts=window.inside(contribution.subscripts)), part, body
    )
    pins = [_pin(window, axis, total, body) for axis in range(len(total.shape))]
    is_still = all(pin or side == (ZERO, size) for pin, side, size in zip(pins, window.sides, total.shape, strict=True))
    if is_still and not (tests and nest.reduction):
        own = iter(nest.subscripts)
        subscripts = tuple(pin or next(own) for pin in pins)
        _add(replace(nest, target=total, subscripts=subscripts, value=guarded(tests, nest.value)), body)
    else:
        body.define(replace(nest, value=nest.value if nest.reduction else guarded(tests, nest.value)))
        _add(_placed(part, tests, window, pins, total, body), body)
    return strides


def _without_step_tests(contribution: Contribution, body: Body) -> tuple[Contribution, list[Expr]]:
    """A test of the step alone is made after a sum, which so stays a contraction, unless it protects a read."""
    tests = [condition.test for condition in contribution.path]
    reads = (node for node in walk(contribution.value) if isinstance(node, Read))
    if indices_of(*tests) or not all(is_always_inside(read, contribution.ranges, body) for read in reads):
        return contribution, []
    return replace(contribution, path=()), tests


def _pin(window: StepWindow, axis: int, total: SymbolicTensor, body: Body) -> Expr | None:
    """The subscript for a single element. One before the start is never read, so the first can take its 0 instead."""
    offset, extent = window.sides[axis]
    last = total.shape[axis] - 1
    if extent is not None or not body.is_nonnegative(last - offset) or not body.is_nonnegative(last):
        return None
    return (offset if body.is_nonnegative(offset) else maximum([offset, ZERO])).expr


def _placed(
    part: SymbolicTensor,
    tests: Sequence[Expr],
    window: StepWindow,
    pins: Sequence[Expr | None],
    total: SymbolicTensor,
    body: Body,
) -> SymbolicNest:
    """As much of the part as lies inside the total."""
    names, ranges = body.indices_for([None] * len(pins)), {}
    for name, pin, (offset, extent), size in zip(names, pins, window.sides, total.shape, strict=True):
        if pin is None:
            end = offset + (extent or ONE)
            low = offset if body.is_nonnegative(offset) else maximum([offset, ZERO])
            high = end if body.is_nonnegative(size - end) else minimum([end, size])
            ranges[name] = Bounds(low, maximum([high, low]))
    subscripts = tuple(pin or index(name) for name, pin in zip(names, pins, strict=True))
    return SymbolicNest(total, subscripts, None, guarded(tests, part.read(window.inside(subscripts))), ranges)


def _add(nest: SymbolicNest, body: Body) -> None:
    """An addition to zeros that were just written takes their place."""
    name = nest.target.name
    for position, earlier in reversed(list(enumerate(body.nests))):
        if not isinstance(earlier, SymbolicNest) or name in tensors_read(earlier):
            break
        if earlier.target.name == name:
            is_cleared = not earlier.reduction and earlier.value is number(nest.value.dtype, 0)
            if is_cleared and not nest.reduction and _elements(earlier) == _elements(nest):
                del body.nests[position]
                body.nests.append(nest)
                return
            break
    body.nests.append(replace(nest, reduction="add", reset=False))


def _elements(nest: SymbolicNest) -> list[object]:
    """What an assignment writes, however it names its indices."""
    names = indices_of(*nest.subscripts)
    ranges: dict[Expr, object] = {index(name): (at, nest.ranges[name]) for at, name in enumerate(names)}
    return [ranges.get(each) or formula(each) for each in nest.subscripts]
