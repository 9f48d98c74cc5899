"""Recurrences with their right answers, from plain loops."""

import ml_dtypes
import numpy as np

from tests.language.cases import Case, f32, i32, rng

EMA = "def f(float(B,T) X, float a) -> (Y) { Y(b,t) = t == 0 ? X(b,t) : a * X(b,t) + (1 - a) * Y(b,t-1) }"
RUNNING_SUM = "def f(float(B,T) X) -> (Y) { Y(b,t) = X(b,t) + (t > 0 ? Y(b,t-1) : 0) }"
SELECTIVE_SCAN = """def f(float(T,D) U, float(T,D) Dt, float(D,N) A, float(T,N) B, float(T,N) C) -> (Y) {
    H(t,d,n) = (t > 0 ? exp(Dt(t,d) * A(d,n)) * H(t-1,d,n) : 0) + Dt(t,d) * U(t,d) * B(t,n)
    Y(t,d) +=! H(t,d,n) * C(t,n) }"""
WARPING = """def f(float(N) X, float(M) Y) -> (Cost) {
    D(i,j) = fabs(X(i) - Y(j)) + (i == 0 && j == 0 ? 0 :
        min(i > 0 ? D(i-1,j) : inf, min(j > 0 ? D(i,j-1) : inf, i > 0 && j > 0 ? D(i-1,j-1) : inf)))
    Cost = D(N-1, M-1) }"""


def in_order(x, step, lag=1):
    """Along the last axis, from the first `lag` elements as they are."""
    y = x.copy()
    for t in range(lag, x.shape[-1]):
        y[..., t] = step(y[..., t - lag], x[..., t])
    return y


def ema(x, a):
    return in_order(x, lambda y, new: np.float32(a) * new + (1 - np.float32(a)) * y)


def selective_scan(u, dt, a, b, c):
    state, y = np.zeros_like(a), np.zeros_like(u)
    for t in range(len(u)):
        state = np.exp(dt[t, :, None] * a) * state + (dt[t] * u[t])[:, None] * b[t]
        y[t] = state @ c[t]
    return y


def warping(x, y):
    d = np.full((len(x) + 1, len(y) + 1), np.inf, np.float32)
    d[0, 0] = 0
    for i, j in np.ndindex(len(x), len(y)):
        d[i + 1, j + 1] = abs(x[i] - y[j]) + min(d[i, j + 1], d[i + 1, j], d[i, j])
    return d[-1, -1]


def depths(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] += y[(i - 1) // 2]
    return y


def palindromes(s):
    d = np.zeros((len(s), len(s)), np.int32)
    for i in reversed(range(len(s))):
        d[i, i] = 1
        for j in range(i + 1, len(s)):
            d[i, j] = d[i + 1, j - 1] + 2 if s[i] == s[j] else max(d[i + 1, j], d[i, j - 1])
    return d


def whole(*shape):
    return rng.integers(-9, 9, shape, dtype=np.int32)


RECURRENCES = [
    Case("moving average", EMA, (f32(19, 40), 0.25), ema),
    Case("running sum", RUNNING_SUM.replace("float", "int"), (whole(3, 70),), lambda x: x.cumsum(1, dtype=np.int32)),
    Case(
        "running maximum, backwards",
        "def f(float(T) X) -> (Y) { Y(t) = t == T - 1 ? X(t) : max(X(t), Y(t+1)) }",
        (f32(45),),
        lambda x: np.maximum.accumulate(x[::-1])[::-1],
    ),
    Case(
        "selective scan",
        SELECTIVE_SCAN,
        (f32(33, 21), abs(f32(33, 21)), -abs(f32(21, 5)), f32(33, 5), f32(33, 5)),
        selective_scan,
    ),
    Case("time warping", WARPING, (f32(37), f32(52)), warping),
    Case(
        "a lag that is a constant",
        "def f(int(B,T) X, int lag) -> (Y) { Y(b,t) = X(b,t) + before where before = t >= lag ? Y(b,t-lag) : 0 }",
        (whole(2, 31), 3),
        lambda x, lag: in_order(x, np.add, lag),
    ),
    Case(
        "a cell that is not linear",
        "def f(double(B,T) X) -> (Y) { Y(b,t) = t == 0 ? X(b,t) : tanh(Y(b,t-1) / 2 + X(b,t)) }",
        (rng.standard_normal((5, 23)),),
        lambda x: in_order(x, lambda y, new: np.tanh(y / 2 + new)),
    ),
    Case(
        "bools",
        "def f(float(T) X) -> (Seen) { Seen(t) = X(t) > 1 || t > 0 && Seen(t-1) }",
        (np.float32([0, 1, 2, 0, 0]),),
        lambda x: np.logical_or.accumulate(x > 1),
    ),
    Case(
        "literals alone",
        "def f(int n) -> (F) { F(i) = i < 2 ? 1 : F(i-1) + F(i-2) where i in 0:n }",
        (8,),
        lambda n: i32(1, 1, 2, 3, 5, 8, 13, 21),
    ),
    Case(
        "each element is rounded before it is read",
        "def f(bfloat16(T) X) -> (S) { Y(t) = X(t) + (t > 0 ? Y(t-1) : 0)  S(t) = float(Y(t)) }",
        (np.ones(300, ml_dtypes.bfloat16),),
        lambda x: np.minimum(np.arange(1, 301, dtype=np.float32), 256),
    ),
    Case(
        "a declared target that wraps, and keeps zeros where nothing writes",
        "def f(uint8(T) X) -> (uint8(2, T) Y) { Y(1, t) = (Y(1, t-1) * 3 + X(t)) / 2 + Y(0, t) where t in 1:T }",
        (np.arange(200, 220, dtype=np.uint8),),
        lambda x: np.uint8([0 * x, in_order(np.r_[0, x[1:].astype(int)], lambda y, new: (y * 3 + new) // 2 % 256)]),
    ),
    Case("down a heap", "def f(int(N) X) -> (Y) { Y(i) = X(i) + (i > 0 ? Y((i-1) / 2) : 0) }", (whole(40),), depths),
    Case(
        "a mirrored triangle",
        "def f(int(N,N) X) -> (Y) { Y(i,j) = j >= i ? X(i,j) : Y(j,i) where i in 0:N, j in 0:N }",
        (whole(9, 9),),
        lambda x: np.triu(x) + np.triu(x, 1).T,
    ),
    Case(
        "one index down and the other up",
        """def f(int(N) S) -> (D) {
            D(i,j) = j <= i ? int(j == i) : S(i) == S(j) ? D(i+1,j-1) + 2 : max(D(i+1,j), D(i,j-1))
                where i in 0:N, j in 0:N }""",
        (whole(17) % 3,),
        palindromes,
    ),
    Case(
        "a builtin's name still means the builtin",
        "def f(float(N) X) -> (exp) { exp(i) = exp(X(i)) }",
        (f32(5),),
        np.exp,
    ),
]
