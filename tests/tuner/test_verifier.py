"""The verifier, on kernels written in NumPy."""

import ctypes

import numpy as np
import pytest

from polyevo._core.errors import ArgumentError
from polyevo.tuner.verifier import Verifier
from tests.tuner.programs import TMM, sized

LITTLE_WORK = 20_000


class Bench:
    """A verifier, and its tensors as a kernel sees them."""

    def __init__(self, source, *shapes, layouts=(), **options):
        program = sized(source, *shapes, layouts=layouts)
        self.verifier = Verifier(program, **options)
        self.arrays = []
        for name, address in zip((*program.inputs, *program.outputs), self.verifier.addresses, strict=True):
            tensor = program.tensors[name]
            memory = (ctypes.c_char * (int(np.prod(tensor.shape)) * tensor.dtype.itemsize)).from_address(address)
            memory.owner = self.verifier  # which would unmap it
            stored = np.frombuffer(memory, tensor.dtype.numpy).reshape([tensor.shape[d] for d in tensor.layout])
            self.arrays.append(stored.transpose(np.argsort(tensor.layout)) if tensor.shape else stored)

    def check(self, function):
        *inputs, output = self.arrays

        def run():
            output[...] = function(*inputs)

        return self.verifier.check(run)


def product(a, b):
    return np.einsum("mk,nk->mn", a, b)


def spoilt_at(position, change):
    def kernel(a, b):
        result = product(a, b)
        result.flat[position] += change
        return result

    return kernel


