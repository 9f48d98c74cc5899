"""A gradient opens whichever sizes its kernel does, and serves the same calls."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import polyevo
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import CannotOpen, open_size_values, shapes_from_sizes, specialize_open
from polyevo.polyhedral.analysis.bounds import prove_bounds
from tests.gradient.test_derivatives import BODIES, SIGNATURE
from tests.gradient.twins import TWINS

ROOT = Path(__file__).parents[2]
SOURCES = {name: f"{SIGNATURE} -> (Y) {{ {body} }}" for name, body in BODIES.items()}
SOURCES |= {name: twin.source for name, twin in TWINS.items()}
SOURCES |= {path.stem: path.read_text() for path in ROOT.glob("examples/*.tc")}


def widest(program, least):
    """Ranges for all the sizes and constants that can be open, and the open program."""
    names = [*program.size_names, *(each.name for each in program.parameters if each.is_constant)]
    sizes = dict.fromkeys(names, (least, 40))
    while True:
        try:
            return sizes, specialize_open(program, sizes)
        except CannotOpen as refusal:
            sizes[refusal.names[-1]] = 3


def serves(opened, sizes):
    try:
        open_size_values(opened, *shapes_from_sizes(opened.checked, sizes, {}))
    except polyevo.Error:
        return False
    return True


@pytest.mark.slow
@pytest.mark.parametrize("name", list(SOURCES)[::2])
def test_it_opens_with_its_kernel(name):
    program = list(load_programs(SOURCES[name]).values())[-1]
    sizes, forward = widest(program, least=3 if "not convex" in name else 1)
    backward = specialize_open(derive(program).backward, sizes)
    prove_bounds(backward)
    points = product(*((5, 17, 40) if isinstance(each, tuple) else (each,) for each in sizes.values()))
    for point in list(points)[:: 1 + 3 ** len(sizes) // 9]:
        call = dict(zip(sizes, point, strict=True))
        assert serves(backward, call) or not serves(forward, call), call


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("heat", {"N": (2, 50), "steps": (0, 9)}),
        pytest.param("selective scan", {"T": (1, 50), "D": (1, 9), "N": 3}, marks=pytest.mark.slow),
        pytest.param("recurrent layer", {"T": (1, 9), "B": (1, 9), "D": 4}, marks=pytest.mark.slow),
        pytest.param("sparse rows", {"R": (2, 9), "Z": (1, 99), "N": (1, 9), "D": (1, 9)}, marks=pytest.mark.slow),
        pytest.param("window", {"N": (1, 20), "W": (1, 20)}, marks=pytest.mark.slow),
    ],
)
def test_one_binary_gives_the_right_numbers(name, ranges):
    twin, kernel = TWINS[name], polyevo.define(TWINS[name].source).f
    arguments = *twin.arguments, np.random.default_rng(0).standard_normal(kernel.reference(*twin.arguments).shape)
    found = kernel.gradient().compile(sizes=ranges)(*arguments)
    for actual, expected in zip(found, kernel.gradient().reference(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
