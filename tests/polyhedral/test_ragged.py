"""Ranges that are read from tensors, sliding windows, and the places of extremes."""

import numpy as np
import pytest

from polyevo.dsl.expr import walk
from polyevo.polyhedral.ir.nodes import Checked
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral import gpu_harness
from tests.polyhedral.harness import DEVICE, arrays_for, forced, plans_of, run, stages_of, verify

SPARSE = """def f(int(R) Start, int(Z) Column, float(Z) Value, float(N) X) -> (Y) {
    Y(r) +=! Value(j) * X(Column(j)) where j in Start(r):Start(r + 1) }"""
STARTS = [0, 0, 3, 2, 150, 151, 300]  # with an empty row, and one that runs backwards


def summing(term, bounds="Start(r):Start(r + 1)"):
    return f"def f(int64(R) Start, float(Z) X) -> (Y) {{ Y(r) +=! {term} where j in {bounds} }}"


@pytest.mark.parametrize("genes", [{}, {"s0.vector": "none"}, {"s0.vector": "i1", "s0.vectors": 2}, {"s0.split": 4}])
def test_a_sparse_product(genes):
    verify(sized(SPARSE, R=len(STARTS), Z=300, N=3), genes, Start=STARTS)


@pytest.mark.parametrize(
    "source",
    [
        summing("X(j / 2) * j"),
        summing("j > 0 ? X(j - 1) : 0"),
        summing("X(Start(r) + j)", "0:Start(r + 1) - Start(r)"),
        summing("X(j)", "max(Start(r) - 9, 0):min(Start(r + 1), 200)"),
        summing("X(j)", "Start(r) / 2:Start(r) / 2 + 4"),
        summing("X(j) * X(k)", "Start(r):Start(r + 1), k in Start(r):j"),
        summing("Start(k - j) * X(k)", "Start(r):Start(r + 1), k in j:min(j + 3, Start(r + 1))"),
        summing("X(j) * X(k)", "Start(r) - 400:Start(r), k in 0:j"),
        "def f(int(R) Start, float(Z) X) -> (float(Z) Y) { Y(j) +=! X(j) * r where j in Start(r):Start(r + 1) }",
        "def f(int(R) Start, float(Z) X) -> (I) { I(r) argmin=! X(j) where j in Start(r):Start(r + 1) }",
    ],
)
def test_other_uses_of_the_index(source):
    verify(sized(source, R=len(STARTS), Z=300), {}, Start=STARTS)


SCATTERS = {
    "spread": "Y(j) +=! exp(X(j, 0) - Start(r) / 99.0)",
    "products": "Y(j) +=! X(j, d) * X(Start(r) % 9, d)",
    "greatest": "Y(j) max=! X(j, d) + X(Start(r) % 3, e)",
    "elsewhere": "Y(j * j % 7) +=! X(j, d) * r",
}


def scatter(name):
    source = (
        f"def f(int(R) Start, float(Z, D) X) -> (float(Z) Y) {{ {SCATTERS[name]} where j in Start(r):Start(r + 1) }}"
    )
    return sized(source.replace("max=!", "= X(j, 0) Y(j) max="), R=len(STARTS), Z=300, D=19)


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_runs_in_vectors_and_parts(name, parts):
    program = scatter(name)
    genes = forced(program, split=parts)
    (nest,) = (nest for plan in plans_of(program, genes) for nest in plan.nests if nest.stage.is_scatter)
    assert nest.stage.is_loop(nest.registers.vector_axis)
    verify(program, genes, Start=STARTS)


def test_a_split_scatter_on_the_simulator():
    program = scatter("products")
    gpu_harness.verify_generated(program, generate(program, gpu_harness.GPU, {"s0.split": 4}), Start=STARTS)


@pytest.mark.parametrize(("starts", "subscript"), [([0, 301], 300), ([-2, 3], -2), ([400, 402], 400)])
def test_a_split_scatter_reports_bad_bounds(starts, subscript):
    program = scatter("spread")
    arrays = arrays_for(program, Start=starts + starts[-1:] * 5)
    fault, _ = run(program, generate(program, DEVICE, {"s0.split": 4}), arrays)
    assert fault.value == subscript


