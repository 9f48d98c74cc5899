"""A recurrence runs in order along the indices that its dependences cross, and in parallel along the others."""

import pytest

from polyevo._core.errors import ProgramError
from polyevo.polyhedral.analysis.bounds import prove_bounds
from polyevo.polyhedral.pipeline import prepare
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness, harness
from tests.polyhedral.gpu_harness import GPU, kernels_of
from tests.polyhedral.harness import DEVICE, outline, plans_of

# Each with its sequential axes, outermost first.
BODIES = {
    "ema": ("Y(b, t) = t == 0 ? X(b, t) : 0.25 * X(b, t) + 0.75 * Y(b, t - 1)", ["i1"]),
    "columns": ("Y(b, t) = b == 0 ? X(b, t) : fmax(X(b, t), Y(b - 1, t))", ["i0"]),
    "backwards": ("Y(b, t) = t == T - 1 ? X(b, t) : X(b, t) + 0.5 * Y(b, t + 1)", ["i1"]),
    "second_order": ("Y(b, t) = t < 3 ? X(b, t) : X(b, t) + 0.5 * Y(b, t - 1) - 0.25 * Y(b, t - 3)", ["i1"]),
    "from_the_first": ("Y(b, t) = t == 0 ? X(b, t) : X(b, t) * Y(b, 0)", ["i1"]),
    "halving": ("Y(b, t) = t == 0 ? X(b, t) : X(b, t) + Y(b, t / 2)", ["i1"]),
    "two_quotients": ("Y(b, t) = t == 0 ? X(b, t) : X(b, t) + Y(b, t / 2 + t / 3) - Y(b, (t - 1) / 2 / 2)", ["i1"]),
    "first_row_only": ("Y(b, t) = t > 0 && b == 0 ? X(b, t) + Y(0, t - 1) : X(b, t)", ["i0", "i1"]),
    "warping": ("Y(b, t) = b == 0 || t == 0 ? X(b, t) : X(b, t) + fmin(Y(b - 1, t), Y(b, t - 1))", ["i0", "i1"]),
    "interchanged": (
        "Y(b, t) = t == 0 || b == 0 || b == B - 1 ? X(b, t) : Y(b - 1, t - 1) - Y(b + 1, t - 1)",
        ["i1", "i0"],
    ),
    "never_read": ("Y(b, t) = X(b, t) + (b + 40 < B && t > 0 ? Y(b + 40, t - 1) : 0)", ["i0", "i1"]),
    "chasing": ("Y(b, t) = t == 0 ? I(b, t) : I(b, Y(b, t - 1))", ["i1"]),
    "fused": ("S(b, t) = t == 0 ? X(b, t) : X(b, t) + S(b, t - 1); Y(b) max=! S(b, t)", ["i1"]),
}


def program_of(body, rows=19, length=21):
    return sized(f"def f(float(B, T) X, int(B, T) I) -> (Y) {{ {body} }}", B=rows, T=length)


@pytest.mark.parametrize("name", BODIES)
def test_order(name):
    body, sequential = BODIES[name]
    assert [axis.name for axis in prepare(program_of(body), DEVICE).stages[0].axes if axis.is_sequential] == sequential


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("seed", [None, 1, pytest.param(2, marks=pytest.mark.slow)])
def test_on_the_cpu(name, seed):
    program = program_of(BODIES[name][0])
    harness.verify(program, {} if seed is None else Space(program, DEVICE).sample(seed))


@pytest.mark.parametrize(
    "name", [name if name == "ema" else pytest.param(name, marks=pytest.mark.slow) for name in BODIES]
)
def test_on_the_simulator(name):
    program = program_of(BODIES[name][0])
    gpu_harness.verify(program, {} if name == "ema" else Space(program, GPU).sample(1))


def test_the_rows_go_to_vectors_and_threads():
    program = program_of(BODIES["ema"][0], rows=256, length=4096)
    (plan,) = plans_of(program, {})
    assert plan.nests[0].registers.vector_axis == "i0" and plan.threading != "serial"
    (kernel,), _ = kernels_of(program, {"s0.scan": 1, "s0.warp_scan": False})
    spreads = kernel.plan.mappings[0].spreads
    assert spreads["i0"].threads > 1 and spreads["i1"].threads == 1


def test_a_consumer_shares_the_rows():
    assert outline(program_of(BODIES["fused"][0]), {"s1.fuse": True}) == "s0 s1"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("X(b, t) + Y(b, t / 2)", r"Y\(0, 0\) needs Y\(0, 0\) before"),
        ("t == 0 || t == T - 1 ? X(b, t) : Y(b, t - 1) + Y(b, t + 1)", r"Y\(0, 1\) needs Y\(0, 2\) before"),
        ("X(b, t) + Y(b, T - 1 - t)", "before that is made"),
    ],
)
def test_one_with_no_order_is_refused(value, message):
    with pytest.raises(ProgramError, match=message):
        prove_bounds(program_of(f"Y(b, t) = {value}"))
