"""The rules about what a program computes."""

import numpy as np
import pytest

import polyevo
from tests.advisor.advising import assert_same_values, found, program, quoted, report, rewritten, sized_of

VECTORS = "(float(N) A, float(M) B) -> (Y)"
MATRIX = "(float(R, C) X) -> (Y)"


@pytest.mark.filterwarnings("ignore:.*missing `!`")
@pytest.mark.parametrize(
    ("statements", "symbol"),
    [
        (["Y(r) += X(r, c)"], "+="),
        (["T(r) max= t * t where t = X(r, c) + 1, c in 0:C", "Y(r) = T(r)"], "max="),
    ],
)
def test_a_missing_reset_is_added(statements, symbol):
    source = program(MATRIX, *statements)
    (finding,) = found("missing-reset", source)
    assert (finding.severity, finding.line, finding.value) == ("warning", 2, symbol)
    assert finding.rewrite == statements[0].replace(symbol, f"{symbol}!") and finding.rewrite in finding.advice
    assert_same_values(source, rewritten(source, finding))
    assert not report(rewritten(source, finding)).warnings


def test_a_reduction_into_a_defined_tensor_needs_no_reset():
    assert not report(program(MATRIX, "Y(r) = X(r, 0)", "Y(r) += X(r, c)")).warnings


@pytest.mark.parametrize(
    ("signature", "statements", "value", "read"),
    [
        (VECTORS, ["Y(i) = A(i) + B(i)"], "i in 0:8", "0:8 of the 20 elements of `B`"),
        (VECTORS, ["Y(i) = A(i) + B(M - 1 - i)"], "i in 0:8", "12:20 of the 20 elements of `B`"),
        (VECTORS, ["Y(i) = A(i) + B(2 * i)"], "i in 0:8", "0:15 of the 20 elements of `B`"),
        (VECTORS, ["Y(i) = A(i) + B(i / 2)"], "i in 0:8", "0:4 of the 20 elements of `B`"),
        (VECTORS, ["T(i) = 2 * B(i)", "Y(i) = A(i) + T(i)"], "i in 0:8", "0:8 of the 20 elements of `T`"),
        ("(float(N) A, float(M) B) -> (float(N) Y)", ["Y(i) = B(i) + A(0)"], "i in 0:8", "to fit `Y`"),
    ],
)
def test_a_narrowed_range(signature, statements, value, read):
    source = program(signature, *statements)
    (finding,) = found("narrowed-range", source, N=8, M=20)
    assert (finding.severity, finding.line, finding.value) == ("warning", len(statements) + 1, value)
    assert read in finding.message
    deliberate = program(signature, *statements[:-1], f"{statements[-1]} {quoted(finding.advice)[-1]}")
    assert not found("narrowed-range", deliberate, N=8, M=20)
    assert not sized_of(deliberate, N=8, M=20)[1].warnings


@pytest.mark.parametrize(
    "statements",
    [
        ["Y(i) = B(i + 1) - B(i)"],
        ["Y(i) = B(i + 5)"],
        ["Y(i) = B(3 * i)"],
        ["Y(i) +=! B(3 * i + k) * A(k)"],
        ["Y(i) max=! B(3 * i + k) where k in 0:3"],
        ["Y(i) = B(i) + (i >= 1 ? A(i - 1) : 0) where exists A(i)", "Y(0) += B(i)"],
        ["Y(i) = i < N ? A(i) : B(i - N)"],
        ["Y(i) = B(i) * A(i % 4)"],
        ["Y(i) = B(i)", "Y(i) += A(i) * B(i)"],
    ],
)
def test_offsets_strides_and_windows_narrow_nothing(statements):
    assert not found("narrowed-range", program(VECTORS, *statements), N=8, M=22)


def test_a_range_that_is_narrowed_to_nothing():
    (finding,) = found("narrowed-range", program(VECTORS, "Y(k) = A(k) * B(k)"), N=0, M=20)
    assert finding.value == "k in 0:0" and "0:0 of the 20 elements of `B`" in finding.message


def test_an_unused_input_and_unused_temporaries():
    source = program("(float(N) A,\nfloat(N) Spare, float rate) -> (Y)", "T(i) = A(i)", "U(i) = T(i)", "Y(i) = A(i)")
    assert [(each.code, each.line, each.value) for each in report(source).warnings] == [
        ("unused-input", 2, "Spare"),
        ("unused-input", 2, "rate"),
        ("unused-temporary", 3, "T"),
        ("unused-temporary", 4, "U"),
    ]


@pytest.mark.parametrize(
    "source",
    [
        program("(float(N) A) -> (Y)", "Y(i) = i where exists A(i)"),
        program("(float(N) A) -> (Y)", "Y(i) = i where i in 0:A.0"),
        program("(float(N) A) -> (Y)", "Y(i) = i where i in 0:N"),
        program("(float(N) A, int(B) Ids) -> (float(N) Y)", "Y(Ids(b)) +=! 1"),
        program("(float(N) A) -> (Y)", "T(i) = A(i)", "Y(i) = i where exists T(i)"),
    ],
)
def test_what_lends_its_shape_is_used(source):
    assert not report(source).warnings


