"""Scans, states and wavefronts compute what the recurrence as written does."""

import pytest

from polyevo.dsl.reference.run import evaluate
from polyevo.polyhedral.ir.nodes import TRUE
from polyevo.polyhedral.pipeline import generate, prepare
from tests.dsl.sizing import sized
from tests.language.recurrences import SELECTIVE_SCAN, WARPING
from tests.polyhedral import gpu_harness, harness, test_open_sizes
from tests.polyhedral.harness import DEVICE, stages_of


def rows(body, dtype="float"):
    return f"def f({dtype}(B, T) X, {dtype}(B, T) A) -> (Y) {{ {body} }}"


def table(body, outputs="Y", dtype="float"):
    return f"def f({dtype}(B, T) X, {dtype}(T) A) -> ({outputs}) {{ {body} }}"


LINEAR = rows("Y(b, t) = X(b, t) + (t > 0 ? A(b, t) * Y(b, t - 1) : 0)")
SCANS = {
    "linear": LINEAR,
    "sum": rows("Y(b, t) = t == 0 ? X(b, t) : Y(b, t - 1) + X(b, t)"),
    "integers": rows("Y(b, t) = X(b, t) - (t > 0 ? A(b, t) * Y(b, t - 1) : 1)", "int"),
    "product": rows("Y(b, t) = t == 0 ? 1 : Y(b, t - 1) * (1 + X(b, t) / 9)", "double"),
    "greatest_after": rows("Y(b, t) = t == T - 1 ? X(b, t) : max(X(b, t) - t, Y(b, t + 1))"),
    "segments": rows("Y(b, t) = t == 0 || A(b, t) > 0.9 ? X(b, t) : fmin(X(b, t), Y(b, t - 1))"),
    "advantages": rows("Y(b, t) = X(b, t) - A(b, t) + (t < T - 1 ? 0.9 * A(b, t + 1) + 0.8 * Y(b, t + 1) : 0)"),
    "from_one": table(
        "Y(b, t) = fma(Y(b, t - 1), 0.5, t < T - 2 ? A(t + 2) : 0) where b in 0:B, t in 1:T", "float(B, T) Y"
    ),
    "mean": rows("Y(b, t) = t == 0 ? X(b, t) : Y(b, t - 1) * t / (t + 1) + X(b, t) / (t + 1)"),
    "resonator": rows("Y(b, t) = t < 2 ? X(b, t) : X(b, t) + 1.9 * Y(b, t - 1) - 0.95 * Y(b, t - 2)"),
    "third_order": rows(
        "Y(b, t) = X(b, t) + (t < T - 1 ? A(b, t) * Y(b, t + 1) : 1) - (t < T - 3 ? Y(b, t + 3) : 0)", "int"
    ),
}
DECAY = "H(b, t) = X(b, t) + (t > 0 ? 0.5 * H(b, t - 1) : 0);"
BACKWARDS = "H(b, t) = X(b, t) + (t < T - 1 ? A(t) * H(b, t + 1) : 0);"
# Each with whether the history is stored.
STATES = {
    "selective": (
        SELECTIVE_SCAN.replace(" B,", " V,")
        .replace("* B(", "* V(")
        .replace("N", "5")
        .replace("D)", "B)")
        .replace("(D,", "(B,"),
        False,
    ),
    "gate": (table(f"{DECAY} Y(b, t) = H(b, t) * sigmoid(A(t))"), False),
    "last": (table(f"{DECAY} Y(b) = H(b, T - 1)"), False),
    "sum_and_last": (table(f"{BACKWARDS} Z(t) +=! H(b, t); Y(t) = tanh(Z(t)); L(b) = H(b, 0)", "Y, L"), False),
    "step_before": (table(f"{DECAY} Y(t) +=! X(b, t) * (t > 0 ? H(b, t - 1) : 1); M(t) max=! H(b, t)", "Y, M"), False),
    "from_one": (table("H(b, t) = X(b, t) - H(b, t - 1) / 2 where t in 1:T", "float(B, T) H"), True),
    "halves": (table("H(b, t) = t > 0 ? max(H(b, t - 1), X(b, t)) : 0; Y(b, t) = H(b, t) + 1", dtype="half"), False),
    "first": (table(f"{DECAY} Y(b) = H(b, 0) + H(b, T - 1)"), True),
    "over_time": (table(f"{DECAY} Y(b) max=! H(b, t)"), True),
}
SUMS = "Y(t) +=! G(b, t) * H(b, t); Z(b) +=! t > 0 ? G(b, t) * H(b, t - 1) : 1 where t in 0:T"
REVERSED = BACKWARDS.replace("H", "G")
# Each with the histories that remain.
CHUNKS = {
    "two_ways": (table(f"{DECAY} {REVERSED} {SUMS}", "Y, Z"), 0),
    "one_reads_the_other": (table(f"{DECAY} {REVERSED.replace('X', 'H')} {SUMS}", "Y, Z"), 0),
    "reads_ahead": (table(f"{DECAY} {REVERSED} Y(t) +=! t < T - 1 ? G(b, t) * H(b, t + 1) : 0 where t in 0:T"), 1),
    "over_time": (table(f"{DECAY} M(b) max=! H(b, t); Y(b) = 2 * M(b)"), 0),
    "between": (table(f"{DECAY} M(b) max=! H(b, t); Y(t) +=! H(b, t) - M(b)"), 1),
}
PATHS = "b == 0 || t == 0 ? X(b, t) : X(b, t) + fmin(H(b - 1, t), H(b, t - 1))"
SEAMS = "X(b, t) + (b == 0 ? 0 : min(H(b - 1, t), min(t > 0 ? H(b - 1, t - 1) : 9, t < T - 1 ? H(b - 1, t + 1) : 9)))"
ALIGNED = "max(H(b - 1, t - 1) + X(b, t) - A(t), max(H(b - 1, t), H(b, t - 1)) - 1)"
FRONTS = {
    "warping": (WARPING.replace("N", "B").replace("M", "T"), False),
    "whole": (table(f"H(b, t) = {PATHS}", "H"), True),
    "last_row": (table(f"H(b, t) = {PATHS}; Y(t) = H(B - 1, t)"), False),
    "middle_row": (table(f"H(b, t) = {PATHS}; Y(t) = H(B / 2, t)"), True),
    "best": (table(f"H(b, t) = b == 0 || t == 0 ? 0 : {ALIGNED}; Y max=! H(b, t)", dtype="int"), False),
    "last_column": (table(f"H(b, t) = {PATHS}; Y(b) = H(b, T - 1)"), False),
    "from_one": (table(f"H(b, t) = {ALIGNED} where b in 1:B, t in 1:T", "int(B, T) H", "int"), True),
    "seams": (table(f"H(b, t) = {SEAMS}; Y min=! H(B - 1, t)"), False),
    "all_seams": (table(f"H(b, t) = {SEAMS}", "H"), True),
    "steeper": (
        table("H(b, t) = X(b, t) + (b > 0 && t > 0 && t < T - 1 ? max(H(b - 1, t + 1), H(b, t - 1)) : 0)", "H", "int"),
        True,
    ),
    "backwards": (
        table("H(b, t) = A(t) + (b < B - 1 && t > 1 ? max(H(b + 1, t), H(b, t - 2)) : X(b, 0)); Y = H(0, T - 1)"),
        False,
    ),
    "batch": (
        """def f(int(3, B) X, int(3, T) A) -> (Y) {
            H(n, b, t) = b == 0 || t == 0 ? b + t : min(H(n, b - 1, t - 1) + (X(n, b) != A(n, t)),
                min(H(n, b - 1, t), H(n, b, t - 1)) + 1)
            Y(n) = H(n, B - 1, T - 1) }""",
        False,
    ),
}


