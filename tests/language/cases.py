"""Programs with their right answers, and programs that must be refused. The rules are in docs/language.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

rng = np.random.default_rng(1)


def f32(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def i32(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


@dataclass(frozen=True)
class Case:
    name: str
    source: str  # the def named f is called
    inputs: tuple[Any, ...]
    expected: Callable[..., Any]  # of the inputs; gives the values, the shapes and the element types


def scatter(ids: np.ndarray, x: np.ndarray, rows: int) -> np.ndarray:
    total = np.zeros((rows, x.shape[1]), x.dtype)
    np.add.at(total, ids, x)
    return total


def softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


CASES = [
    Case(
        "prime sizes",
        "def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }",
        (f32(67, 131), f32(131, 37)),
        lambda a, b: a @ b,
    ),
    Case(
        "float scalars",
        "def f(float a, float(N) X, float(N) Y) -> Z { Z(i) = a * X(i) + Y(i); }",
        (2.5, f32(33), f32(33)),
        lambda a, x, y: a * x + y,
    ),
    Case("rank 0", "def f(float(N,M) A) -> (S) { S +=! A(i,j) * A(i,j) }", (f32(45, 19),), lambda a: (a * a).sum()),
    Case(
        "an offset is cut at 0",
        "def f(float(N) V) -> (T) { T(r,c) = V(r) - V(c + 2) }",
        (f32(7),),
        lambda v: v[:, None] - v[None, 2:],
    ),
    Case("reversal", "def f(float(N) A) -> (O) { O(i) = A(A.0 - 1 - i) }", (f32(41),), lambda a: a[::-1]),
    Case("upsampling", "def f(float(N) A) -> (O) { O(i) = A(i / 2) }", (f32(21),), lambda a: a.repeat(2)),
    Case(
        "pooling negative values",
        "def f(float(H,W) X) -> (Y) { Y(h,w) max=! X(2*h + p, 2*w + q) where p in 0:2, q in 0:2 }",
        (-1 - np.abs(f32(35, 66)),),
        lambda x: x[:34].reshape(17, 2, 33, 2).max((1, 3)),
    ),
    Case(
        "a missing ! starts from the identity",
        "def f(float(H,W) X) -> (Y) { Y(h,w) += X(3*h + p, w) / 3 where p in 0:3 }",
        (f32(60, 75),),
        lambda x: x.reshape(20, 3, 75).mean(1),
    ),
    Case(
        "a stride as an argument",
        "def f(float(N) X, float(W) K, int stride) -> (Y) { Y(i) +=! X(stride * i + k) * K(k) }",
        (f32(100), f32(5), 3),
        lambda x, k, stride: windows(x, 5)[::stride] @ k,
    ),
    Case(
        "padding by a guard",
        """def f(float(N) X, float(3) K) -> (Y) {
            Y(i) +=! (i + k >= 1 && i + k <= N ? X(i + k - 1) : 0) * K(k) where i in 0:N
        }""",
        (f32(50), f32(3)),
        lambda x, k: windows(np.pad(x, 1), 3) @ k,
    ),
    Case(
        "a guard around the whole product",
        """def f(float(N) X, float(3) K) -> (Y) {
            Y(i) +=! i + k >= 1 && i + k <= N ? X(i + k - 1) * K(k) : 0 where i in 0:N
        }""",
        (f32(50), f32(3)),
        lambda x, k: windows(np.pad(x, 1), 3) @ k,
    ),
    Case(
        "counting, and bytes beside a literal",
        "def f(uint8(N) X) -> (Count, Next) { Count +=! X(i) > 200  Next(i) = X(i) + 1 }",
        (np.arange(256, dtype=np.uint8),),
        lambda x: (np.int32(55), np.arange(1, 257, dtype=np.int32)),
    ),
    Case(
        "a size expression, one past a tile",
        "def f(float(N) V, float(2*N - 1) T) -> (Y) { Y(r) +=! T(N - 1 + r - c) * V(c) where r in 0:N }",
        (f32(33), f32(65)),
        lambda v, t: np.convolve(t, v, "valid"),
    ),
    Case(
        "one scratch tensor, reset by !",
        """def f(float(R,C) X) -> (P) {
            Row(r) max=! X(r,c)
            P(r,c) = exp(X(r,c) - Row(r))
            Row(r) +=! P(r,c)
            P(r,c) = P(r,c) / Row(r)
        }""",
        (30 * f32(9, 100),),
        softmax,
    ),
    Case(
        "a guarded gather with a sentinel",
        "def f(float(N,D) T, int32(B) I) -> (Y) { Y(b,d) = I(b) == N ? 0 : T(I(b), d) }",
        (f32(4, 20), i32(0, 4, 3, 4, 1)),
        lambda t, i: np.pad(t, ((0, 1), (0, 0)))[i],
    ),
    Case(
        "a gather plus an offset",
        "def f(float(N) X, int32(B) Start, float(W) K) -> (Y) { Y(b) +=! X(Start(b) + k) * K(k) }",
        (f32(30), i32(0, 26, 7), f32(4)),
        lambda x, start, k: windows(x, 4)[start] @ k,
    ),
    Case(
        "scatter with repeats",
        "def f(int32(B) Ids, float(B,D) X, int rows) -> (float(rows, D) G) { G(Ids(b), d) +=! X(b,d) }",
        (rng.integers(0, 5, 200, dtype=np.int32), f32(200, 17), 7),
        scatter,
    ),
    Case(
        "a triangular range",
        "def f(float(N,N) L, float(N) X) -> (Y) { Y(i) +=! L(i,j) * X(j) where j in 0:i + 1 }",
        (f32(37, 37), f32(37)),
        lambda lower, x: np.tril(lower) @ x,
    ),
    Case(
        "integer division floors and never traps",
        "def f(int32(N) A, int32(N) B) -> (Q, R) { Q(i) = A(i) / B(i)  R(i) = A(i) % B(i) }",
        (i32(-7, 7, -7, 5, -(2**31)), i32(2, -2, -2, 0, -1)),
        lambda a, b: (i32(-4, -4, 3, 0, -(2**31)), i32(1, -1, -1, 0, 0)),
    ),
    Case(
        "weak literals",
        "def f(double(N) X) -> (Y) { Y(i) = X(i) < 0 ? 0 : X(i) * 0.1 + 3E-5 }",
        (rng.standard_normal(20),),
        lambda x: np.where(x < 0, 0, x * 0.1 + 3e-5),
    ),
    Case(
        "float16 accumulates in float32",
        "def f(half(R,C) X) -> (S) { S(r) +=! X(r,c) }",
        (np.ones((3, 5000), np.float16),),
        lambda x: np.full(3, 5000, np.float16),
    ),
    Case(
        "NaN and infinities",
        "def f(float(R,C) X) -> (Top, E) { Top(r) max=! X(r,c)  E(r,c) = exp(X(r,c)) }",
        (np.tile(np.array([[1, np.nan, 2, 0], [-np.inf] * 4, [np.inf, 200, -200, 0]], np.float32), 9),),
        lambda x: (x.max(1), np.exp(x)),
    ),
    Case(
        "an empty reduction",
        "def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }",
        (f32(3, 0), f32(0, 4)),
        lambda a, b: a @ b,
    ),
    Case(
        "bindings, exists and indices as values",
        "def f(float(N) A) -> (O) { O(i) = t * t where t = float(i) + 0.5, exists A(i) }",
        (f32(18),),
        lambda a: (np.arange(18, dtype=np.float32) + 0.5) ** 2,
    ),
    Case(
        "names that C or the lexer would mistake",
        "def f(float(NULL) info, float(NULL) y0, float α) -> (main) { main(for) = info(for) * α + y0(for) }",
        (f32(10), f32(10), -1.5),
        lambda info, y0, alpha: info * alpha + y0,
    ),
]

# (source, inputs, the line that ProgramError names, a word that its message holds)
REFUSED = [
    ("def f(float(M,K) A) -> (S) {\n S(m) = A(m,k)\n}", (f32(2, 3),), 2, "+=!"),
    ("def f(float(N) A) -> (O) {\n O(i) +=! A(i + k)\n}", (f32(5),), 2, "where"),
    ("def f(float(N) A) -> (O) {\n O(i) = A(i - 1)\n}", (f32(5),), 2, "1"),
    ("def f(float(N) Data) -> (O) {\n\n O(i) = Data(i) where i in 0:10\n}", (f32(5),), 3, "Data"),
    (
        "def f(float(N) A, float(M) Short) -> (O) {\n O(i,j) = A(i) * A(j) * Short(i + j)\n}",
        (f32(5), f32(6)),
        2,
        "Short",
    ),
    ("def f(float(N) Weights) -> (O) {\n O(i) = Weigths(i)\n}", (f32(5),), 2, "Weights"),
    ("def f(float(N) Input) -> (O) {\n Input(i) = 0\n O(i) = Input(i)\n}", (f32(5),), 2, "Input"),
    ("def f(float(N,N) A) -> (Own) {\n Own(i,j) = A(i,j)\n Own(i,j) = Own(j,i)\n}", (f32(3, 3),), 3, "Own"),
    ("def f(float(N) A) -> (O, Forgotten) {\n O(i) = A(i)\n}", (f32(5),), 1, "Forgotten"),
    ("def f(float(N) A) -> (O) {\n O(i) = A(i) ** 2\n}", (f32(5),), 2, "pow"),
    ("def f(int32(N) A) -> (O) {\n O(i) = A(i) // 2\n}", (i32(1, 2),), 2, "//"),
    ("def f(float(N) A) -> (O) {\n O(i) = A(i) \u2212 1\n}", (f32(5),), 2, "-"),
    ("def f(float(N) A, float(N) B) -> (O) {\n O(i) = A(B(i))\n}", (f32(5), f32(5)), 2, "int"),
    ("def f(float(N) A) -> (S) {\n S = 0\n S += A(i)\n}", (f32(5),), 3, "int"),
]
