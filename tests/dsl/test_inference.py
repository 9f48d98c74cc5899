import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dsl.sizing import refusal, sized


def source(body):
    return f"def f(float(N) A, float(M) B, float(W) K) -> (O) {{ {body} }}"


EXTENTS = [
    ("O(i) = A(i) + B(i)", lambda n, m, w: min(n, m)),
    ("O(i) +=! A(3 * i + k) * K(k)", lambda n, m, w: (n - w) // 3 + 1),
    ("O(i) = A(2 * i)", lambda n, m, w: (n + 1) // 2),
    ("O(i) max=! A(2 * i + k) where k in 0:2", lambda n, m, w: n // 2),
    ("O(i) = A(i / 2)", lambda n, m, w: 2 * n),
    ("O(i) = A(i / 1000000)", lambda n, m, w: 1000000 * n),
    ("O(i) = A(i + 5)", lambda n, m, w: n - 5),
    ("O(i) = A(N - 1 - i)", lambda n, m, w: n),
    ("O(i) = A(N - 1 + i / -2)", lambda n, m, w: 2 * n - 1),
    ("O(i) = A(4 * (i / 4) + i % 4)", lambda n, m, w: n),
    ("O(i) = A(i) where i in -3:2", lambda n, m, w: 2),
    ("O(i) = A(i % 4) where exists B(i)", lambda n, m, w: m),
    ("O(i) = A(i * i) + B(i)", lambda n, m, w: m),
    ("O(i) +=! A(i + j) * k where k in 0:3, j in 0:k + 1", lambda n, m, w: n - 2),
    # Guards: a guarded subscript yields, then loses what its guard implies, and only then counts in full.
    ("O(i) = B(i) + (i < N ? A(i) : 0)", lambda n, m, w: m),
    ("O(i) = B(i) + (i < N && B(i) > 0 ? A(i) : 0)", lambda n, m, w: m),
    ("O(i) = B(i) + (i >= N || A(i) > 0)", lambda n, m, w: m),
    ("O(i) = B(i) + (B(i) > 0 ? A(i) : 0)", lambda n, m, w: min(n, m)),
    ("O(i) = i >= 2 ? A(i - 2) : 0", lambda n, m, w: n + 2),
    ("O(i) = i == 0 ? 0 : A(i - 1)", lambda n, m, w: n + 1),
    ("O(i) = i / 2 >= 1 ? A(i - 2) : 0", lambda n, m, w: n + 2),
    ("O(i) = i < N ? A(i) : B(i - N)", lambda n, m, w: n + m),
    ("O(i) = i < N ? A(i) : 0", lambda n, m, w: n),
    ("O(i) = i % 2 == 0 ? A(i / 2) : B(i / 2)", lambda n, m, w: 2 * min(n, m)),
]


@pytest.mark.parametrize(("body", "extent"), EXTENTS)
def test_extent(body, extent):
    for n, m, w in itertools.product([5, 6, 13], [4, 20], [0, 1, 3]):
        assert sized(source(body), N=n, M=m, W=w).tensors["O"].shape == (extent(n, m, w),), (n, m, w)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ("O(i) = A(i - 1)", "starts at 1"),
        ("O(i) = A(i) where i in 2:4", "starts at 2"),
        ("O(i) +=! A(i + k)", "where"),
        ("O(i) = A(i % 4)", "where"),
        ("O(i, j) = A(i)", "where j"),
        ("O(i) +=! A(j) where j in 0:i", "where i"),
        ("O(i) = A(i + 6)", "negative extent"),
    ],
)
def test_errors_of_range_wait_for_the_sizes(body, word):
    error = refusal(source(body), N=5, M=4, W=3)
    assert word in f"{error.message} {error.cure}"


def ranges(body, **sizes):
    return {r.index: (r.low.value, r.high.value) for r in sized(source(body), **sizes).statements[-1].ranges}


def test_ranges_beyond_the_shape():
    sizes = {"N": 9, "M": 4, "W": 3}
    padded = "O(i) +=! i + k >= 1 && i + k <= N ? A(i + k - 1) * K(k) : 0 where i in 0:N"
    assert ranges(padded, **sizes) == {"i": (0, 9), "k": (0, 3)}
    assert ranges("O +=! A(k + 2)", **sizes) == {"k": (-2, 7)}
    assert ranges("O +=! A(k) where k in 5:2", **sizes) == {"k": (5, 5)}
    assert ranges("O(i) = A(i)  O(i) = B(i - 2)", **sizes) == {"i": (2, 6)}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(*[st.integers(-3, 3)] * 5), st.integers(2, 5), st.integers(2, 5), st.integers(1, 30), st.integers(1, 7)
)
def test_an_inferred_range_is_the_one_that_counting_finds(factors, divisor, modulus, n, w):
    a, b, c, d, e = factors
    text = f"{a} * u + {b} * k + {c} * ((u + k) / {divisor}) + {d} * ((u - k) % {modulus}) + {e}"
    body = f"O +=! A({text}) * K(k) where k in 0:W"
    slope = a * divisor + c
    if not slope:
        return
    u, k = np.ix_(np.arange(-1000, 1000), np.arange(w))
    values = a * u + b * k + c * ((u + k) // divisor) + d * ((u - k) % modulus) + e
    below, above = u[values.min(1) < 0, 0], u[values.max(1) >= n, 0]
    low, high = (max(below) + 1, min(above)) if slope > 0 else (max(above) + 1, min(below))
    with mock.patch("polyevo.dsl.sizes.skipping.SkippedParts.check"):
        assert ranges(body, N=n, M=1, W=w)["u"] == (low, max(low, high))


@pytest.mark.parametrize(
    ("body", "skipped"),
    [
        ("O +=! A(i) * B(i)", "A"),
        ("O(i) +=! A(i + k) * K(k) * B(i)", "A"),
        ("O max=! A(i) - B(i)", "A"),
        ("O +=! i % 2 == 0 ? A(i) * B(i) : 0", "A"),
        ("O +=! i < M ? A(i) * B(i) : 0", None),
        ("O(i) +=! j <= i ? A(j) * B(j) * B(i) : 0", None),
        ("O(i) = A(i) * B(i)", None),
        ("O(i) +=! A(i + k) * K(k) where i in 0:2", None),
        ("O +=! A(i) * B(i) where i in 0:M", None),
        ("O +=! fabs(A(i + 1) - A(i))", None),
        ("O(i) +=! A(4 * i + k) * K(k)", None),
    ],
)
def test_skipping_part_of_a_reduced_tensor_is_refused_until_the_range_is_named(body, skipped):
    if skipped:
        error = refusal(source(body), N=9, M=4, W=3)
        assert f"skips part of `{skipped}`" in error.message
        body += " " + error.cure.split("`")[1]
    assert sized(source(body), N=9, M=4, W=3).statements
