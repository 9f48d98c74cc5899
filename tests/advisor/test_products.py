import pytest

from tests.advisor.advising import assert_same_values, found, program, report, rewritten

SQUARES = "({0}(N, N) A, {0}(N, N) B, {0}(N, N) C, {0}(N) X, {0} s) -> (Y)"
FLOATS = SQUARES.format("float")


def test_the_cheapest_order_follows_the_sizes():
    source = program("(float(I, J) A, float(J, K) B, float(K, L) C) -> (Y)", "Y(i, l) +=! A(i, j) * B(j, k) * C(k, l)")
    (tall,) = found("product-order", source, I=1000, J=100, K=100, L=10)
    assert (tall.severity, tall.line, tall.value) == ("warning", 2, "300,000,000 operations")
    assert tall.rewrite == "YPart(l, j) +=! B(j, k) * C(k, l)\nY(i, l) +=! A(i, j) * YPart(l, j)"
    assert "2,200,000" in tall.message
    (wide,) = found("product-order", source, I=10, J=100, K=100, L=1000)
    assert wide.rewrite == "YPart(i, k) +=! A(i, j) * B(j, k)\nY(i, l) +=! YPart(i, k) * C(k, l)"


@pytest.mark.parametrize(
    ("signature", "statements"),
    [
        (FLOATS, ["Y(i) +=! A(i, j) * B(j, k) * X(k)"]),
        (FLOATS, ["Y(i, m) +=! A(i, j) * B(j, k) * C(k, l) * A(l, m)"]),
        (FLOATS, ["Y +=! A(i, j) * B(j, k) * C(k, l) * A(l, i)"]),
        (FLOATS, ["Y +=! X(i) * X(j)"]),
        (FLOATS, ["Y(i) +=! -2 * A(i, j) * s * (B(j, k) + 1) * X(k) / N"]),
        (FLOATS, ["Y(i) +=! -(A(i, j) * B(j, k) * X(k))"]),
        (FLOATS, ["Y(i) +=! A(i, j) * B(j, k) * X(k) / (X(i) + 1)"]),
        (FLOATS, ["Y(i, l) +=! A(i, j) * B(j, k) * X(k) / (C(i, l) + 1)"]),
        (FLOATS, ["Y(i) +=! A(i, j) * t * t * X(k) where t = B(j, k) - C(k, j)"]),
        (FLOATS, ["YPart(i) = X(i)", "Y(i) = YPart(i)", "Y(i) += A(i, j) * B(j, k) * X(k)"]),
        (FLOATS, ["Y(i, e) +=! A(i, d) * B(t, d) * C(t, e) where t in 0:i + 1"]),
        (FLOATS, ["Y(i) +=! A(i, j) * B(j, k) * X(k + 2) where k in 1:N - 2"]),
        (FLOATS, ["Y(i) +=! A(i, j + 1) * B(j, k) * X(k) where j in 0:N - 1"]),
        (FLOATS, ["Y(i) +=! A(i, j) * (j >= 1 ? B(j - 1, k) : 0) * X(k)"]),
        (FLOATS, ["Y(i) +=! A(i, j) * B(int(X(j)), k) * X(k)"]),
        (FLOATS.replace("(Y)", "(float(3) Y)"), ["Y(int(X(i))) +=! A(i, j) * B(j, k) * X(k)"]),
        (SQUARES.format("half"), ["Y(i) +=! A(i, j) * B(j, k) * X(k)"]),
        (SQUARES.format("half").replace("(Y)", "(float(N) Y)"), ["Y(i) +=! A(i, j) * B(j, k) * X(k)"]),
        (FLOATS.replace("(Y)", "(double(N) Y)"), ["Y(i) +=! A(i, j) * B(j, k) * X(k)"]),
        (SQUARES.format("int8"), ["Y(i) +=! 50 * A(i, j) * B(j, k) * X(k)"]),
        (SQUARES.format("int8"), ["Y(i) +=! A(i, j) * B(j, k) * X(k)"]),
    ],
)
def test_the_rewrite_gives_the_same_values_and_needs_no_other(signature, statements):
    source = program(signature, *statements)
    (finding,) = found("product-order", source, N=9)
    assert all(f"\n    {statement}" in finding.advice for statement in finding.rewrite.splitlines())
    better = rewritten(source, finding)
    assert_same_values(source, better, N=9)
    assert not found("product-order", better, N=9)
    assert report(better, N=9).operations < report(source, N=9).operations


@pytest.mark.parametrize(
    ("signature", "statement"),
    [
        (FLOATS, "Y(i, k) +=! A(i, j) * B(j, k) * X(j)"),
        (FLOATS, "Y(i, k) +=! s * X(i) * A(i, j) * B(j, k)"),
        (FLOATS, "Y(i) +=! A(i, j) * B(i, j) * C(i, j)"),
        (FLOATS, "Y(i) +=! X(j) * A(j, k) * B(i, j) * C(i, k) * exp(A(i, j) - B(j, k))"),
        (FLOATS, "Y +=! A(i, j) * B(j, k) * C(k, i)"),
        (FLOATS, "Y(i) +=! A(i, j) * B(j, k) * X(k) / C(i, k)"),
        (FLOATS, "Y(i) max=! A(i, j) * B(j, k) * X(k)"),
        (FLOATS, "Y(i) +=! A(i, j) * B(j, k) * X(k) + 1"),
        (SQUARES.format("int").replace("(Y)", "(int64(N) Y)"), "Y(i) +=! A(i, j) * B(j, k) * X(k)"),  # terms wrap
    ],
)
def test_no_order_is_cheaper(signature, statement):
    assert not found("product-order", program(signature, statement))
