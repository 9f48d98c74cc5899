"""Recurrences whose steps a warp shares by shuffles."""

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import program, sized
from tests.polyhedral.gpu_harness import GPU, simulated, verify_generated

slow = pytest.mark.slow
RUNNING = "def f(float(B, T) X) -> (Y) { Y(b, t) +=! X(b, u) where t in 0:T, u in 0:t + 1 }"
LINEAR = "def f(float(B, T) A, float(B, T) X) -> (Y) { Y(b, t) = X(b, t) + (t > 0 ? A(b, t) * Y(b, t - 1) : 0) }"
CASES = {
    "linear": (LINEAR, {"B": 3, "T": 301}),
    "running_sum": (RUNNING, {"B": 2, "T": 300}),
    "backwards_with_readers": (
        """def f(float(B, T) X) -> (Y, Last) {
            H(b, t) = X(b, t) + (t < T - 1 ? H(b, t + 1) / 2 : 3)  Y(b, t) = tanh(H(b, t))  Last(b) = H(b, 0) }""",
        {"B": 2, "T": 260},
    ),
    "segmented_maximum": (
        "def f(float(T) X) -> (Y) { Y(t) = t > 0 && X(t) > -1.9 ? fmax(Y(t - 1), X(t)) : X(t) }",
        {"T": 400},
    ),
    "integers_across_memory": (
        "def f(int(T, B) X) -> (Y) { Y(t, b) = X(t, b) - (t > 0 ? Y(t - 1, b) : 7) }",
        {"T": 200, "B": 3},
    ),
    "then_a_reduction": (
        """def f(float(B, T) X) -> (Y) {
            H(b, t) = fabs(X(b, t)) + (t > 0 ? H(b, t - 1) : 0)  S(b) +=! H(b, t)  Y(b, t) = H(b, t) / S(b) }""",
        {"B": 5, "T": 130},
    ),
    "in_blocks": (LINEAR, {"B": 1, "T": 20_000}),
}


@pytest.mark.parametrize("name", [name if name == "linear" else pytest.param(name, marks=slow) for name in CASES])
def test_values(name):
    source, sizes = CASES[name]
    fixed, genes = sized(source, **sizes), {"variant": "scans"} if source is RUNNING else {}
    assert "__shfl_sync" in verify_generated(fixed, generate(fixed, GPU, genes)).source


@slow
@pytest.mark.parametrize("name", ["linear", "backwards_with_readers", "then_a_reduction"])
@pytest.mark.parametrize("seed", [1, 2])
def test_any_other_genes(name, seed):
    fixed = sized(CASES[name][0], **CASES[name][1])
    genes = Space(fixed, GPU).sample(seed, {"s0.warp_scan": True, "s0.state": True})
    verify_generated(fixed, generate(fixed, GPU, genes))


@slow
def test_open_sizes():
    generated = generate(
        specialize_open(program(LINEAR), {"B": (1, 9000), "T": (1, 90_000)}), GPU, {"s0.warp_scan": True}
    )
    assert "__shfl_sync" in generated.source
    for sizes in {"B": 2, "T": 1}, {"B": 5, "T": 272}, {"B": 3, "T": 259}:
        verify_generated(sized(LINEAR, **sizes), generated.at(list(sizes.values())))


def test_the_new_order_neither_overflows_nor_underflows():
    """Each row's gains are powers of two, whose products leave float32 while the values do not."""
    gains, terms = np.ones((3, 301), np.float32), np.zeros((3, 301), np.float32)
    gains[0, 100:110], terms[0, 0] = 2.0**20, 2.0**-120
    gains[1, 100:110], terms[1, 0] = 2.0**-20, 2.0**120
    terms[2, [3, 4, 5, 200]] = -(2.0**127), 2.0**127, 2.0**127, np.inf
    wanted = terms.copy()
    for t in range(1, 301):
        wanted[:, t] += gains[:, t] * wanted[:, t - 1]
    fixed = sized(LINEAR, B=3, T=301)
    (result,) = simulated(fixed, generate(fixed, GPU, {}), [gains, terms])
    np.testing.assert_array_equal(result, wanted)


def test_rows_of_thousands_of_steps_take_one_launch_and_the_gene_turns_it_off():
    fixed = sized(LINEAR, B=64, T=4096)
    generated = generate(fixed, GPU, {})
    assert len(generated.launches) == 1 and "= pv_vector<8>(t1[" in generated.source
    assert "__shfl_sync" not in generate(fixed, GPU, {"s0.warp_scan": False}).source


@pytest.mark.parametrize(
    "step",
    ["tanh(X(b, t) + (t > 0 ? Y(b, t - 1) : 0))", "X(b, t) + (t > 1 ? Y(b, t - 2) : 0)"],
    ids=["not_linear", "second_order"],
)
def test_other_steps_stay_in_one_thread(step):
    fixed = sized(f"def f(float(B, T) X) -> (Y) {{ Y(b, t) = {step} }}", B=4, T=512)
    assert "__shfl_sync" not in generate(fixed, GPU, {}).source
