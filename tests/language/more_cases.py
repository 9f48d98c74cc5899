"""More programs with their right answers: each rule of the language, and programs written for Tensor Comprehensions."""

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows

from tests.language.cases import Case, f32, i32, rng, softmax

NAN, INF = np.nan, np.inf


def array(dtype, *values):
    return np.array(values, dtype)


def correlate(x, w, stride=1):
    patches = windows(x, w.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,fcij->nfhw", patches, w)


def bordered(x):
    y = np.zeros_like(x)
    y[1:-1] = x[2:] - x[:-2]
    return y


TENSOR_COMPREHENSIONS = [
    Case(
        "fully connected with ReLU",
        """def f(float(B,M) I, float(N,M) W1, float(N) B1) -> (O1) {
            O1(b, n) +=! I(b, r_m) * W1(n, r_m)
            O1(b, n) = O1(b, n) + B1(n)
            O1(b, n) = fmax(O1(b, n), 0)
        }""",
        (f32(9, 21), f32(18, 21), f32(18)),
        lambda x, w, b: np.maximum(x @ w.T + b, 0),
    ),
    Case(
        "a convolution that starts from its bias",
        """def f(float(N,C,H,W) I, float(M,C,KH,KW) W1, float(M) B) -> (O) {
            O(n, m, h, w) +=! I(n, r_c, 2 * h + r_kh, 2 * w + r_kw) * W1(m, r_c, r_kh, r_kw)
            O(n, m, h, w)  =  O(n, m, h, w) + B(m)
        }""",
        (f32(2, 3, 11, 20), f32(5, 3, 3, 2), f32(5)),
        lambda x, w, b: correlate(x, w, 2) + b[:, None, None],
    ),
    Case(
        "softmax with its temporaries returned",
        """def f(float(N, D) I) -> (O, maxVal, expDistance, expSum) {
            maxVal(n) max=! I(n, d)
            expDistance(n, d) = exp(I(n, d) - maxVal(n))
            expSum(n) +=! expDistance(n, d)
            O(n, d) = expDistance(n, d) / expSum(n)
        }""",
        (f32(5, 19),),
        lambda x: (softmax(x), x.max(1), np.exp(x - x.max(1)[:, None]), np.exp(x - x.max(1)[:, None]).sum(1)),
    ),
    Case(
        "sgemm, with an equivalent",
        """def f(float a, float b, float(N,M) A, float(M,K) B, float(N,K) C0) -> (C) {
            C(i, j) = b * C0(i, j)
            C(i, j) += a * A(i, k) * B(k, j) <=> matmul(A(i, k), B(k, j))
        }""",
        (0.5, -2.0, f32(7, 5), f32(5, 18), f32(7, 18)),
        lambda a, b, x, y, c: b * c + a * x @ y,
    ),
    Case(
        "a gather by a matrix",
        "def f(float(N) X, int32(A,B) I) -> (Z) { Z(i,j) = X(I(i,j)) }",
        (f32(9), rng.integers(0, 9, (4, 17), dtype=np.int32)),
        lambda x, i: x[i],
    ),
    Case(
        "a cast, a C literal and a scalar read with brackets",
        "def f(float(M,N) A, float four) -> (int32(M,N) O) { O(m,n) = int32(A(m,n) * 2.0f + four()) }",
        (np.arange(-9, 9, dtype=np.float32).reshape(2, 9) / 4, 0.25),
        lambda a, four: (a * 2 + four).astype(np.int32),
    ),
    Case(
        "a constant fill by exists",
        "def f(float(N) A, float c) -> (B) { B(i) = c where exists A(i) }",
        (f32(11), 3.0),
        lambda a, c: np.full_like(a, c),
    ),
]

TYPES = [
    Case(
        "mixed signs widen, and equal types wrap",
        "def f(uint8(N) U, int8(N) S) -> (Wide, Same, Negated) {"
        " Wide(i) = U(i) * S(i)  Same(i) = U(i) + U(i)  Negated(i) = -S(i) }",
        (array(np.uint8, 255, 200, 0), array(np.int8, -128, 127, 5)),
        lambda u, s: (array(np.int16, -32640, 25400, 0), array(np.uint8, 254, 144, 0), array(np.int8, -128, -127, -5)),
    ),
    Case(
        "uint32 with int32, and 64-bit integers beyond a double",
        "def f(uint32(N) U, int(N) S, uint64(N) Big) -> (Less, Sum, Next) {"
        " Less(i) = S(i) < U(i)  Sum(i) = U(i) + S(i)  Next(i) = Big(i) + 0xFFFFFFFFFFFFFFFE }",
        (array(np.uint32, 2**32 - 1, 0), i32(-1, -1), array(np.uint64, 1, 2**63 + 3)),
        lambda u, s, big: (
            array(bool, True, True),
            array(np.int64, 2**32 - 2, -1),
            array(np.uint64, 2**64 - 1, 2**63 + 1),
        ),
    ),
    Case(
        "casts truncate and saturate",
        "def f(float(N) X) -> (I, B, L, Set) { I(i) = int(X(i))  B(i) = byte(X(i))  L(i) = int64(X(i))"
        " Set(i) = bool(X(i)) }",
        (array(np.float32, -2.7, 2.7, 300, 1e30, -INF, NAN, 0),),
        lambda x: (
            i32(-2, 2, 300, 2**31 - 1, -(2**31), 0, 0),
            array(np.uint8, 0, 2, 255, 255, 0, 0, 0),
            array(np.int64, -2, 2, 300, 2**63 - 1, -(2**63), 0, 0),
            array(bool, 1, 1, 1, 1, 1, 1, 0),
        ),
    ),
    Case(
        "an integer reduction accumulates in its target's type",
        "def f(byte(N) X) -> (byte Own, int64 Wide, Least) { Own +=! X(i)  Wide +=! X(i)  Least min=! X(i) }",
        (np.full(101, 200, np.uint8),),
        lambda x: (np.uint8(20200 % 256), np.int64(20200), np.uint8(200)),
    ),
    Case(
        "any and all",
        "def f(float(R,C) X) -> (Any, All) { Any(r) max=! X(r,c) > 2  All(r) min=! !(X(r,c) > 2) || r == 0 }",
        (f32(20, 33),),
        lambda x: ((x > 2).any(1), ~(x > 2).any(1) | (np.arange(20) == 0)),
    ),
    Case(
        "16-bit floats round when stored, and only then",
        "def f(half(N) H, bfloat16(N) B) -> (Kept, Lost, Mixed, Brain) {"
        " Kept(i) = H(i) + 0.25 - 2048  T(i) = H(i) + 0.25  Lost(i) = T(i) - 2048"
        " Mixed(i) = H(i) + B(i)  Brain(i) = B(i) + 1 }",
        (np.full(9, 2048, np.float16), np.full(9, 256, ml_dtypes.bfloat16)),
        lambda h, b: (np.full(9, 0.25, np.float16), np.zeros(9, np.float16), np.full(9, 2304, np.float32), b),
    ),
    Case(
        "literals alone are weak",
        "def f(double(N) X) -> (Y, Whole, Alone) {"
        " Y(i) = X(i) * sqrt(2) + (X(i) > 0 ? 0.1 : 0.2)  Whole(i) = X(i) * int(7 / 2)  Alone = 1 / 3. }",
        (rng.standard_normal(9),),
        lambda x: (x * np.sqrt(2) + np.where(x > 0, 0.1, 0.2), x * 3, np.float32(1 / 3)),
    ),
    Case(
        "float % floors, and fmod does not",
        "def f(float(N) A, float(N) B) -> (Floored, C) { Floored(i) = A(i) % B(i)  C(i) = fmod(A(i), B(i)) }",
        (array(np.float32, -7.5, 7.5, 7.5, 1e10), array(np.float32, 2, -2, 2, 3)),
        lambda a, b: (a % b, np.fmod(a, b)),
    ),
    Case(
        "min keeps NaN, and fmin drops it",
        "def f(float(N) A, float(N) B) -> (Keep, Drop) { Keep(i) = min(A(i), B(i))  Drop(i) = fmin(A(i), B(i)) }",
        (np.tile(array(np.float32, NAN, 1, NAN, 3), 5), np.tile(array(np.float32, 2, NAN, NAN, -INF), 5)),
        lambda a, b: (np.minimum(a, b), np.fmin(a, b)),
    ),
    Case(
        "subnormals are kept",
        "def f(float(N) A) -> (Positive) { Positive(i) = A(i) * 0.5 > 0 }",
        (np.full(17, 1e-40, np.float32),),
        lambda a: np.ones(17, bool),
    ),
    Case(
        "identities",
        "def f(float(N) X, int16(N) I) -> (P, Low, High) { P *=! X(i)  Low min=! X(i)  High max=! I(i) }",
        (f32(0), np.zeros(0, np.int16)),
        lambda x, i: (np.float32(1), np.float32(INF), np.int16(-(2**15))),
    ),
    Case(
        "a hash of an index wraps once it is cast",
        "def f(float(N) A) -> (H) { H(i) = i * int64(6364136223846793005) > 0 where exists A(i) }",
        (f32(40),),
        lambda a: np.arange(40) * 6364136223846793005 > 0,
    ),
    Case(
        "run-time integer and bool scalars",
        "def f(int(N) A, int64 step, bool flip) -> (O) { O(i) = flip ? A(i) - step : A(i) + step }",
        (i32(1, 2, 3), 2**40, True),
        lambda a, step, flip: a.astype(np.int64) - step,
    ),
]

RANGES = [
    Case(
        "a shift, by the guarded form",
        "def f(float(N) A) -> (O) { O(i) = i >= 1 ? A(i - 1) : 0 }",
        (f32(20),),
        lambda a: np.pad(a, (1, 0)),
    ),
    Case(
        "concatenation",
        "def f(float(N) A, float(M) B) -> (O) { O(i) = i < N ? A(i) : B(i - N) }",
        (f32(13), f32(22)),
        lambda a, b: np.concatenate([a, b]),
    ),
    Case(
        "flattening, and a pixel shuffle",
        "def f(float(H,W) X) -> (Flat, Pairs) { Flat(i) = X(i / W, i % W)  Pairs(i, w) = X(2 * (i % 3) + i / 3, w)"
        " where i in 0:6 }",
        (f32(6, 7),),
        lambda x: (x.reshape(-1), x[[0, 2, 4, 1, 3, 5]]),
    ),
    Case(
        "a declared output keeps zeros where nothing writes",
        "def f(float(N) X) -> (float(N) Y, double(N, N) D) { Y(i) = X(i + 1) - X(i - 1)  D(i, i) = X(i) }",
        (f32(19),),
        lambda x: (bordered(x), np.diag(x).astype(np.float64)),
    ),
    Case(
        "a reset covers the whole target",
        "def f(float(N) X) -> (Y) { Y(i) = X(i)  T(i) = Y(i)  Y(i) max=! T(i) where i in 2:4  Y(N - 1) = 7 }",
        (f32(6),),
        lambda x: array(np.float32, -INF, -INF, x[2], x[3], -INF, 7),
    ),
    Case(
        "an index that only a clause names is not iterated",
        "def f(float(N) X) -> (S) { S +=! X(i) where k in 0:3, exists X(i + k) }",
        (f32(10),),
        lambda x: x[:8].sum(),
    ),
    Case(
        "a window that moves with the index",
        "def f(float(N) X, int w) -> (Y) { Y(i) +=! X(j) where i in 0:N - w + 1, j in i:i + w }",
        (f32(40), 5),
        lambda x, w: windows(x, w).sum(1),
    ),
    Case(
        "a clamped subscript",
        "def f(float(N) X) -> (Y) { Y(i) +=! X(min(max(i + k, 0), N - 1)) where i in 0:N, k in -1:2 }",
        (f32(21),),
        lambda x: windows(np.pad(x, 1, "edge"), 3).sum(1),
    ),
    Case(
        "a short circuit guards a read",
        "def f(float(N) X, int(B) I) -> (Hit) { Hit(b) = I(b) >= 0 && I(b) < N && X(I(b)) > 0 }",
        (array(np.float32, 1, -1), i32(0, 1, 2, -5, 2**30)),
        lambda x, i: array(bool, 1, 0, 0, 0, 0),
    ),
    Case(
        "a condition on sizes guards a read",
        "def f(float(N) X) -> (S) { S = N > 3 ? X(3) : N < 1 || N > 2 && X(2) > 0 ? 0 : X(0) }",
        (f32(2),),
        lambda x: x[0],
    ),
    Case(
        "a histogram, by bytes",
        "def f(byte(N) X) -> (int(256) Count) { Count(X(i)) +=! 1 }",
        (rng.integers(0, 256, 3000, dtype=np.uint8),),
        lambda x: np.bincount(x, minlength=256).astype(np.int32),
    ),
    Case(
        "a scatter by an affine subscript",
        "def f(float(N) A, float(M) B) -> (float(N + M - 1) C) { C(i + j) +=! A(i) * B(j) }",
        (f32(23), f32(6)),
        np.convolve,
    ),
    Case(
        "the extent of a temporary",
        "def f(float(N) A) -> (O) { T(i) = A(2 * i)  O(i) = T(T.0 - 1 - i) / T.0 }",
        (f32(15),),
        lambda a: a[::2][::-1] / 8,
    ),
    Case(
        "tensors named like builtins and constants",
        "def f(float(N) min, float inf) -> (exp, max) {"
        " exp(nan) = exp(min(nan)) + inf  max max=! exp(i) + t where t=fmin(inf, 0) }",
        (f32(12), -2.0),
        lambda x, c: (np.exp(x) + c, (np.exp(x) + c).max() + c),
    ),
]

MORE_CASES = TENSOR_COMPREHENSIONS + TYPES + RANGES
