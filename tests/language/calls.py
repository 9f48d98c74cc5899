"""Defs that use defs. Each caller must give what its callees would, one after another."""

import numpy as np

from tests.language.additions import SOFTMAX, softmax
from tests.language.cases import Case, f32, i32

PADDED = "def padded(int(N) X, int extra) -> (int(N + extra) Y) { Y(i) = X(i) }\n"
ONE_TO_FOUR = i32(1, 2, 3, 4)

CALLS = [
    Case(
        "a layer",
        SOFTMAX
        + """def relu<T>(T(...) X) -> (Y) { Y(...) = max(X(...), 0) }
        def f(float(B,K) X, float(N,K) W) -> (Q) {
            Z(b,n) +=! relu(X(b,k)) * W(n,k)  A = relu(Z)  P = softmax(A)  Q(b,n) = 2 * P(b,n) }""",
        (f32(3, 5), f32(4, 5)),
        lambda x, w: 2 * softmax(np.maximum(np.maximum(x, 0) @ w.T, 0)),
    ),
    Case(
        "arguments and results convert as in a store",
        """def low(uint8 x) -> (y) { y = x + 1 }  def rough(float x) -> (half y) { y = x }
        def halved(float x) -> (y) { y = x / 2 }  def mixed(int x) -> (y) { y = x * 1103515245 % 7 == 0 }
        def f(int(N) X) -> (A, B, C, D) {
            A(i) = low(X(i))  B(i) = float(rough(X(i)))  C(i) = halved(X(i))  D(i) = mixed(i) where i in 0:20 }""",
        (i32(255, 257, 2049),),
        lambda x: (
            i32(256, 2, 2),
            np.float32([255, 257, 2048]),
            np.float32(x / 2),
            np.arange(20, dtype=np.int32) * 1103515245 % 7 == 0,
        ),
    ),
    Case(
        "the callee's guards cover its arguments",
        """def inside(int i, int n) -> (y) { last = n - 1  y = i >= 0 && i <= last }
        def pad<T>(int i, int n, T x) -> (y) { y = inside(i, n) ? x : 0 }
        def f(int(N) X) -> (Y) { Y(i) +=! pad(i + k, N, X(i + k)) where i in 0:N, k in -1:2 }""",
        (ONE_TO_FOUR,),
        lambda _: i32(3, 6, 9, 7),
    ),
    Case(
        "a function in a recurrence",
        """def relu<T>(T x) -> (y) { y = max(x, 0) }  def squash<T>(T x) -> (T y) { y = tanh(x) }
        def f(double(N) X) -> (Y, Z) {
            Y(t) = X(t) + (t > 0 ? relu(Y(t-1)) : 0)  Z(t) = X(t) + (t > 0 ? squash(Z(t-1)) : 0) }""",
        (np.float64([0.1, -3]),),
        lambda x: (x.cumsum(), np.float64([0.1, np.tanh(0.1) - 3])),
    ),
    Case(
        "a function in sizes",
        """def cdiv(int a, int b) -> (y) { y = (a + b - 1) / b }
        def f(int(N) X) -> (int(cdiv(N, 3)) Y, S) { S +=! X(i) where i in 0:cdiv(N, 2)
            for t in 0:cdiv(N, 3) { Y(t) = X(3 * t) } }""",
        (ONE_TO_FOUR,),
        lambda _: (i32(1, 4), np.int32(3)),
    ),
    Case(
        "the callee's names are its own",
        """def top(float(N) X) -> (Y) { i max=! max(X(k), -inf)  T(k) = X(k) - i  Y(j) = T(j) }
        def f(float(k) max, float inf) -> (j) { T = top(max)  j(i) = T(i) + inf }""",
        (f32(5), 2.0),
        lambda x, _: x - x.max() + 2,
    ),
    Case(
        "a tensor comes before a def",
        """def g(int x) -> (y) { y = 100 * x }  def h(int x) -> (y) { y = -x }
        def f(int(N) X) -> (g, Y) { g(t) = X(t) + (t > 0 ? g(t-1) : 0)
            A(i) = h(g(i))  h(i) = X(i)  Y(i) = A(i) + h(i) }""",
        (ONE_TO_FOUR,),
        lambda x: (i32(1, 3, 6, 10), i32(0, -1, -3, -6)),
    ),
    Case(
        "several results, and scalars of every kind",
        """def g(int(N) X, int stride, float a, int b) -> (Y, S) { Y(i) = a * X(stride * i)  S +=! X(i) * b }
        def f(int(N) X, int s, double a) -> (A, B, C, D) { A, B = g(X, s, a * 2, X(1))  C, D = g(X, N - 1, 3, B) }""",
        (ONE_TO_FOUR, 2, 0.25),
        lambda *_: (np.float32([0.5, 1.5]), np.int32(20), np.float32([3, 12]), np.int32(200)),
    ),
    Case(
        "a constant keeps its type",
        """def g(int(N) X, int64 n) -> (Y) { Y(i) = i >= n ? v : 0 where j = i - n, v = X(j) * n }
        def f(int(N) X) -> (Y) { Y = g(X, 2) }""",
        (i32(2**31 - 1),),
        lambda _: np.int64([0, 0, 2**32 - 2]),
    ),
    Case(
        "a count is computed in double beside a double",
        "def g(double(N) X, int n) -> (Y) { Y(i) = X(i) / sqrt(n) }  def f(double(N) X) -> (Y) { Y = g(X, 2) }",
        (np.float64([1, 3]),),
        lambda x: x / np.sqrt(2),
    ),
    Case(
        "a constant that only a dimension uses",
        "def g(int(n) X, int n) -> (S) { S +=! X(i) }  def f(int(N) X, int n) -> (S) { S = g(X, n) }",
        (ONE_TO_FOUR, 4),
        lambda *_: np.int32(10),
    ),
    Case(
        "a declared result is filled, in a temporary too",
        PADDED
        + """def top(int(N) X, int(N) Bin) -> (int8(3) Y) { Y(Bin(i)) max=! X(i) }
        def f(int(N) X) -> (A, C, E) { A = padded(X, 1)  B = padded(A, 1)  C(i) = B(i) + 1
            Bin(i) = X(i) % 2  D = top(X, Bin)  E(i) = D(i) }""",
        (ONE_TO_FOUR,),
        lambda _: (i32(1, 2, 3, 4, 0), i32(2, 3, 4, 5, 1, 1), np.int8([4, 3, -128])),
    ),
    Case(
        "a result is rounded, and wraps",
        """def sum<T>(T(N) X) -> (T S, Z) { S +=! X(i)  Z = double(S) }
        def f(half(N) H, int8(N) I) -> (A, B, C, D) { S, B = sum(H)  A = float(S)  C, D = sum(I) }""",
        (np.float16([2048, 1]), np.int8([100, 100])),
        lambda *_: (np.float32(2048), np.float64(2048), np.int8(-56), np.float64(-56)),
    ),
    Case(
        "an integer quotient is a plain integer across a call",
        """def halves(int(N) X) -> (Y, int(N) Z) { Y(i) = X(i) / 2  Z(i) = X(i) / 3 }
        def scaled(int(N) X) -> (Y) { Y(i) = X(i) * 0.5 }
        def f(int(N) X) -> (A, B) { Y, Z = halves(X)  A(i) = Y(i) * 0.5 + Z(i)  Q(i) = X(i) / 2  B = scaled(Q) }""",
        (ONE_TO_FOUR,),
        lambda x: (np.float32(x // 2 * 0.5 + x // 3), np.float32(x // 2 * 0.5)),
    ),
    Case(
        "a function or a shift in a reduction's bound makes it data",
        """def start(int i) -> (y) { y = max(i - 1, 0) }
        def f(int(N) X) -> (Y, int(3) Z) { Y(i) +=! X(j) where i in 0:N, j in start(i):i + 1
            for t in 0:3 { Z(t) += X(j) where j in 0:1 << t } }""",
        (ONE_TO_FOUR,),
        lambda _: (i32(1, 3, 5, 7), i32(1, 3, 10)),
    ),
    Case(
        "a declared recurrence in a temporary",
        """def g(int(N) X) -> (int64(2, N + 1) Y) { Y(1, t) = Y(1, t - 1) + X(t) where t in 1:N }
        def f(int(N) X) -> (Z) { Y = g(X)  Z(r, t) = Y(r, t) }""",
        (ONE_TO_FOUR,),
        lambda _: np.int64([[0] * 5, [0, 2, 5, 9, 0]]),
    ),
    Case(
        "blocks around a call and inside it",
        """def prefix(int(N) X, int by) -> (int(N) Y) { for t in 0:N { Y(t) += X(t) + by + (t > 0 ? Y(t - 1) : 0) } }
        def f(int(N) X) -> (U, int(N) Last) { U(i) = X(i)
            for t in 0:2 { V = prefix(U, t)  U(i) = V(i)  Last = prefix(X, t) } }""",
        (i32(1, 2, 3),),
        lambda _: (i32(2, 6, 13), i32(2, 5, 9)),
    ),
    Case(
        "leading dimensions that nothing reads",
        """def spread(int(..., K) X, int(C) B) -> (Y) { Y(..., c) = B(c) }
        def f(int(M,N,K) X, int(C) B) -> (int(M,N,C) Y) { Y = spread(X, B) }""",
        (np.ones((2, 3, 1), np.int32), ONE_TO_FOUR),
        lambda _, b: np.broadcast_to(b, (2, 3, 4)),
    ),
]