def program_of(source, rows, length):
    return sized(source, B=rows, T=length)


def quick(names, *chosen):
    return [name if name in chosen else pytest.param(name, marks=pytest.mark.slow) for name in names]


def stores_history(program, genes):
    recurrence = next(stage for stage in prepare(program, DEVICE).stages if stage.is_recurrence)
    names = {buffer.name for stage in stages_of(program, genes) for buffer in stage.writes}
    return recurrence.targets[0].buffer.name in names


@pytest.mark.parametrize("name", quick(SCANS, "linear", "segments", "resonator"))
def test_a_scan(name):
    program = program_of(SCANS[name], 2, 203)
    assert any("block" in stage.extents for stage in stages_of(program, {"s0.scan": 16}))
    harness.verify(program, {"s0.scan": 16})


@pytest.mark.parametrize("name", quick(STATES, "selective", "sum_and_last"))
def test_a_state(name):
    source, has_history = STATES[name]
    program = program_of(source, 19, 70)
    assert stores_history(program, {}) == has_history
    harness.verify(program, {"s0.state": True})


@pytest.mark.parametrize("name", quick(CHUNKS, "two_ways"))
def test_chunks(name):
    length = 32 if name == "one_reads_the_other" else 37
    source, histories = CHUNKS[name]
    program = program_of(source, 11, length)
    genes = harness.forced(program, chunk=8, state=False)
    written = {buffer for stage in stages_of(program, genes) for buffer in stage.writes}
    assert sum(buffer.sizes == (11, length) for buffer in written) == histories
    harness.verify(program, genes)


