"""The kernels behind `vmap` and forward mode, for every kind of program. Only the reference runs them."""

import random
from pathlib import Path

import numpy as np
import pytest

import polyevo
from polyevo.runtime.call.callee import as_results, float_positions
from tests.gradient.differences import in_float64
from tests.gradient.samples import SIZES, arguments_for, generated_cases
from tests.language.additions import ADDITIONS
from tests.language.calls import CALLS
from tests.language.cases import CASES
from tests.language.corrections import CORRECTED
from tests.language.more_cases import MORE_CASES
from tests.language.recurrences import RECURRENCES

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`", "ignore::RuntimeWarning")
ALL_CASES = CASES + MORE_CASES + CORRECTED + RECURRENCES + ADDITIONS + CALLS
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.tc"))


def other_sample(value):
    """Integers may be subscripts or offsets, so they stay."""
    return value if value.dtype.kind in "biu" else (np.flip(value) / 2).astype(value.dtype)


def assert_batches(kernel, inputs, chosen=lambda positions: [positions, positions[-1:]]):
    parameters = kernel._program.parameters
    first = [np.asarray(value, each.dtype.numpy) for each, value in zip(parameters, inputs, strict=True)]
    free = tuple(at for at, each in enumerate(parameters) if not each.is_constant)
    for positions in filter(None, dict.fromkeys(chosen(free))):
        second = [other_sample(value) if at in positions else value for at, value in enumerate(first)]
        both = [np.stack([value, second[at]]) if at in positions else value for at, value in enumerate(first)]
        batched = kernel._batched_for(positions)
        assert [each.dtype for each in batched._program.outputs] == [each.dtype for each in kernel._program.outputs]
        expected = zip(*(as_results(kernel.reference(*sample)) for sample in (first, second)), strict=True)
        for found, samples in zip(as_results(batched.reference(*both)), expected, strict=True):
            np.testing.assert_allclose(found, np.stack(samples), rtol=1e-10, atol=1e-12, strict=True)


def assert_tangents_agree_with_gradients(kernel, arguments):
    """For any directions, v . (J t) = (J' v) . t."""
    rng, program = np.random.default_rng(0), kernel._program
    inputs, results = float_positions(program.parameters), as_results(kernel.reference(*arguments))
    seeds = [rng.standard_normal(results[at].shape) for at in float_positions(program.outputs)]
    directions = [rng.standard_normal(arguments[at].shape) for at in inputs]
    gradients = as_results(kernel.gradient().reference(*arguments, *seeds))
    tangents = as_results(kernel._tangent_for(inputs).reference(*arguments, *map(np.zeros_like, seeds), *directions))
    sides = [
        sum((a * b).sum() for a, b in zip(*pair, strict=True)) for pair in ((seeds, tangents), (gradients, directions))
    ]
    np.testing.assert_allclose(*sides, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * bool(at % 5), id=case.name) for at, case in enumerate(ALL_CASES)],
)
def test_a_batch_gives_what_its_samples_do(case):
    kernel = polyevo.define(case.source).f
    if hasattr(kernel, "_choose"):
        kernel = kernel._choose(kernel._describe(case.inputs, {}))
    assert_batches(kernel, case.inputs)


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_have_tangents_and_batches_of_gradients(path):
    kernels = polyevo.define(in_float64(path.read_text()))
    for kernel in (kernels[name] for name in kernels):
        program = kernel._program
        arguments = arguments_for(program, SIZES)
        assert_batches(kernel, arguments)
        if float_positions(program.parameters) and (outputs := float_positions(program.outputs)):
            assert_tangents_agree_with_gradients(kernel, arguments)
            results = as_results(kernel.reference(*arguments))
            assert_batches(kernel.gradient(), [*arguments, *(results[at] for at in outputs)], lambda free: [free[-1:]])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_generated_programs(seed):
    cases = list(generated_cases(map(random.Random, range(5 * seed, 5 * seed + 5)), only_smooth=True))
    assert cases
    for program, arguments in cases:
        kernel = polyevo.define(program.source).f
        assert_batches(kernel, arguments)
        assert_tangents_agree_with_gradients(kernel, arguments)


def test_what_the_samples_share_is_computed_once():
    kernel = polyevo.define("""def f(float(b) X, float(Batch, b) W, int n) -> (Y) {
        Norm(j) +=! W(j, k) * W(j, k)
        Y(j) +=! X(k) * W(j, k) / Norm(j) * sqrt(n) * X.0
    }""").f
    batched = kernel._batched_for((0, 2))._program
    assert [each.rank for each in (*batched.parameters, *batched.temporaries, *batched.outputs)] == [2, 2, 1, 1, 2]


def test_a_batch_checks_the_sizes_of_calls():
    kernel = polyevo.define("""
    def add(double(N) A, double(N) B) -> (C) { C(i) = A(i) + B(i) }
    def f(double(N) A, double(M) B) -> (C) { C = add(A, B) }""").f
    with pytest.raises(polyevo.ProgramError, match="must match"):
        kernel._batched_for((0,)).reference(np.ones((2, 3)), np.ones(4))
