"""Panels run a chunk of rows at a time, and skip what their masks rule out. No answer shows it."""

import numpy as np
import pytest

from polyevo.dsl.gradient import differentiate
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import shapes_from_sizes, specialize, specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program, sized
from tests.polyhedral import harness
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE
from tests.polyhedral.variants import names_of, verify_text, verify_variant


def attention(scores="t <= s ? Dot(h, s, t) * rsqrt(D) : -inf", more=""):
    return f"""def f(float(H, S, D) Q, float(H, T, D) K, float(H, T, D) V) -> (Y{more and ", L"}) {{
        Dot(h, s, t) +=! Q(h, s, d) * K(h, t, d)
        A(h, s, t) = {scores}
        Top(h, s) max=! A(h, s, t)
        E(h, s, t) = exp(A(h, s, t) - Top(h, s))
        Z(h, s) +=! E(h, s, t)
        Y(h, s, d) +=! E(h, s, t) / Z(h, s) * V(h, t, d)
        {more}
    }}"""


SIZES = {"H": 2, "S": 70, "T": 75, "D": 5}
CROSS_ENTROPY = """def f(float(T, D) X, float(V, D) W, int64(T) Target) -> (Loss) {
    Logit(t, v) +=! X(t, d) * W(v, d)
    Top(t) max=! Logit(t, v)
    Z(t) +=! exp(Logit(t, v) - Top(t))
    Loss(t) = log(Z(t)) + Top(t) - Logit(t, Target(t))
}"""
FORCES = """def f(float(N, 3) P, float(N) M) -> (F) {
    D(i, j, c) = P(j, c) - P(i, c)
    R(i, j) +=! D(i, j, c) * D(i, j, c)
    F(i, c) +=! M(j) * D(i, j, c) * pow(R(i, j) + 0.01, -1.5)
}"""
TRIANGULAR = "def f(half(N, N) A, half(N, D) B) -> (C) { C(k, d) +=! (k <= i ? A(i, k) : 0) * B(i, d) }"


def gradient_of(source, **sizes):
    (backward,) = load_programs(differentiate(program(source))).values()
    return specialize(backward, *shapes_from_sizes(backward, sizes, {}))


@pytest.mark.parametrize(
    "scores",
    [
        "t <= s ? Dot(h, s, t) * rsqrt(D) : -inf",
        "t > s + T - S || s - t >= 9 ? -inf : 5 * tanh(Dot(h, s, t))",
        pytest.param("abs(s - t) < 7 ? Dot(h, s, t) - 0.1 * abs(s - t) : -inf", marks=pytest.mark.slow),
        pytest.param("s / 8 == t / 8 ? Dot(h, s, t) : -inf", marks=pytest.mark.slow),
        pytest.param("2 * t >= s ? (t < s + 20 ? Dot(h, s, t) : -inf) : -inf", marks=pytest.mark.slow),
        pytest.param("(Dot(h, s, t) + (t <= s ? 0 : -inf)) / sqrt(D)", marks=pytest.mark.slow),
    ],
)
def test_masks(scores):
    verify_variant(sized(attention(scores, more="L(h, s) = Top(h, s) + log(Z(h, s))"), **SIZES), "masks")


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_any_genes_and_the_printed_text(seed):
    verify_variant(sized(attention(), **SIZES), "masks2", seed)
    verify_text(sized(attention() if seed == 1 else TRIANGULAR, **(SIZES if seed == 1 else {"N": 70, "D": 9})), "masks")


@pytest.mark.parametrize("scores", ["t <= s ? Dot(h, s, t) : -inf", "Dot(h, s, t) + (t < s + 1 ? 0 : -inf)"])
@pytest.mark.parametrize(("name", "value"), [("V", np.inf), ("K", np.nan), ("Q", -np.inf)])
def test_what_is_not_finite_reaches_the_skipped_terms(scores, name, value):
    attending = sized(attention(scores), **SIZES)
    array = harness.arrays_for(attending)[name]
    array[1, 69, 2] = value
    verify_variant(attending, "masks", **{name: array})


def test_rows_that_are_wholly_masked():
    verify_variant(sized(attention("t < s - 40 ? Dot(h, s, t) : -inf"), **SIZES), "masks")


@pytest.mark.parametrize(
    "scores",
    [
        "t <= s ? Dot(h, s, t) : -1e9",
        "t <= s ? Dot(h, s, t) : 0",
        "t <= s || t < 4 ? Dot(h, s, t) : -inf",
        "t <= s ? Dot(h, s, t) + Q(h, int(K(h, t, 0)), 0) : -inf",
        "t <= s ? Dot(h, s, t) + Dot(h, t % S, s) : -inf",
    ],
)
def test_near_misses(scores):
    assert "masks" not in names_of(sized(attention(scores + " where s in 0:S, t in 0:T"), **SIZES))


def test_a_triangular_product_of_halves():
    verify_variant(sized(TRIANGULAR, N=70, D=9), "masks")


def test_matrices_of_different_widths():
    source = """def f(float(S) X, float(T) W, float(C) U) -> (Y) {
        A(s, t) = X(s) * W(t)
        D(s, t, c) = tanh(A(s, t) * A(s, t + 1) * U(c))
        Y(c) +=! D(s, t, c) * D(s, t, c) }"""
    verify_variant(sized(source, S=300, T=601, C=3), "chunks")


def test_open_sizes():
    opened = specialize_open(program(attention()), {"H": 2, "S": (1, 9000), "T": (1, 9000), "D": 5})
    generated = generate(opened, DEVICE, {"variant": "masks"})
    for rows, columns in (1, 1), (70, 3), (33, 90):
        harness.verify_generated(sized(attention(), H=2, S=rows, T=columns, D=5), generated.at([rows, columns]))


@pytest.mark.slow
def test_on_a_gpu():
    verify_variant(sized(attention(), **SIZES), "masks", device=GPU)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "sizes", "name"),
    [
        (CROSS_ENTROPY, {"T": 300, "V": 2000, "D": 4}, "chunks"),
        (FORCES, {"N": 450}, "chunks"),
        (attention(), SIZES, "masks"),
    ],
    ids=["cross_entropy", "forces", "attention"],
)
def test_forward_and_backward(source, sizes, name):
    verify_variant(sized(source, **sizes), name)
    verify_variant(gradient_of(source, **sizes), name)


def test_the_space_is_a_tree():
    space = Space(sized(attention(), H=4, S=2048, T=2048, D=64), DEVICE)
    default = space.default()
    assert default["variant"] == "masks"
    assert all(name.startswith("masks:") for name in default.keys() - {"variant"})
    assert default.keys() < space.genes.keys()
    assert space.resolve(default) == default
    assert space.resolve({"s0.rows": 4})["variant"] == "as_written"
    assert [seed["variant"] for seed in space.seeds()[:2]] == ["masks", "masks2"]
    assert space.borrow({"variant": "as_written"}) == default
    assert space.adapt({"variant": "other"})[1] == [
        f"variant cannot be 'other', and becomes 'masks' (of {', '.join(space.genes['variant'].choices[:-1])})"
    ]
