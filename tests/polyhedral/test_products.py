"""Contractions run in their cheapest order, and growing or sliding ranges as scans."""

import numpy as np
import pytest

from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, arrays_for, run
from tests.polyhedral.variants import names_of, verify_text, verify_variant

LOW_RANK = "def f(float(T, K) X, float(K, R) A, float(R, N) B) -> (Y) { Y(t, n) +=! X(t, k) * A(k, r) * B(r, n) }"
RANKS = {"T": 9, "K": 30, "R": 4, "N": 33}
SEQUENCE = {"S": 150, "D": 3}


def linear_attention(weights):
    return f"""def f(float(S, D) Q, float(S, D) K, float(S, D) V) -> (Y) {{
        Dot(s, t) +=! Q(s, d) * K(t, d)
        Y(s, e) +=! {weights} * V(t, e) / D where s in 0:S, t in 0:S }}"""


def along(statement, dtype="float", length=200):
    return sized(f"def f({dtype}(B, T) X) -> (Y) {{ Y(b, t) {statement} }}", B=3, T=length)


ORDERS = {
    "low_rank": (LOW_RANK, RANKS),
    "integers": (LOW_RANK.replace("float", "int"), RANKS),
    "halves": (LOW_RANK.replace("float", "half"), RANKS),
    "separable": (
        "def f(float(H, W) X, float(P) K) -> (Y) { Y(h, w) +=! X(h + p, w + q) * K(p) * K(q) }",
        {"H": 30, "W": 40, "P": 7},
    ),
    "padded_strided_flipped": (
        """def f(float(H, W) X, float(P) K) -> (Y) {
            Y(h, w) +=! K(q) * (y >= 0 && x >= 0 && x < W ? X(y, x) : 0) * K(p)
                where h in 0:H, w in 0:W / 2, y = h - p, x = 2 * w + q - 3 }""",
        {"H": 30, "W": 40, "P": 9},
    ),
    "ring": (
        """def f(float(N, R, R) A, float(N, R, R) B, float(N, R, R) C) -> (Y) {
            Y(i, j) +=! -A(i, a, b) * B(j, b, c) * C(k, c, d) * A(k, d, a) }""",
        {"N": 6, "R": 4},
    ),
    "linear_attention": (linear_attention("Dot(s, t)"), SEQUENCE),
    "causal_linear_attention": (linear_attention("(t <= s ? Dot(s, t) : 0)"), SEQUENCE),
}


@pytest.mark.parametrize("name", ORDERS)
def test_orders(name):
    program = sized(ORDERS[name][0], **ORDERS[name][1])
    assert Space(program, DEVICE).default()["variant"] == "order"
    verify_variant(program, "order")


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDERS)
def test_orders_as_text_and_on_a_gpu(name):
    program = sized(ORDERS[name][0], **ORDERS[name][1])
    verify_text(program, "order")
    verify_variant(program, "order", device=GPU)


def test_a_part_that_overflows_runs_again_as_written():
    program = sized(LOW_RANK, **RANKS)
    arrays = {"X": np.full((9, 30), 1e19), "A": np.full((30, 4), 1e19), "B": np.full((4, 33), 1e-10)}
    _, (y,) = run(program, generate(program, DEVICE, {}), arrays_for(program, **arrays))
    np.testing.assert_allclose(y, 1.2e30, rtol=1e-5)


@pytest.mark.parametrize("name", ["K", "V"])
def test_a_late_infinity_reaches_the_rows_that_it_would_as_written(name):
    program = sized(*ORDERS["causal_linear_attention"][:1], **SEQUENCE)
    array = arrays_for(program)[name]
    array[140, 1] = np.inf
    verify_variant(program, "order", **{name: array})


@pytest.mark.parametrize(
    "term",
    ["float(half(X(t, k) * A(k, r))) * B(r, n)", "exp(X(t, k) * A(k, r) * B(r, n))", "(X(t, k) + B(r, n)) * A(k, r)"],
)
def test_no_factor_crosses_a_cast_or_a_function(term):
    program = sized(LOW_RANK.replace("X(t, k) * A(k, r) * B(r, n)", term), **RANKS)
    if "order" in names_of(program):  # the cast as a whole may still be summed first
        verify_variant(program, "order")
    assert ("order" in names_of(program)) == term.startswith("float")


SCANS = [
    "+=! X(b, u) where t in 0:T, u in 0:t + 1",
    "max=! X(b, u) where t in 0:T, u in t + 3:T",
    "+=! u < t - 2 ? X(b, u) * X(0, u) : 0 where t in 0:T + 9, u in 0:T",
    "*=! 1 + X(b, u) / 99 where t in 0:T, u in max(t - 5, 2):T - 7",
    "+=! X(c, u) * b where b in 0:2, t in 0:T, u in 1:t",
    "+=! X(b, t + k) where k in 0:45",
    "min=! X(b, u) where t in 0:T, u in max(0, t - 63):t + 1",
]


