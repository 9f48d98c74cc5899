"""Gradients through recurrences, blocks, ragged ranges and calls, against PyTorch's in float64."""

import numpy as np
import pytest

import polyevo
from tests.gradient.twins import TWINS

torch = pytest.importorskip("torch")


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def expected_of(twin):
    """Gradients for the float outputs, and what PyTorch makes of them."""
    arguments = [each if isinstance(each, int) else torch.tensor(np.asarray(each)) for each in twin.arguments]
    floats = [each.requires_grad_() for each in arguments if torch.is_tensor(each) and each.is_floating_point()]
    outputs = as_tuple(twin.peer(torch, *arguments))
    seeds = [np.random.default_rng(1).standard_normal(each.shape) for each in outputs]
    gradients = torch.autograd.grad(outputs, floats, [torch.tensor(each) for each in seeds])
    return seeds, [each.numpy() for each in gradients]


def assert_right(run, twin):
    seeds, expected = expected_of(twin)
    for actual, wanted in zip(as_tuple(run(*twin.arguments, *seeds)), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-11, equal_nan=False)


@pytest.mark.parametrize("name", TWINS)
def test_on_the_reference(name):
    assert_right(polyevo.define(TWINS[name].source).f.gradient().reference, TWINS[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", list(TWINS)[::3])
def test_compiled(name):
    assert_right(polyevo.define(TWINS[name].source).f.gradient(), TWINS[name])


@pytest.mark.parametrize("name", ["recurrent layer", pytest.param("selective scan", marks=pytest.mark.slow)])
def test_through_autograd(name):
    twin = TWINS[name]
    tensors = [torch.tensor(each, requires_grad=True) for each in twin.arguments]
    (seed,), expected = expected_of(twin)
    polyevo.define(twin.source).f(*tensors).backward(torch.tensor(seed))
    for tensor, wanted in zip(tensors, expected, strict=True):
        np.testing.assert_allclose(tensor.grad, wanted, rtol=1e-9, atol=1e-11)
