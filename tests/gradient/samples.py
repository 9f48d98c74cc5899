"""Small arguments for the suite's programs, and generated programs."""

from collections import defaultdict
from unittest import mock

import numpy as np

from polyevo.dsl.specialize import shapes_from_sizes
from tests.fuzz import programs
from tests.gradient.differences import is_smooth, smooth_case

SIZES = defaultdict(lambda: 3, H=6, W=7, KW=2, N=4, D=5, B=2, stride=2, pad=1, size=2)


def arguments_for(program, sizes, seed=0):
    """Integer tensors hold 0 or 1, which any table has."""
    rng = np.random.default_rng(seed)
    if "Sequence" in (parameter.name for parameter in program.parameters):  # offsets, and each token's place among them
        arguments = _random_arguments(program, sizes | {"B": 3}, rng)
        return [*arguments[:3], np.int32([0, 1, 3]), np.int32([0, 1, 1]), *arguments[5:]]
    return _random_arguments(program, sizes, rng)


def _random_arguments(program, sizes, rng):
    names = [*program.size_names, *(parameter.name for parameter in program.parameters if parameter.is_constant)]
    shapes, constants = map(iter, shapes_from_sizes(program, {name: sizes[name] for name in names}, {}))

    def argument(parameter):
        if parameter.is_constant:
            return next(constants)
        shape = next(shapes) if parameter.rank else ()
        if not parameter.dtype.is_float:
            return rng.integers(2, size=shape)
        return rng.standard_normal(shape) if shape else 0.25

    return [np.asarray(argument(parameter), parameter.dtype.numpy) for parameter in program.parameters]


def small_case(rng):
    with mock.patch.multiple(programs, MAX_ITERATIONS=600, EXTENTS=[3, 2, 1, 4, 5, 7, 8, 9]):
        return programs.random_case(rng.randrange)


def generated_cases(generators, only_smooth=False):
    """Each program in float64 that has a gradient, with its arguments."""
    for rng in generators:
        if (found := smooth_case(small_case(rng))) and (not only_smooth or is_smooth(*found)):
            yield found
