"""The advisor on recurrences, blocks, ragged ranges, places, bits and calls."""

import numpy as np
import pytest

import polyevo
from tests.advisor.advising import assert_same_values, found, program, quoted, report, rewritten
from tests.gradient.twins import TWINS

CSR = "(int(R) Start, int(Z) Column, float(Z) Value, float(N) X) -> (Y)"


@pytest.mark.parametrize("name", list(TWINS)[::3])
def test_programs_and_their_gradients_get_no_false_warning(name):
    twin = TWINS[name]
    kernel = polyevo.define(twin.source).f
    assert not kernel.analyze(*twin.arguments).warnings
    sizes = dict.fromkeys(kernel._program.size_names, 40)
    constants = {each.name: 3 for each in kernel._program.parameters if each.is_constant}
    codes = {
        each.code for each in kernel.gradient().analyze(sizes=sizes, constants=constants, target="cuda:sm_90").warnings
    }
    assert codes <= {"tensor-core-type", "no-contiguous-axis"}  # of doubles, and of columns


@pytest.mark.parametrize(
    ("body", "operations"),
    [
        ("Y(i) = X(i) + (i > 0 ? Y(i - 1) : 0)", 100),
        ("Y(i) +=! X(j) where i in 0:N, j in max(0, i - 3):i + 1", 4 * 100 - 6),
        ("Y(i) +=! X(k) * X(j) where i in 0:N, j in 0:i, k in 0:j", 2 * 100 * 99 * 98 // 6),
        ("Y(i) = X(i)  for t in 0:7 { Y(i) = Y(i) * Y(i) + 1 }", 7 * 200),
        ("Y(i) = X(i)  for t in 7:0 { Y(i) = Y(i) * Y(i) + 1 }", 0),
        ("Y(i) = X(i)  for s in 0:10 { for t in 0:s { Y(i) += X(t) where i in t:N } }", 45 * 100 - 120),
        ("Y argmax=! X(i) * 2", 200),
        ("Y(i) = int(X(i)) >> 2 & 7", 200),
    ],
)
def test_operations_are_counted_exactly(body, operations):
    assert report(program("(float(N) X) -> (Y)", body), N=100).operations == operations


def test_many_steps_are_counted_closely():
    source = program("(float(N) X) -> (Y)", "Y = 0.0  for s in 0:N { for t in 0:s { Y += X(i) where i in 0:t } }")
    assert report(source, N=10**5).operations == pytest.approx(10**15 / 6, rel=1e-3)


def test_ragged_rows_share_their_entries():
    source = program(CSR, "Y(r) +=! Value(j) * X(Column(j)) where j in Start(r):Start(r + 1)")
    result = report(source, R=1001, Z=5000, N=100)
    assert (result.operations, result.bytes) == (2 * 5000, 4 * (1001 + 2 * 5000 + 100 + 1000))
    assert found("work", source)[0].message.startswith("about ")
    padded = program("(float(B, T) X, int(B) Length) -> (Y)", "Y(b) +=! X(b, t) where t in 0:Length(b)")
    assert report(padded, B=10, T=50).operations == 500


def test_a_block_reads_the_rows_of_its_steps():
    source = program("(float(T, D) X, float(T, D) W) -> (float(D) Y)", "for t in 0:5 { Y(d) += X(t, d) * W(0, d) }")
    result = report(source, T=20, D=10)
    assert result.bytes == 4 * (50 + 10 + 10) and not result.warnings


@pytest.mark.parametrize(
    "statement",
    [
        "Y(b, t) +=! X(b, u) where t in 0:T, u in 0:t + 1",
        "Y(b, t) +=! u <= t ? X(b, u) * X(b, u) : 0 where t in 0:T",
        "Y(b, t) max=! X(b, u) + u % 5 where t in 0:T, u in t:T",
        "Y(b, t) +=! pow(a, t - u) * X(b, u) where t in 0:T, u in 0:t + 1",
        "Y(b, t) +=! X(b, u) * pow(a, u - t) * a where t in 0:T, u in t:T",
        "Y(b, t) +=! X(b, u) > a - 1 where t in 0:T, u in 0:t + 1",
    ],
)
def test_a_growing_range_becomes_a_recurrence(statement):
    source = program("(double(B, T) X, double a) -> (Y)", statement)
    (finding,) = found("growing-range", source, B=2, T=40)
    assert_same_values(source, rewritten(source, finding), B=2, T=40)
    assert not found("growing-range", rewritten(source, finding), B=2, T=40)


@pytest.mark.parametrize(
    "statements",
    [
        ["Y(t) +=! X(u) * X(t) where u in 0:t + 1"],
        ["Y(t) +=! X(u) * pow(X(u), t - u) where t in 0:T, u in 0:t + 1"],
        ["Y(t) +=! X(u) where t in 0:T, u in max(t - 3, 0):t + 1"],
        ["Y(t) +=! X(u) where t in 0:T - 2, u in t:T"],
        ["Y(t) +=! half(X(u)) where t in 0:T, u in 0:t + 1"],
        ["Y(t) argmax=! X(u) where t in 0:T, u in 0:t + 1"],
        ["Y(t) = X(t)", "Y(t) += X(u) where u in 0:t + 1"],
    ],
)
def test_other_triangles_are_left_alone(statements):
    assert not found("growing-range", program("(float(T) X) -> (Y)", *statements), T=40)


def test_a_guard_from_data_becomes_a_ragged_range():
    source = program(CSR, "Y(r) +=! Start(r) <= j && j < Start(r + 1) && Value(j) > 0 ? Value(j) * X(Column(j)) : 0")
    (finding,) = found("guarded-range", source, Z=50)
    arguments = (
        np.int32([-4, 3, 3, 2, 60]),
        np.arange(50, dtype=np.int32) % 7,
        np.arange(-5, 45, dtype="f"),
        np.arange(7, dtype="f"),
    )
    results = [polyevo.define(text).f.reference(*arguments) for text in (source, rewritten(source, finding))]
    np.testing.assert_array_equal(*results)
    assert not report(rewritten(source, finding), Z=50).warnings
    assert not found("guarded-range", program(CSR, "Y(r) +=! j < Start(r) ? Value(j) : 0"), Z=50)


def test_a_place_by_comparison():
    lines = "Top(b) max=! X(b, v)", "At(b) min=! X(b, v) == Top(b) ? v : V"
    (finding,) = found("place-by-comparison", program("(float(B, V) X) -> (At)", *lines))
    assert quoted(finding.advice) == ["argmax=! X(b, v)"]
    assert not found("place-by-comparison", program("(float(B, V) X, float(B) Top) -> (At)", lines[1]))


@pytest.mark.parametrize(
    "body",
    [
        "M(t) = t > 0 ? max(M(t - 1), X(t)) : X(t)  Y +=! exp(X(t) - M(T - 1))",
        "At argmax=! X(t)  Y +=! exp(X(t) - X(At))",
        "M = X(0)  for s in 0:T { M = max(M, X(s)) }  Y +=! exp(X(t) - M)",
        "Old = X(0)  Y = 0.0  for s in 0:T { Y += Old  Old = X(s) }",
        "Y = 0.0  Y += 1  for s in 0:T { Y += s }",
    ],
)
def test_what_only_looks_like_a_slip(body):
    assert not report(program("(float(T) X) -> (Y)", body)).warnings


def test_advice_in_a_block_names_its_step_and_fits_into_it():
    lines = "for t in 0:T {", "Y(t, i) += A(i, j) * A(j, k) * X(t, k)", "Y(t, 0) += exp(X(t, k))", "}"
    source = program("(float(N, N) A, float(T, N) X) -> (float(T, N) Y)", *lines)
    order, overflow = report(source, T=3).warnings
    assert order.value == f"{3 * 3 * 32**3:,} operations" and overflow.value == "exp(X(t, k))"
    assert_same_values(source, rewritten(source, order), T=3)


def test_a_block_of_single_elements_could_be_a_recurrence():
    source = program("(float(T) X) -> (float(T) Y)", "for t in 1:T { Y(t) = Y(t - 1) + X(t) }")
    (finding,) = found("low-parallelism", source, T=10**7)
    assert finding.severity == "info" and "recurrence" in finding.advice


def test_findings_in_a_called_def():
    source = """def parts(float(N, N) A, float(N) X) -> (Y, Total) {
        Y(i) +=! A(i, j) * A(j, k) * X(k)
        Total +=! Y(i) }
    def f(float(M, M) B, float(M) V) -> (Z) {
        Z, Spare = parts(B, V)
        Idle, Too = parts(B, Z) }"""
    warnings = polyevo.define(source).f.analyze(sizes={"M": 100}).warnings
    (order,) = (each for each in warnings if each.code == "product-order")
    assert (order.line, order.rewrite) == (2, None) and order.message.endswith("(in the call on line 5)")
    assert {each.value for each in warnings if each is not order} == {"Idle", "Too"}


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_ranges_are_judged_at_their_greatest(target):
    kernel = polyevo.define(TWINS["heat"].source).f
    ranged = kernel.analyze(sizes={"N": (3, 500)}, constants={"steps": (0, 20)}, target=target)
    assert ranged == kernel.analyze(sizes={"N": 500}, constants={"steps": 20}, target=target)