@pytest.mark.parametrize("statement", SCANS)
def test_scans(statement):
    verify_variant(along(statement), "scans")


@pytest.mark.slow
@pytest.mark.parametrize("statement", SCANS)
def test_scans_as_text_and_on_a_gpu(statement):
    verify_text(along(statement), "scans")
    verify_variant(along(statement), "scans", device=GPU)


@pytest.mark.parametrize("statement", [SCANS[0], SCANS[5]])
def test_an_infinity_does_not_outlast_its_range(statement):
    x = arrays_for(along(statement))["X"]
    x[0, 50], x[1, 20], x[1, 90] = np.nan, np.inf, -np.inf
    verify_variant(along(statement), "scans", X=x)


def test_a_product_that_overflows_backwards_runs_again_as_written():
    program = along("*=! X(b, u) where t in 0:T, u in t:T")
    x = np.ones((3, 200), np.float32)
    x[:, 0], x[:, 8], x[:, 16] = 0, 1e30, 1e30
    _, (y,) = run(program, generate(program, DEVICE, {"variant": "scans"}), {"X": x})
    _, (written,) = run(program, generate(program, DEVICE, {"variant": "as_written"}), {"X": x})
    np.testing.assert_array_equal(y, written)


def test_a_long_running_sum_is_accurate():
    program = along(SCANS[0], length=1 << 20)
    _, (y,) = run(program, generate(program, DEVICE, {}), {"X": np.full((3, 1 << 20), 0.1, np.float32)})
    np.testing.assert_allclose(y[1], np.arange(1, 2**20 + 1) * np.float64(np.float32(0.1)), rtol=1e-6)


def test_an_integral_image_grows_both_ways():
    source = "def f(float(H, W) X) -> (Y) { Y(h, w) +=! X(y, x) where h in 0:H, w in 0:W, y in 0:h + 1, x in w:W }"
    verify_variant(sized(source, H=30, W=40), "scans")


def test_a_box_filter_slides_both_ways():
    source = "def f(int(H, W) X) -> (Y) { Y(h, w) +=! X(h + p, w + q) * X(h + p, w + q) where p in 0:9, q in 0:5 }"
    verify_variant(sized(source, H=30, W=40), "scans")


@pytest.mark.parametrize(
    "statement",
    ["+=! X(b, u) * X(b, t - u) where t in 0:T, u in 0:t + 1", "+=! X(b, t + k) * X(0, k) where k in 0:45"],
)
def test_a_term_that_depends_on_the_end_is_no_scan(statement):
    assert names_of(along(statement)) == ["as_written"]


def with_places(body):
    return sized(f"def f(float(S, D) Q, float(S, D) K, float(S, D) V, int(S) I) -> (Y) {{ {body} }}", **SEQUENCE)


DOT = "Dot(s, t) +=! Q(s, d) * K(t, d)  "


def test_a_computed_factor_that_no_row_needs_still_multiplies_a_zero():
    program = with_places(DOT + "Y(s, e) +=! (t < s ? Dot(s, t) : 0) * sqrt(V(t, e) + 1)")
    v = arrays_for(program)["V"]
    v[-1, 0] = -5
    verify_variant(program, "order", V=v)


@pytest.mark.parametrize(
    "body",
    [
        DOT + "Y(s, e) +=! (t < s ? Dot(s, t) : 0) * V(I(t), e)",
        "Dot(s, t) +=! Q(I(s), d) * K(t, d)  Y(s, e) +=! Dot(s, t) * V(t, e) where s in 0:S - 1",
        "Y(s, e) +=! Q(I(s), d) * K(t, d) * V(t, e) where t in 0:s",
        "Y(s, e) +=! Q(s - 1, d) * K(t, d) * V(t, e) where s in 0:S, t in 0:s",
    ],
    ids=["skipped_check", "unread_check", "check_of_an_empty_range", "read_of_an_empty_range"],
)
def test_no_order_loses_or_adds_a_bad_index(body):
    assert "order" not in names_of(with_places(body))


def test_a_gather_that_is_read_whole_joins_in():
    verify_variant(with_places("Dot(s, t) +=! Q(I(s), d) * K(t, d)  Y(s, e) +=! Dot(s, t) * V(t, e)"), "order")


def test_the_text_counts_an_unused_index_and_keeps_names_apart():
    source = """def f(float(S, D) d0, float(D, D) K) -> (Y) {
        Y(s, d) +=! (t <= s ? 1 : 0) * d0(s, k) * K(k, d) where t in 0:S }"""
    verify_text(sized(source, **SEQUENCE), "order")
    verify_variant(sized(source, **SEQUENCE), "order")
