"""A `for` block is a loop around groups. It copies nothing between steps, and its steps can share a tile."""

import pytest

from polyevo._core.errors import ProgramError
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.harness import DEVICE, groups_of
from tests.polyhedral.test_open_sizes import verify as verify_open

HEAT = """def f(float(H, W) X, int S) -> (U) {
    U(h, w) = X(h, w)
    for t in 0:S {
        V(h, w) = h == 0 || h == H - 1 || w == 0 || w == W - 1 ? U(h, w)
            : 0.25 * (U(h - 1, w) + U(h + 1, w) + U(h, w - 1) + U(h, w + 1)) where h in 0:H, w in 0:W
        U(h, w) = V(h, w)
    }
}"""
WAVE = """def f(float(N) X, float(S) Push) -> (U, P) {
    U(i) = X(i)
    P(i) = X(i)
    for t in 0:S {
        Next(i) = 0.5 * U(i) - 0.25 * P(i) + (i > 0 && i < N - 1 ? 0.1 * (U(i - 1) + U(i + 1)) : Push(t)) where i in 0:N
        P(i) = U(i)
        U(i) = Next(i)
    }
}"""
INNER = """def f(float(H, W) X, int S) -> (U) {
    U(h, w) = X(h, w)
    for t in 0:S {
        V(h, w) = 0.25 * (U(h, w + 1) + U(h + 2, w + 1) + U(h + 1, w) + U(h + 1, w + 2))
        U(h, w) = V(h - 1, w - 1) where h in 1:H - 1, w in 1:W - 1
    }
}"""
PROGRAMS = {
    "inner": (INNER, {"H": 90, "W": 100, "S": 3}, {"H": 3, "W": 4, "S": 1}),
    "heat": (HEAT, {"H": 11, "W": 70, "S": 7}, {"H": 3, "W": 9, "S": 0}),
    "wave": (WAVE, {"N": 150, "S": 9}, {"N": 2, "S": 1}),
    "recurrent_layer": (
        """def f(float(T, B, D) X, float(D, D) W) -> (float(T, B, D) H) { for t in 0:T {
            Z(b, n) +=! (t > 0 ? H(t - 1, b, k) : 0) * W(n, k) where b in 0:B
            H(t, b, n) = tanh(0.1 * Z(b, n) + X(t, b, n)) } }""",
        {"T": 4, "B": 3, "D": 20},
        {"T": 1, "B": 7, "D": 5},
    ),
    "substitution": (
        """def f(float(N, N) L, float(N) B) -> (X) {
            X(i) = B(i)
            for t in 0:N { X(t) += -0.05 * L(t, j) * X(j) where j in 0:t } }""",
        {"N": 21},
        {"N": 1},
    ),
    "elimination": (
        """def f(float(N, N) M) -> (A) {
            A(i, j) = 0.1 * M(i, j)
            for t in 0:N { A(i, j) = A(i, j) - A(i, t) * A(t, j) where i in t + 1:N, j in t + 1:N } }""",
        {"N": 19},
        {"N": 1},
    ),
    "nested": (
        """def f(float(N) X, int S) -> (U, Sum) {
            U(i) = X(i)
            Sum = 0.0
            for a in 0:S {
                V(i) = 0.5 * U(i)
                for b in a:3 { V(i) = 0.5 * V(i) + X(i) * b }
                U(i) = V(N - 1 - i)
                Sum += U(i)
            } }""",
        {"N": 19, "S": 5},
        {"N": 2, "S": 0},
    ),
    "growing_product": (
        """def f(float(N, N) A, float(N, D) B) -> (float(N, D) C) {
            for t in 0:N { C(i, d) += A(i, k) * B(k, d) where i in 0:t, k in 0:t + 1 } }""",
        {"N": 9, "D": 18},
        {"N": 1, "D": 3},
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("seed", [None, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("device", [DEVICE, pytest.param(GPU, marks=pytest.mark.slow)], ids=["cpu", "cuda"])
def test_at_fixed_and_at_open_sizes(device, seed, name):
    source, *sizes = PROGRAMS[name]

    def genes(program):
        return {} if seed is None else Space(program, device).sample(seed)

    program = sized(source, **sizes[0])
    (harness if device is DEVICE else gpu_harness).verify(program, genes(program))
    ranges = {key: (min(each[key] for each in sizes), max(each[key] for each in sizes)) for key in sizes[0]}
    verify_open(source, ranges, device, genes, *sizes)


def test_a_step_is_one_stage_and_a_swap():
    (stage,) = (s for g in groups_of(sized(HEAT, H=20, W=20, S=9), {}) for s in g.stages if s.region.repeats)
    ((old, new),) = stage.region.repeats[0].swaps
    assert ({each.name for each in stage.reads}, {each.name for each in stage.writes}) == ({old}, {new})


@pytest.mark.parametrize(
    ("source", "sizes"),
    [*((each, {"H": 2000, "W": 2000, "S": 16}) for each in (HEAT, INNER)), (WAVE, {"N": 1 << 22, "S": 16})],
)
def test_a_large_stencil_takes_several_steps_at_each_tile(source, sizes):
    (group,) = (each for each in groups_of(sized(source, **sizes), {}) if each.stages[0].region.repeats)
    assert group.has_halos
    assert group.stages[0].region.repeats[0].trips <= 4


@pytest.mark.parametrize(("source", "sizes"), [(HEAT, {"H": 21, "W": 70, "S": 8}), (WAVE, {"N": 300, "S": 8})])
def test_steps_that_share_a_tile_and_those_left_over(source, sizes, monkeypatch):
    monkeypatch.setattr("polyevo.polyhedral.schedule.halos._STAYS_IN_CACHE", 0)
    program = sized(source, **sizes)
    names = Space(program, DEVICE).genes
    genes = {name: 3 if name.endswith("depth") else 8 for name in names if name.endswith(("depth", "tile.i0"))}
    assert any(group.has_halos for group in groups_of(program, genes))
    harness.verify(program, genes)


def test_the_text_does_not_grow_with_the_steps():
    few, many = (generate(sized(HEAT, H=20, W=20, S=steps), DEVICE, {}).source for steps in (99, 10**9))
    assert few.count("\n") == many.count("\n")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("U(i) = U(i - 1) where i in 1:N", r"both read and write U\(\d+\) in one step"),
        ("U(t) += U(j) where j in 0:t + 1", r"both read and write U\(\d+\) in one step"),
        ("U(t) = U(int(X(t)))", "both read and write"),
        ("U(t) = X(t + 1)", "subscript 1 of X is 5 at t = 4"),
    ],
)
def test_refusals(statement, message):
    source = f"def f(float(N) X) -> (U) {{ U(i) = X(i)  for t in 0:N {{ {statement} }} }}"
    with pytest.raises(ProgramError, match=message):
        generate(sized(source, N=5), DEVICE, {})


HISTORY = """def f(float(N) X, int S) -> (U, P, Q, R) {
    U(i) = X(i); P(i) = 2 * X(i); Q(i) = 3 * X(i); R(i) = 4 * X(i)
    for t in 0:S {
        Q(i) = P(i)
        P(i) = U(i)
        R(i) = U(i)
        U(i) = 0.5 * P(N - 1 - i) + 0.25 * Q(i)
    }
}"""


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("source", "stores"), [(WAVE, 1), (HISTORY, 2)], ids=["wave", "history"])
def test_values_that_are_handed_on_rotate_their_buffers(source, stores, depth):
    program = sized(source, N=50, S=5)
    genes = harness.forced(program, depth=depth)
    in_steps = [stage for stage in harness.stages_of(program, genes) if stage.region.repeats]
    assert sum(len(stage.stores) for stage in in_steps if stage.region == in_steps[-1].region) == stores
    harness.verify(program, genes)
