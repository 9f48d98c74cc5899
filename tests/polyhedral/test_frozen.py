"""What depends on frozen inputs alone is made in the first call, and later calls read it."""

import numpy as np
import pytest

from polyevo._core.records import Device
from polyevo.polyhedral.ir.regions import ONCE
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, stages_of, verify, verify_generated

LINEAR = """def f(float(T, K) X, frozen float(N, K) W, frozen float(N) Gain, frozen float(N) Mean) -> (Y) {
    Z(t, n) +=! X(t, k) * W(n, k)
    Y(t, n) = fmax(Z(t, n) * (Gain(n) * rsqrt(1 + fabs(Mean(n)))) - Mean(n), 0)
}"""
CONVOLUTION = """relaxed def f(float(H, W, C) X, frozen float(F, 3, 3, C) K) -> (Y) {
    Y(h, w, f) +=! (y >= 0 && y < H && x >= 0 && x < W ? X(y, x, c) : 0) * K(f, p, q, c)
        where h in 0:H, w in 0:W, y = h + p - 1, x = w + q - 1
}"""
MERGED = """def f(float(T, K) X, frozen float(N, K) W, frozen float(N, R) A, frozen float(R, K) B) -> (Y, Whole) {
    Low(n, k) +=! A(n, r) * B(r, k)
    Whole(n, k) = W(n, k) + Low(n, k)
    Y(t, n) +=! X(t, k) * tanh(W(n, k) + Low(n, k))
}"""
RECURRENT = """def f(float(T, B, N) X, frozen float(N, N) W) -> (float(B, N) H) {
    H(b, n) = 0
    for t in 0:T {
        S(b, n) +=! H(b, k) * W(n, k)
        H(b, n) = tanh(S(b, n) / N + X(t, b, n))
    }
}"""


def once(program):
    return [stage.name for stage in stages_of(program, {}) if stage.region == ONCE]


@pytest.mark.parametrize(
    ("source", "sizes"),
    [
        (LINEAR, {"T": 19, "K": 300, "N": 75}),
        (CONVOLUTION, {"H": 9, "W": 10, "C": 24, "F": 40}),
        (MERGED, {"T": 13, "K": 20, "N": 35, "R": 3}),
        (RECURRENT, {"T": 3, "B": 7, "N": 40}),
    ],
    ids=["linear", "convolution", "merged", "recurrent"],
)
@pytest.mark.parametrize("seed", [None, *(pytest.param(n, marks=pytest.mark.slow) for n in range(10))])
def test_it_agrees_with_the_reference(source, sizes, seed):
    program = sized(source, **sizes)
    generated = verify(program, {} if seed is None else Space(program, DEVICE).sample(seed))
    assert generated.kept or seed is not None


def test_costly_values_and_whole_stages_run_once_but_outputs_do_not():
    assert once(sized(LINEAR, T=8, K=8, N=16)) == ["s1k0"]
    assert once(sized(MERGED, T=8, K=8, N=16, R=2))[0] == "s0"
    assert once(sized(LINEAR.replace("frozen ", ""), T=8, K=8, N=16)) == []


def test_nothing_is_kept_that_is_far_larger_than_the_inputs():
    pairs = (
        "def f(frozen float(N, D) P, float(N) X) -> (Y) { G(i, j) +=! P(i, d) * P(j, d)  Y(i) +=! exp(G(i, j) * X(j)) }"
    )
    assert once(sized(pairs, N=2000, D=3)) == []
    unpacked = "def f(float(T, K) X, frozen int8(N, K) W) -> (Y) { Y(t, n) +=! X(t, k) * float(W(n, k)) }"
    assert not generate(sized(unpacked, T=64, K=64, N=64), DEVICE, {}).kept


def test_binaries_for_other_batches_share_a_layout_if_their_panels_are_alike():
    def kept(batch, vectors, device=DEVICE):
        genes = {"s0.vector": "i1", "s0.row_axis": "i0", "s0.vectors": vectors, "s0.rows": 4, "s0.pack1": True}
        return generate(sized(LINEAR, T=batch, K=64, N=96), device, genes).kept

    assert kept(8, 2) == kept(500, 2) != kept(8, 3)
    assert not kept(8, 2, Device("cuda", "test", "sm_80", 108))


def test_a_frozen_subscript_is_checked_in_each_call():
    program = sized("def f(float(N) X, frozen float(N) W, frozen int(N) I) -> (Y) { Y(n) = X(n) * exp(W(I(n))) }", N=5)
    generated = verify_generated(program, generate(program, DEVICE, {}), I=np.arange(5))
    assert generated.checks and not generated.kept