@pytest.mark.parametrize("form", ["lanes", "steps"])
@pytest.mark.parametrize("name", quick(FRONTS, "warping"))
def test_a_wavefront(name, form):
    source, has_history = FRONTS[name]
    program = program_of(source, 37, 45)
    genes = {"s0.wavefront": form} | harness.forced(program, strip=16)
    assert stores_history(program, genes) == (has_history or (name, form) == ("best", "steps"))
    harness.verify(program, genes)


ALL = {
    **{f"scan {name}": (source, {"s0.scan": 16}) for name, source in SCANS.items()},
    **{f"state {name}": (source, {"s0.state": True}) for name, (source, _) in STATES.items()},
    **{f"chunks {name}": (source, {"s0.chunk": 8, "s1.chunk": 8}) for name, (source, _) in CHUNKS.items()},
    **{f"fronts {name}": (source, {"s0.wavefront": "steps"}) for name, (source, _) in FRONTS.items()},
}
SOME = ["scan advantages", "scan third_order", "state sum_and_last", "chunks two_ways", "fronts backwards"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SOME)
def test_on_the_simulator(name):
    source, genes = ALL[name]
    gpu_harness.verify(program_of(source, 5, 53), genes)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOME)
def test_at_open_sizes(name):
    source, genes = ALL[name]
    sizes = ({"B": rows, "T": length} for rows, length in [(2, 2), (3, 17), (21, 32), (37, 5), (19, 83)])
    test_open_sizes.verify(source, {"B": (2, 300), "T": (2, 9000)}, DEVICE, {**genes, "s0.strip": 8}, *sizes)


def test_a_scan_of_a_narrow_filter_is_as_accurate_as_its_steps():
    source = "def f(float(T) X) -> (Y) { Y(t) = t < 2 ? X(t) : X(t) + 1.9989 * Y(t - 1) - 0.999 * Y(t - 2) }"
    program = sized(source, T=5000)
    arrays = harness.arrays_for(program)
    (exact,) = evaluate(program, [arrays["X"]])
    found = (harness.run(program, generate(program, DEVICE, {"s0.scan": each}), arrays)[1][0] for each in (1, 48))
    in_order, in_blocks = (abs(each - exact).max() for each in found)
    assert in_blocks < 3 * in_order


@pytest.mark.parametrize("value", ["A(b, t) * Y(b, t - 1)", "A(b, t) * Y(b, t - 1) + X(b, t)"])
def test_a_gain_may_underflow_where_the_values_do_not(value):
    program = program_of(rows(f"Y(b, t) = t == 0 ? X(b, t) : {value}"), 1, 99)
    first, gains = [1e30] + [0] * 98, [1] * 40 + [1e-25, 1e-25] + [1] * 57
    harness.verify(program, {"s0.scan": 16}, X=[first], A=[gains])


def test_a_sum_that_joins_a_wavefront_is_not_split_along_time():
    harness.verify(program_of(table(f"H(b, t) = {SEAMS}; Y +=! H(b, t)", dtype="int"), 200, 1000), {})


def test_a_read_of_a_chunk_keeps_the_guard_of_another_dimension():
    program = program_of(
        table(f"{DECAY} Y(t) +=! b >= 9 ? H(b - 9, t) : 1 where b in 0:B; Z(b) +=! H(b, t)", "Y, Z"), 11, 37
    )
    genes = harness.forced(program, chunk=8, state=False)
    (reader,) = (stage for stage in stages_of(program, genes) if stage.name == "s1")
    assert [(read.buffer.sizes, read.guard is TRUE) for read in reader.loads] == [((11, 10), False)]
    harness.verify(program, genes)


@pytest.mark.parametrize("value", ["Y(b, t - 1) * Y(b, t - 2)", "Y(b, t - 1) + fmax(Y(b, t - 2), 0)"])
def test_steps_that_are_not_linear_have_no_scan(value):
    program = program_of(rows(f"Y(b, t) = t < 2 ? X(b, t) : {value}"), 1, 5000)
    assert "s0.scan" not in prepare(program, DEVICE).genes