def test_an_assignment_discards_a_value():
    source = program("(float(R, C) X, float(R) Bias) -> (Y)", "Y(r) = Bias(r)", "Y(r) = X(r, 0)")
    (finding,) = report(source).warnings
    assert (finding.code, finding.line, finding.value) == ("overwritten-value", 3, "=")
    assert "line 2" in finding.message
    assert not report(source.replace("= X", f"{quoted(finding.advice)[0]} X")).warnings


@pytest.mark.parametrize(
    "statements",
    [
        ["Y(r, c) = X(r, c)", "Y(r, 0) = 1"],
        ["Y(r, c) = X(r, c)", "Y(r, c) = Y(r, c) + 1"],
        ["Y(s) = 0.0 where s in 0:R + C", "Y(r + c) +=! X(r, c)"],
    ],
)
def test_a_value_that_lives_on_or_only_gives_a_shape_is_not_discarded(statements):
    assert not found("overwritten-value", program(MATRIX, *statements))


@pytest.mark.parametrize(
    "statements",
    [
        ["Y(r) +=! exp(X(r, c))"],
        ["S(r) +=! 0.5 * exp(X(r, c) / 3)", "Y(r) = log(S(r))"],
        ["E(r, c) = c <= r ? exp2(X(r, c)) : 0", "Y(r) +=! E(r, c)"],
        ["S(r) +=! exp(-X(r, c))", "Y(r, c) = X(r, c) / S(r)"],
        ["S(r) +=! exp(X(r, c) - X(r, c) * X(r, c))", "Y(r) = 1 / S(r)"],
    ],
)
def test_an_exponential_summed_as_it_is(statements):
    (finding,) = found("unshifted-exp", program(MATRIX, *statements))
    assert (finding.severity, finding.line) == ("warning", 2)
    assert quoted(finding.advice)[0].startswith("Top(r) max=! ")


def test_a_maximum_that_is_not_subtracted_protects_nothing():
    pooled = program(MATRIX, "P(r, c) max=! X(r, 2 * c + k) where k in 0:2", "Y(r) +=! exp(P(r, c) + X(0, 0))")
    assert [finding.line for finding in found("unshifted-exp", pooled)] == [3]


def test_an_exponential_summed_by_a_scatter():
    source = program("(float(N) X, int(N) Segment) -> (float(4) Y)", "Y(Segment(n)) +=! exp(X(n))")
    (finding,) = found("unshifted-exp", source)
    assert quoted(finding.advice)[0] == "Top(Segment(n)) max=! X(n)"


def test_the_advised_softmax_gives_the_same_values_and_does_not_overflow():
    statements = ["E(r, c) = exp(2 * X(r, c))", "S(c) +=! E(r, c)", "Y(r, c) = E(r, c) / S(c)"]
    naive = program(MATRIX, *statements)
    (finding,) = found("unshifted-exp", naive)
    top, shifted, *_ = quoted(finding.advice)
    advised = program(MATRIX, top, f"E(r, c) = {shifted}", *statements[1:])
    assert_same_values(naive, advised)
    assert not report(advised).warnings
    large = np.full((4, 2), 100, np.float32)
    assert np.isnan(polyevo.define(naive).f.reference(large)).all()
    assert (polyevo.define(advised).f.reference(large) == 0.25).all()


@pytest.mark.parametrize(
    "statements",
    [
        ["Top(r) max=! X(r, c)", "Z(r, c) = X(r, c) - Top(r)", "Y(r) +=! exp(Z(r, c))"],
        ["Top(r) max=! X(r, c)", "Y(r) +=! exp(2 * X(r, c) + -2 * Top(r))"],
        ["Least(r) min=! X(r, c)", "Y(r) +=! exp(Least(r) - X(r, c))"],
        ["Y(r) +=! exp(X(r, c) - Given(r))"],
        ["Y(r) +=! exp(-gamma * X(r, c) * X(r, c))"],
        ["D(r, s) +=! d * d where d = X(r, c) - X(s, c)", "Y(r) +=! exp(-D(r, s) / 2)"],
        ["Y(r) +=! exp(30 * tanh(X(r, c) / 30))"],
        ["Y(r) +=! exp(fmin(X(r, c), 20))"],
        ["Y(r) +=! log1p(exp(-fabs(X(r, c))))"],
        ["Y(r) +=! 1 / (1 + exp(-X(r, c)))"],
        ["Y(r) +=! exp(X(r, c)) - Given(r) * X(r, c)"],
        ["Y(r, c) = exp(X(r, c))"],
    ],
)
def test_exponentials_that_are_shifted_bounded_or_meant_to_grow(statements):
    assert not found("unshifted-exp", program("(float(R, C) X, float(R) Given, float gamma) -> (Y)", *statements))
