"""Blocks, ragged ranges, places of extremes, bits and calls, with their right answers."""

from itertools import pairwise

import numpy as np

from tests.language.cases import Case, f32, i32, rng


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[1:-1] + u[2:]) / 3
    return u


def rnn(x, w):
    h, out = np.zeros_like(x[0]), []
    for step in x:
        out.append(h := np.tanh(h @ w.T + step))
    return np.stack(out)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


SOFTMAX = """def softmax<T>(T(..., C) X) -> (T(..., C) Y) {
    Top(...) max=! X(..., c)  Z(...) +=! exp(X(..., c) - Top(...))  Y(..., c) = exp(X(..., c) - Top(...)) / Z(...) }
"""
HEAT = """def f(float(N) X, int steps) -> (U) { U(i) = X(i)
    for t in 0:steps {
        V(i) = i == 0 || i == N - 1 ? U(i) : (U(i-1) + U(i) + U(i+1)) / 3 where i in 0:N
        U(i) = V(i) } }"""

ADDITIONS = [
    Case("heat", HEAT, (f32(90), 13), heat),
    Case("no steps", HEAT, (f32(9), 0), heat),
    Case(
        "recurrent layer",
        """def f(float(T,B,D) X, float(D,D) W) -> (float(T,B,D) H) {
            for t in 0:T { Z(b,n) +=! (t > 0 ? H(t-1,b,k) : 0) * W(n,k) where b in 0:B
                           H(t,b,n) = tanh(Z(b,n) + X(t,b,n)) } }""",
        (f32(9, 3, 20), f32(20, 20) / 5),
        rnn,
    ),
    Case(
        "window",
        "def f(int(N) X) -> (Y) { Y(i) +=! X(j) where i in 0:N, j in max(0, i - 3):i + 1 }",
        (np.arange(30, dtype=np.int32),),
        lambda x: np.convolve(x, np.ones(4, np.int32))[:30],
    ),
    Case(
        "sparse rows",
        """def f(int(R) Start, int(Z) Column, float(Z) Value, float(N,D) X) -> (Y) {
            Y(r,d) +=! Value(j) * X(Column(j), d) where j in Start(r):Start(r+1) }""",
        (np.int32([0, 2, 2, 7]), np.int32([1, 4, 0, 1, 2, 3, 4]), f32(7), f32(5, 19)),
        lambda s, c, v, x: np.stack([v[a:b] @ x[c[a:b]] for a, b in pairwise(s)]),
    ),
    Case(
        "places",
        "def f(float(B,V) X) -> (Hi, Lo) { Hi(b) argmax=! X(b,v)  Lo(b) argmin=! X(b,v) }",
        (np.float32([[1, 5, 5, 1], [0, np.nan, 9, np.nan], [-np.inf] * 4]),),
        lambda x: (x.argmax(1), x.argmin(1)),
    ),
    Case(
        "nibbles",
        "def f(uint8(N) W) -> (Y) { Y(k) = (W(k / 2) >> 4 * (k % 2) & 15) - 8 }",
        (np.arange(256).astype(np.uint8),),
        lambda w: np.stack([w & 15, w >> 4], 1).ravel().astype(np.int32) - 8,
    ),
    Case(
        "function of values",
        "def square(float x) -> (y) { y = x * x }  def f(float(N) X) -> (S) { S +=! square(X(i) + 1) }",
        (f32(41),),
        lambda x: ((x + 1) ** 2).sum(),
    ),
    Case(
        "one def at two ranks and types",
        SOFTMAX + "def f(float(B,H,C) X, double(C) Y) -> (P, Q) { P = softmax(X)  Q = softmax(Y) }",
        (f32(2, 3, 17), rng.standard_normal(17)),
        lambda x, y: (softmax(x), softmax(y)),
    ),
    Case(
        "the new words as names",
        "def f(float(N) relaxed) -> (for) { argmax(i) = relaxed(i)  for(i) = argmax(i) * 2 }",
        (f32(5),),
        lambda x: x * 2,
    ),
    Case(
        "a builtin comes first",
        "def exp(float x) -> (y) { y = x }  def f(float(N) X) -> (Y) { Y(i) = exp(X(i)) }",
        (f32(5),),
        np.exp,
    ),
    Case(
        "nested blocks, with a bound that is a step",
        """def f(int(N) X) -> (int(N) Y) {
            for s in 0:N { for t in max(0, s - 2):s + 1 { Y(s) += X(t) * (s - t + 1) } } }""",
        (np.arange(9, dtype=np.int32),),
        lambda x: np.convolve(x, np.int32([1, 2, 3]))[:9],
    ),
    Case(
        "two blocks with temporaries of one name",
        """def f(int(N) X) -> (Y) { Y(i) = X(i)
            for t in 0:2 { V(i) = Y(N - 1 - i) + t  Y(i) = V(i) }
            for t in 1:3 { V +=! Y(i)  Y(i) = Y(i) + V } }""",
        (i32(1, 2, 3),),
        lambda x: x + 1 + 9 + 36,
    ),
    Case(
        "a row from the rows before it",
        """def f(int(T,N) X) -> (int(T,N) Y) {
            for t in 0:T { Y(t,i) = X(t,i)  Y(t,i) += Y(s,i) where s in 0:t } }""",
        (np.ones((5, 3), np.int32),),
        lambda x: x * np.int32([1, 2, 4, 8, 16])[:, None],
    ),
    Case(
        "a transposed sparse product",
        """def f(int(R) Start, int(Z) Column, int(R - 1) X) -> (int(4) Y, int(Z) Row) {
            Y(Column(j)) +=! X(r) where j in Start(r):Start(r+1)
            Row(j) +=! X(r) where j in Start(r):Start(r+1) }""",
        (i32(0, 2, 2, 5), i32(1, 3, 0, 1, 1), i32(1, 10, 100)),
        lambda *_: (i32(100, 201, 0, 1), i32(1, 1, 100, 100, 100)),
    ),
    Case(
        "places of bools, of differences of bytes, and of nothing",
        """def f(uint8(N) A, uint8(N) B) -> (P, int8 Q, R) {
            P argmax=! A(i) > B(i)  Q argmin=! A(i) - B(i)  R argmax=! A(i) where i in 0:0 }""",
        (np.uint8([1, 0, 9, 9]), np.uint8([1, 200, 3, 2])),
        lambda *_: (np.int64(2), np.int8(1), np.int64(-1)),
    ),
    Case(
        "Python's precedence",
        "def f(int(N) A) -> (Y, Z) { Y(i) = A(i) | 8 ^ A(i) & 6 << 1 + 1  Z(i) = ~A(i) & 3 == 2 }",
        (np.arange(-20, 20, dtype=np.int32),),
        lambda a: (a | 8 ^ a & 6 << 1 + 1, ~a & 3 == 2),
    ),
    Case(
        "counts out of range",
        "def f(int(N) A, int(N) K) -> (L, R) { L(i) = A(i) << K(i)  R(i) = A(i) >> K(i) }",
        (i32(1, 1, -5, -5, 5), i32(31, 32, -1, 40, 32)),
        lambda *_: (i32(-(2**31), 0, 0, 0, 0), i32(0, 0, -1, -1, 0)),
    ),
    Case(
        "masks of literals take the type that they meet",
        """def f(uint32(N) U, int64(N) W) -> (A, B, C) {
            A(i) = U(i) & ~1  B(i) = W(i) & (1 << 40) - 1  C = 1 << 31 }""",
        (np.uint32([2**32 - 1]), np.int64([-1])),
        lambda u, w: (u - 1, w & 2**40 - 1, np.int32(-(2**31))),
    ),
    Case(
        "bits of bools and of indices",
        """def f(int(N) X) -> (B, Y) {
            B(i) = ~(X(i) > 1) ^ (X(i) > 2) & (X(i) < 4)  Y(i) = X(i ^ 1) + (i << 30) where i in 0:N >> 1 << 1 }""",
        (i32(1, 2, 3, 4, 5),),
        lambda x: (~(x > 1) ^ (x > 2) & (x < 4), x[[1, 0, 3, 2]] + (i32(0, 1, 2, 3) << 30)),
    ),
    Case(
        "a recurrence on bits keeps its type",
        "def f(uint32(N) X) -> (H) { H(t) = (t > 0 ? H(t-1) << 16 : 0) ^ X(t) }",
        (np.uint32([0xFFFF, 1, 2]),),
        lambda _: np.uint32([0xFFFF, 0xFFFF0001, 0x10002]),
    ),
    Case(
        "a name before = is no reduction",
        "def f(int(N) X) -> (Y, argmax) { Y(i) = X(i) argmax=!(X(0) > 0) }",
        (i32(1),),
        lambda x: (x, np.False_),
    ),
    Case("relaxed", "relaxed def f(int(N) X) -> (S) { S +=! X(i) }", (i32(1, 2),), lambda _: np.int32(3)),
]

# (source, inputs, the line that ProgramError names, a word that its message holds, apart from the quoted line)
REFUSED_ADDITIONS = [
    (
        "def f(float(N) X) -> (Both) {\n Both(i) = X(i) + (i > 0 ? Both(i-1) : 0) + (i < N-1 ? Both(i+1) : 0)\n}",
        (f32(5),),
        2,
        "Both(",
    ),
    ("def f(float(N) X) -> (Early) {\n Early(i) = X(i) + Early(i-1)\n}", (f32(5),), 2, "Early"),
    ("def f(float(N) X) -> (Y) { for t in 0:3 { Inner(i) = X(i) }\n Y(i) = Inner(i)\n}", (f32(5),), 2, "Inner"),
    ("def f(float(N) X) -> (Y) {\n Y(i) = X(i) >> 1\n}", (f32(5),), 2, ">>"),
    (
        "def f(float(N) X) -> (Y) {\n Y = later(X)\n}\ndef later(float(N) X) -> (Y) { Y(i) = X(i) }",
        (f32(5),),
        2,
        "later",
    ),
]