def test_a_range_is_checked_at_its_ends_only():
    (stage,) = stages_of(sized(SPARSE, R=100, Z=300, N=3), {})
    assert {node.check.tensor for node in walk(stage.folds[0].term) if isinstance(node, Checked)} == {3}


@pytest.mark.parametrize(
    ("term", "starts", "subscript"),
    [
        ("X(j)", [0, 11], 10),
        ("X(j)", [-2, 3], -2),
        ("X(j)", [0, 2**62], 10),
        ("X(j)", [-(2**62), 2**62], -(2**62)),
        ("X(2 * j)", [0, 2**62], 10),
        ("X(j / 3)", [0, 2**62], 10),
    ],
)
def test_bad_bounds_are_reported_at_once(term, starts, subscript):
    program = sized(summing(term), R=2, Z=10)
    fault, _ = run(program, generate(program, DEVICE, {"s0.vector": "none"}), arrays_for(program, Start=starts))
    assert fault.value == subscript


@pytest.mark.parametrize(
    ("term", "inner", "starts"),
    [
        ("X(j) * X(k)", ", k in Start(r):j", [0, 2**62]),
        ("X(k) * j", ", k in j:min(j + 3, Start(r + 1))", [0, 2**62]),
        ("X(k) * j", ", k in Start(j):Start(j) + Start(0)", [0, 2**62]),
        ("X(j + 1)", "", [2**63 - 9, 2**63 - 4]),
    ],
)
def test_bad_bounds_around_other_ranges_or_near_the_greatest_integer(term, inner, starts):
    program = sized(summing(term, f"Start(r):Start(r + 1){inner}"), R=2, Z=10)
    fault, _ = run(program, generate(program, DEVICE, {}), arrays_for(program, Start=starts))
    assert fault is not None


def test_an_empty_range_may_lie_anywhere():
    verify(sized(summing("X(j)"), R=4, Z=10), {}, Start=[99, 99, -5, -(2**63)])


@pytest.mark.parametrize("term", ["X(0) + j % 3", "j < Z && j >= 0 ? X(j) : 1"])
def test_a_split_range_may_lie_anywhere(term):
    source = summing(term, "Start(r):End(r)")
    program = sized(source.replace("Start,", "Start, int64(R) End,"), R=4, Z=10)
    starts, ends = [-(2**63), 2**63 - 70, 2**63 - 1, 5], [-(2**63) + 50, 2**63 - 1, -(2**63), -(2**63)]
    verify(program, {"s0.split": 4}, Start=starts, End=ends)


def test_threads_take_uneven_rows_as_they_come():
    (plan,) = plans_of(sized(SPARSE, R=100_001, Z=2_000_000, N=1000), {})
    assert plan.threading == "dynamic"
    assert plan.tasks.count >= 16


@pytest.mark.parametrize("bounds", ["max(0, i - 3):i + 1", "max(i - 2, 0):min(i + 3, N)"])
@pytest.mark.parametrize("reduction", ["+", "max", "argmax"])
def test_vectors_run_across_sliding_windows(reduction, bounds):
    program = sized(f"def f(float(N) X) -> (Y) {{ Y(i) {reduction}=! X(j) where i in 0:N, j in {bounds} }}", N=300)
    assert all(stage.is_rectangular for stage in stages_of(program, {}))
    verify(program, {})


@pytest.mark.parametrize("seed", range(3))
def test_the_first_extreme_or_nan_wins(seed):
    program = sized("def f(float(B, V) X) -> (Hi, Lo) { Hi(b) argmax=! X(b, v)  Lo(b) argmin=! X(b, v) }", B=9, V=70)
    x = np.random.default_rng(seed).integers(-3, 3, (9, 70)).astype(np.float32)
    x[0], x[1], x[2, [40, 66]] = np.inf, -np.inf, np.nan
    _, (high, low) = run(program, generate(program, DEVICE, Space(program, DEVICE).sample(seed)), {"X": x})
    assert (high.tolist(), low.tolist()) == (x.argmax(1).tolist(), x.argmin(1).tolist())