@pytest.fixture
def sampled():
    """A bench whose reference sees a sample, and a position outside that."""
    bench = Bench(TMM, (300, 40), (310, 40), work=LITTLE_WORK)
    (expected,) = bench.verifier.answers.expected
    unseen = np.setdiff1d(np.arange(300 * 310), expected.elements)
    return bench, unseen[unseen.size // 2]


def test_every_order_of_a_long_sum_is_right():
    bench = Bench("def total(float(R, N) X) -> (S) { S(r) +=! X(r, i) * X(r, i) }", (3, 200_000))
    assert bench.check(lambda x: (x * x).sum(1)) is None
    assert bench.check(lambda x: (x * x).cumsum(1)[:, -1]) is None
    assert bench.check(lambda x: np.sort(x * x)[:, ::-1].cumsum(1)[:, -1]) is None
    assert bench.check(lambda x: (x * x)[:, :150_000].sum(1)) is not None


@pytest.mark.parametrize("kind", ["float", "half"])
def test_a_sum_of_millions_cannot_skip_its_last_step(kind):
    source = f"def gap({kind}(N) X, {kind}(N) Y) -> (float S) {{ S() +=! fabs(float(X(i)) - float(Y(i))) }}"
    size = 2_000_003 if kind == "float" else 200_003  # a half cannot outweigh more
    bench = Bench(source, (size,), (size,))
    assert bench.check(lambda x, y: np.abs(np.float32(x) - y).cumsum()[-1]) is None
    assert bench.check(lambda x, y: np.abs(np.float32(x) - y)[:-1].sum()) is not None


@pytest.mark.parametrize("change", [0.5, np.nan, np.inf])
def test_one_wrong_element_outside_the_sample_is_caught(sampled, change):
    bench, position = sampled
    assert bench.check(product) is None
    assert bench.check(lambda a, b: product(a.astype(float), b.astype(float))) is None
    assert bench.check(spoilt_at(position, change)) is not None
    assert bench.check(product) is None


def test_a_wrong_first_kernel_does_not_condemn_a_right_one(sampled):
    bench, position = sampled
    assert bench.check(spoilt_at(position, 0.5)) is None  # nothing can show it yet
    assert bench.check(product) is None
    assert bench.check(spoilt_at(position, 0.5)) is not None


def test_an_unwritten_element_outside_the_sample_is_caught_in_the_first_kernel(sampled):
    bench, position = sampled
    a, b, c = bench.arrays
    written = np.arange(c.size).reshape(c.shape) != position
    assert "unwritten" in bench.verifier.check(lambda: np.copyto(c, product(a, b), where=written))


def test_a_large_output_is_checked_whole():
    bench = Bench("def twice(float(N) X) -> (Y) { Y(i) = 2 * X(i) }", (300_000,))
    position = np.setdiff1d(np.arange(1000, 2000), bench.verifier.answers.expected[0].elements)[0]
    wrong = lambda x: np.where(np.arange(x.size) == position, 100, 2 * x)  # noqa: E731
    assert [bench.check(kernel) is None for kernel in (wrong, lambda x: 2 * x, wrong)] == [False, True, False]


@pytest.mark.parametrize("value", [0xFF, 0x7F])
def test_a_right_value_may_equal_the_poison(value):
    bench = Bench(f"def constant(uint8(N) X) -> (uint8(N) Y) {{ Y(i) = 0 * X(i) + {value} }}", (50,))
    assert bench.check(lambda x: value) is None
    assert "unwritten" in bench.verifier.check(lambda: bench.arrays[1][1:].fill(value))


def test_a_carried_output_starts_from_values_that_matter():
    bench = Bench("def gather(float(N, K) X) -> (Y) { Y(i) += X(i, k) }", (9, 4))
    assert bench.check(lambda x: bench.arrays[1] + x.sum(1)) is None
    assert bench.check(lambda x: bench.arrays[1] + x.sum(1)) is None
    assert bench.check(lambda x: x.sum(1)) is not None


def test_inputs_lie_in_their_layout():
    bench = Bench("def copy(float(A, B, C) X) -> (Y) { Y(a, b, c) = X(a, b, c) }", (2, 3, 4), layouts=((1, 2, 0),))
    assert bench.check(lambda x: x) is None
    assert all(address % 64 == 0 for address in bench.verifier.addresses)


def test_empty_tensors():
    assert Bench(TMM, (3, 0), (0, 0)).check(product) is None
    assert Bench(TMM, (3, 0), (2, 0)).check(lambda a, b: 1) is not None


@pytest.mark.parametrize(
    ("value", "kernel"),
    [
        ("log(X(i)) * fmax(Z(i), 0)", lambda x, z: np.log(x) * np.fmax(z, 0)),
        ("acos(X(i)) + Z(i)", lambda x, z: np.arccos(x) + z),
        ("acosh(X(i)) + Z(i)", lambda x, z: np.arccosh(x) + z),
        ("sqrt(X(i) - 1) * Z(i)", lambda x, z: np.sqrt(x - 1) * z),
    ],
)
def test_inputs_stay_in_the_domain_and_others_keep_both_signs(value, kernel):
    bench = Bench(f"def f(float(N) X, float(N) Z) -> (Y) {{ Y(i) = {value} }}", (200,), (200,))
    assert bench.check(kernel) is None
    _, z, y = bench.arrays
    assert np.isfinite(y).all()
    assert z.min() < 0 < z.max()


def test_a_long_product_neither_vanishes_nor_overflows():
    (x, _) = Bench("def f(float(R, N) X) -> (Y) { Y(r) *=! X(r, i) }", (4, 3000)).arrays
    assert np.all(np.abs(np.log(np.abs(x.prod(1)))) < 20)


@pytest.mark.parametrize(
    ("kind", "condition", "holds"),
    [
        ("float", "X(i) > 50", lambda x: x > 50),
        ("int", "X(i) == 12345", lambda x: x == 12345),
        ("int", "X(i) > i", lambda x: x > np.arange(x.size)),
        ("bool", "X(i)", lambda x: x),
    ],
)
def test_both_arms_are_taken(kind, condition, holds):
    (x, _) = Bench(f"def f({kind}(N) X) -> (Y) {{ Y(i) = {condition} ? 1.0 : 2.0 }}", (1000,)).arrays
    assert 0.03 < holds(x).mean() < 0.97


@pytest.mark.parametrize(
    ("kind", "value", "least", "most"),
    [
        ("int64", "T(I(i))", 0, 39),
        ("uint64", "T(I(i))", 0, 39),
        ("uint8", "T(I(i) - 1)", 1, 40),
        ("int", "T(2 * I(i) + k) where k in 0:4", 0, 18),
        ("int", "T(I(i) / 4)", 0, 159),
        ("int", "I(i) >= 0 ? T(I(i)) : 0", -1, 39),
        ("int", "I(i) != -100 ? T(I(i)) : 0", -100, 39),
        ("int", "T(I(i) * I(i))", 0, 6),
    ],
)
def test_index_tensors_cover_their_range_and_stay_in_it(kind, value, least, most):
    (_, indices, _) = Bench(f"def f(float(R) T, {kind}(N) I) -> (Y) {{ Y(i) +=! {value} }}", (40,), (3000,)).arrays
    assert (indices.min(), indices.max()) == (least, most)


def test_scattered_floats_stay_in_range():
    source = "def histogram(float(N) X) -> (int(8) H) { H(int(X(i) * 8)) +=! 1 }"
    assert Bench(source, (500,)).check(lambda x: np.bincount((x * 8).astype(int), minlength=8)) is None


@pytest.mark.parametrize(
    ("value", "words"), [("sqrt(-1 - X(i) * X(i))", "no output is finite"), ("X(int(fabs(X(i))) + 99)", "subscript")]
)
def test_a_program_that_cannot_be_checked_is_not_tuned(value, words):
    with pytest.raises(ArgumentError, match=words):
        Bench(f"def f(float(N) X) -> (Y) {{ Y(i) = {value} }}", (20,))
