"""The other sizes at which a kernel for ranges is called, and what the fixed program says of them."""

import random

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo.dsl.reference.plans import whole_plan, work_of
from polyevo.dsl.specialize import Unserved, open_size_values, shapes_from_sizes, specialize
from polyevo.polyhedral.analysis.bounds import prove_bounds

WIDTHS = [width + gap for width in (4, 8, 16, 24, 32, 64, 128, 256) for gap in (-1, 0, 1)]
MOST_WORK, MOST_CALLS = 20_000_000, 6


class Disagreement(Exception):
    pass


def served_calls(opened, values, layouts, seed):
    """The fixed program and the values of the open sizes, at 0 and 1, at the ends of the ranges, and around widths.

    Raises `Disagreement` where the open program does not accept and refuse as the fixed one does.
    """
    rng, usual = random.Random(seed), dict(zip(opened.ranges, values, strict=True))
    served = {name: (size.least, size.greatest) for name, size in opened.open_sizes}

    def within(name, choices):
        low, high = opened.ranges[name]
        return [each for each in choices if low <= each <= high] or [usual[name]]

    candidates = [{name: ends[end] for name, ends in served.items()} for end in (0, 1)]
    candidates += [{name: rng.choice(within(name, WIDTHS)) for name in usual} for _ in range(2)]
    lone = [
        usual | {name: each} for name in usual for each in within(name, [0, 1, *opened.ranges[name], *served[name]])
    ]
    calls = {}
    for sizes in [*candidates, *rng.sample(lone, len(lone))]:
        if len(calls) < MOST_CALLS and sizes != usual and (call := _call(opened, sizes, layouts)):
            calls[call[1]] = call
    return list(calls.values())


def _call(opened, sizes, layouts):
    try:
        arguments = shapes_from_sizes(opened.checked, {**opened.fixed_sizes, **sizes}, {})
    except ArgumentError:
        return None
    try:
        prove_bounds(fixed := specialize(opened.checked, *arguments, layouts))
    except ProgramError:
        fixed = None
    try:
        values = open_size_values(opened, *arguments)
    except Unserved:
        return None
    except ProgramError as error:
        if fixed:
            raise Disagreement(f"only the open program refuses {sizes}: {error}") from None
        return None
    if not fixed or not _has_same_shapes(opened, values, fixed):
        raise Disagreement(f"at {sizes} the fixed program {'has other shapes' if fixed else 'alone is refused'}")
    return (fixed, values) if work_of(fixed, whole_plan(fixed)) <= MOST_WORK else None


def _has_same_shapes(opened, values, fixed):
    shapes = opened.shapes_at(values)
    return all(tensor.shape == shapes[name] for name, tensor in fixed.tensors.items())
