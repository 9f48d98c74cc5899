"""A convolution's padded copy and Winograd's transforms compute what it does as written."""

import numpy as np
import pytest

from polyevo._core.dtypes import DType
from polyevo.dsl.expectation import expect
from polyevo.dsl.leeway import LEEWAY
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.variants.catalog import chosen_variant, variants_of
from polyevo.polyhedral.variants.windows.transforms import transforms_for
from tests.dsl.sizing import sized
from tests.polyhedral import test_open_sizes
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, arrays_for, run
from tests.polyhedral.variants import names_of, verify_text, verify_variant

ZEROS = "(y >= 0 && y < H && x >= 0 && x < W ? X(c, y, x) : 0)"
SIZES = {"C": 24, "H": 11, "W": 8, "F": 40}
LARGE = {"C": 128, "F": 128, "H": 24, "W": 28}
MEDIUM = {"C": 48, "F": 64, "H": 14, "W": 23}


def planar(image=ZEROS, y="h + p - 1", x="w + q - 1", taps="3, 3", rows="H", dtype="float", start="", sums="+=!"):
    return f"""relaxed def f({dtype}(C, H, W) X, {dtype}(F, C, {taps}) K) -> (Y) {{
        {start} Z(f, h, w) {sums} {image} * K(f, c, p, q) where h in 0:{rows}, w in 0:W, y = {y}, x = {x}
        Y(f, h, w) = fmax(Z(f, h, w), -1) }}"""


def quick(cases, *chosen):
    return [name if name in chosen else pytest.param(name, marks=pytest.mark.slow) for name in cases]


def default_of(program):
    return chosen_variant(variants_of(program, DEVICE), {}).name


GROUPS = """relaxed def f(float(2, C, H, W) X, float(H, F, C, 3) K) -> (Y) {
    Y(n, g, w, f) +=! K(g, f, c, p + 1) * (w + p >= 0 && w + p < W ? X(n, c, g, w + p) : 0)
        where w in 0:W, p in -1:2 }"""
BOTH = {
    "zeros": planar(),
    "backwards": planar(y="h - p + 1", taps="3, 2"),
    "clamped": planar("X(c, min(max(y, 0), H - 1), min(max(x, 0), W - 1))", dtype="half"),
    "strided_rows": planar(y="2 * h + 3 * p - 2", rows="H / 2", dtype="double"),
    "onto_a_bias": planar(start="Z(f, h, w) = K(f, 0, 0, 0) where h in 0:H, w in 0:W", sums="+="),
    "groups": GROUPS,
}


@pytest.mark.parametrize("name", quick(BOTH, "zeros", "backwards", "strided_rows"))
def test_a_padded_copy(name):
    verify_variant(sized(BOTH[name].removeprefix("relaxed "), **SIZES), "padded")


@pytest.mark.parametrize("name", quick(BOTH, "zeros"))
def test_winograd(name):
    verify_variant(sized(BOTH[name], **MEDIUM), "winograd")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["padded", "winograd_small"])
def test_the_text_loads(name):
    verify_text(sized(planar(), **MEDIUM), name)


@pytest.mark.slow
def test_winograd_on_the_simulator():
    verify_variant(sized(planar(), C=48, F=64, H=12, W=12), "winograd", device=GPU)


@pytest.mark.parametrize("name", quick(["padded", "winograd"]))
def test_at_open_sizes(name):
    def genes(opened):
        assert name in names_of(opened)
        return {"variant": name}

    ranges = {"C": (48, 48), "F": (64, 64), "H": (1, 900), "W": (1, 900)}
    test_open_sizes.verify(planar(), ranges, DEVICE, genes, MEDIUM | {"H": 1, "W": 2}, MEDIUM | {"H": 5})


def test_the_defaults():
    assert default_of(sized(planar(), **LARGE)) == "winograd"
    assert default_of(sized(planar(), **LARGE | {"C": 3})) == "padded"
    assert names_of(sized(planar().removeprefix("relaxed "), **LARGE)) == ["as_written", "padded"]


def test_the_classes_of_a_transposed_convolution_share_one_copy():
    image = "(y % 2 == 0 && x % 2 == 0 && y >= 0 && y < 2 * H && x >= 0 && x < 2 * W ? X(c, y / 2, x / 2) : 0)"
    program = sized(planar(image, "h + 1 - p", "w + 1 - q", "4, 4", "2 * H").removeprefix("relaxed "), **SIZES)
    variant = chosen_variant(variants_of(program, DEVICE), {})
    assert [each.target for each in variant.program.statements if "Padded" in each.target] == ["Padded"]
    verify_variant(program, variant.name)


@pytest.mark.parametrize(
    "source",
    [
        planar(ZEROS.replace(": 0", ": p")),
        planar(ZEROS.replace("X(c, y, x)", "X(int(K(0, c, 0, 0)), y, x)")),
        planar(dtype="int"),
        planar(sums="max=!"),
    ],
    ids=["tap", "gather", "integers", "maximum"],
)
def test_near_misses(source):
    program = sized(source.replace("x = w + q - 1", "x = w"), **LARGE)
    assert not any("padded" in name or "winograd" in name for name in names_of(program))


@pytest.mark.parametrize("change", [{"y": "2 * h + p", "x": "w + 2 * q"}, {"taps": "7, 1"}])
def test_winograd_needs_a_small_dense_window(change):
    assert names_of(sized(planar(**change), **LARGE)) == ["as_written", "padded"]


@pytest.mark.parametrize(("outputs", "taps"), [(2, 3), (3, 2), (4, 3), (5, 2), (3, 4), (2, 5)])
def test_the_matrices(outputs, taps):
    rng, matrices = np.random.default_rng(0), transforms_for(outputs, taps)
    inputs, weights = rng.normal(size=outputs + taps - 1), rng.normal(size=taps)
    found = matrices.result @ ((matrices.weights @ weights) * (matrices.image @ inputs))
    np.testing.assert_allclose(found, np.correlate(inputs, weights), atol=1e-13)


@pytest.mark.slow
def test_an_outlier_or_an_infinity_stays_within_reach():
    program = sized(planar(), C=48, F=64, H=12, W=16)
    generated, arrays = generate(program, DEVICE, {"variant": "winograd"}), arrays_for(program)
    for outlier in 1e9, np.inf:
        arrays["X"][5, 4, 4] = outlier
        _, (found,) = run(program, generated, arrays)
        (expected,) = expect(program, list(arrays.values()), work=None)
        assert expected.mismatch(found) is None
        assert np.isfinite(found[:, 6:]).all()
        assert expected.bound.reshape(found.shape)[:, :, 10:].max() < 0.5


def test_the_leeway_is_that_of_the_manual():
    source = "relaxed def f(double(N) X, double(3) K) -> (Y) { Y(i) +=! X(i + p) * K(p) }"
    x, weights = np.zeros(30), np.array([1.0, -2, 3])
    x[15] = -8
    (relaxed,), (strict,) = (expect(sized(each, N=30), [x, weights]) for each in (source, source[8:]))
    np.testing.assert_array_equal(relaxed.value, strict.value)
    near = np.arange(28) - 14
    np.testing.assert_allclose(relaxed.bound, LEEWAY[DType.FLOAT64] * 8 * 6 * (abs(near) <= 5), rtol=0.05, atol=1e-300)
