"""The reference's short cuts give what its plain evaluation gives: slabs, products of matrices, and palettes."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given

from benchmarks.budgets import FILE, SHAPES
from polyevo._core.errors import BoundsError
from polyevo.dsl.expectation import expect
from polyevo.dsl.load import load_programs
from polyevo.dsl.reference import products, run
from polyevo.dsl.specialize import specialize
from polyevo.tuner.verify.inputs import Recipe
from polyevo.tuner.verify.operands import Operands
from tests.fuzz.compound import CompoundWriter
from tests.fuzz.programs import cases
from tests.fuzz.test_generated import examples

PROGRAMS = load_programs(FILE.read_text())


def small(name):
    return specialize(PROGRAMS[name], [tuple(min(extent, 9 + extent % 29) for extent in each) for each in SHAPES[name]])


def assert_agree(found, plain):
    for one, other in zip(found, plain, strict=True):
        bound = np.maximum(one.bound, other.bound)
        assert type(one)(one.name, one.shape, None, one.value, bound).mismatch(other.value.reshape(one.shape)) is None
        is_regular = np.isfinite(other.value) & (bound < 1e-3 * np.abs(other.value))
        np.testing.assert_allclose(one.value[is_regular], other.value[is_regular], rtol=2e-3)


def check_short_cuts(sized):
    operands, recipe = Operands(sized), Recipe(integers="plain", classes=6)
    operands.load(recipe)
    arrays = [buffer.array for buffer in operands.inputs], operands.carried
    try:
        plain = expect(sized, *arrays, work=None)
    except BoundsError:
        plain = None
    slab = max(max(np.prod(tensor.shape) for tensor in sized.tensors.values()) // 5, 1)
    slabs = mock.patch.multiple(run, HELD_WHOLE=slab, SLAB=slab, _LARGEST_SLAB=slab)
    with slabs, mock.patch.object(products, "_LEAST_POINTS", 1):
        for evaluation in (lambda: expect(sized, *arrays, work=None), lambda: operands.expect(recipe, 1 << 60)):
            if plain is None:
                with pytest.raises(BoundsError):
                    evaluation()
            else:
                assert_agree(evaluation(), plain)
    for sample, whole in zip(expect(sized, *arrays, work=1) if plain else (), plain or (), strict=True):
        at = slice(None) if sample.elements is None else sample.elements
        assert sample.mismatch(whole.value.reshape(whole.shape)) is None or not whole.bound[at].max() < 1e-3


@pytest.mark.parametrize("name", SHAPES)
def test_losses(name):
    check_short_cuts(small(name))


@pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.slow)])
def test_random_programs(count):
    @examples(count)
    @given(cases(CompoundWriter))
    def agree(case):
        check_short_cuts(case.sized())

    agree()


def test_a_large_temporary_is_never_held_whole():
    sized, points = specialize(PROGRAMS["chamfer"], [(2048, 1)] * 2), np.arange(2048, dtype=np.float32)[:, None]
    tracemalloc.start()
    try:
        (loss,) = expect(sized, [points, points + 0.25], work=None)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loss.value == 0.125 and peak < 2048 * 2048 * 4
