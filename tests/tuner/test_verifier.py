"""The verifier, on kernels written in NumPy."""

import ctypes

import numpy as np
import pytest

from polyevo._core.errors import ArgumentError
from polyevo.tuner.verify.verifier import Verifier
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
    assert bench.check(lambda x, y: np.abs(np.float32(x) - y).sum()) is None
    assert bench.check(lambda x, y: np.abs(np.float32(x) - y)[:-1].sum()) is not None


@pytest.mark.parametrize(
    ("term", "function"),
    [
        ("X(i) * X(i)", lambda x, y: x * x),
        ("X(i) * Y(i)", lambda x, y: x * y),
        ("(X(i) - Y(i)) * (X(i) - Y(i))", lambda x, y: (x - y) ** 2),
        ("fabs(X(i) - Y(i)) / N", lambda x, y: np.abs(x - y) / x.size),
    ],
)
def test_a_sum_of_millions_cannot_lose_or_repeat_one_term(term, function):
    size = 1 << 22
    bench = Bench(f"def f(float(N) X, float(N) Y) -> (S) {{ S +=! {term} }}", (size,), (size,), work=20_000_000)
    assert bench.check(lambda x, y: function(x, y).sum()) is None
    for at in (0, 1_234_567):
        assert bench.check(lambda x, y, at=at: np.delete(function(x, y), at).sum())
    assert bench.check(lambda x, y: function(x, y).sum() + function(x, y)[777_777])
    assert bench.check(lambda x, y: function(x, y)[size // 5 :].sum())


def test_a_sum_that_no_input_makes_exact_cannot_lose_a_hundredth():
    bench = Bench("def f(float(N) X) -> (S) { S +=! log1p(exp(X(i))) }", (1 << 21,), work=20_000_000)
    assert bench.check(lambda x: np.log1p(np.exp(x)).sum()) is None
    assert bench.check(lambda x: np.log1p(np.exp(x))[x.size // 100 :].sum())


def distances(a, b):
    return ((a[:, None] - b) ** 2).sum(2)


def test_a_loss_too_dear_for_the_reference_is_checked_on_a_palette():
    source = """def f(float(N, D) A, float(M, D) B) -> (S, Nearest) {
        Distance(n, m) +=! (A(n, d) - B(m, d)) * (A(n, d) - B(m, d))
        Nearest(n) min=! Distance(n, m)
        S +=! Nearest(n)
    }"""
    bench = Bench(source, (700, 3), (600, 3), work=3_000_000)
    assert bench.verifier.answers.recipe.classes < 600

    def check(nearest, total=np.sum):
        a, b, s, output = bench.arrays

        def run():
            output[...] = nearest(a, b)
            s[...] = total(output)

        return bench.verifier.check(run)

    assert check(lambda a, b: distances(a, b).min(1)) is None
    assert check(lambda a, b: distances(a, b).min(1), lambda each: np.delete(each, 350).sum())
    assert check(lambda a, b: distances(a, b[:-8]).min(1))
    assert check(lambda a, b: distances(a, b[:300]).min(1))
    assert check(lambda a, b: distances(np.r_[a[:300], a[308:316], a[300:308], a[316:]], b).min(1))


def test_a_wrong_bound_shows_in_a_loss_over_a_triangle():
    source = "def f(float(N) X) -> (E) { E +=! rsqrt((X(i) - X(j)) * (X(i) - X(j)) + 1) where i in 0:N, j in 0:i }"
    bench = Bench(source, (1500,))

    def energy(gap, rows=None):
        return lambda x: np.tril(1 / np.sqrt((x[:, None] - x).astype(float) ** 2 + 1), -gap)[:rows].sum()

    assert bench.check(energy(1)) is None
    assert bench.check(energy(2)) and bench.check(energy(1, rows=-1))


def test_a_loss_that_a_repeated_row_makes_infinite_gets_distinct_rows():
    source = "def f(float(N) X) -> (E) { E +=! i == j ? 0 : 1 / fabs(X(i) - X(j)) }"
    bench = Bench(source, (300,), work=100_000)
    assert bench.verifier.answers.recipe.classes is None and bench.verifier.answers.informative == 1


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
def test_integers_take_their_whole_range(kind):
    bench, ends = Bench(f"def f({kind}(N) X) -> ({kind}(N) Y) {{ Y(i) = X(i) / 3 }}", (500,)), np.iinfo(kind)
    assert bench.check(lambda x: x // 3) is None
    assert bench.check(lambda x: np.maximum(x, ends.min + 3) // 3 if ends.min else x.view(kind[1:]) // 3)
    assert bench.check(lambda x: np.where(x == ends.max, 0, x // 3))
    assert ends.bits < 32 or bench.check(lambda x: x.astype(f"float{ends.bits}") // 3)


def test_a_guarded_subscript_takes_its_whole_range():
    source = "def f(float(R) T, int64(N) I) -> (Y) { Y(i) = I(i) >= 0 && I(i) < R ? T(I(i)) : 0 }"
    bench = Bench(source, (40,), (500,))

    def guarded(table, at):
        return np.where((at >= 0) & (at < 40), table[at % 40], 0)

    assert bench.check(guarded) is None
    assert bench.check(lambda table, at: guarded(table, at.astype(np.int32)))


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


SOFTMAX = """def f(float(R, C) X) -> (Y) {
    Top(r) max=! X(r, c)
    Z(r) +=! exp(X(r, c) - Top(r))
    Y(r, c) = exp(X(r, c) - Top(r)) / Z(r) }"""
TRIANGLE = "def f(float(N, N) A, float(N, D) V) -> (Y) { Y(s, d) +=! (t <= s ? A(s, t) : 0) * V(t, d) }"


def softmax(x, top=None):
    weights = np.exp(x - (x.max(1, keepdims=True) if top is None else top))
    return weights / weights.sum(1, keepdims=True)


def skipping(a, v):
    return np.array([a[s, : s + 1] @ v[: s + 1] for s in range(len(a))])


@pytest.mark.parametrize(
    ("source", "shapes", "right", "careless", "words"),
    [
        (SOFTMAX, [(5, 40)], softmax, lambda x: softmax(x, 0), "on huge inputs"),
        (TRIANGLE, [(20, 20), (20, 4)], lambda a, v: (np.tril(a)[..., None] * v).sum(1), skipping, "on infinite"),
    ],
)
def test_hard_inputs_show_a_careless_rewrite(source, shapes, right, careless, words):
    bench = Bench(source, *shapes, has_variants=True)
    *inputs, output = bench.arrays
    with np.errstate(all="ignore"):
        assert words in bench.verifier.check_hard(lambda: np.copyto(output, careless(*inputs)))
        assert bench.verifier.check_hard(lambda: np.copyto(output, right(*inputs))) is None
        assert bench.check(careless) is None
