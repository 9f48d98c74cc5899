"""Programs that would silently give a wrong answer under C's or NumPy's rules: each is right here, or refused."""

import ml_dtypes
import numpy as np

from tests.language.cases import Case, f32


def filled(count, value, dtype):
    return np.full(count, value, dtype)


DOUBLES = np.linspace(1, 2, 7)
STEPS = np.arange(7)
BYTES, OTHER_BYTES = np.uint8([200, 3, 255, 0]), np.uint8([100, 250, 255, 1])

CORRECTED = [
    Case(
        "a mean of halves",
        "def f(half(N) X) -> (O) { S +=! X(i)  O = S / N }",
        (filled(1000, 100, np.float16),),
        lambda x: np.float16(100),
    ),
    Case(
        "a sum of bfloat16 is not rounded until it is output",
        "def f(bfloat16(N) X) -> (O, Rounded) { S +=! X(i)  O = S - 256  Rounded = bfloat16(S) - 256 }",
        (filled(257, 1, ml_dtypes.bfloat16),),
        lambda x: (np.array(1, x.dtype), np.array(0, x.dtype)),
    ),
    Case(
        "a sum of halves onto a first value, and a product",
        "def f(half(N) X) -> (O, R) { S = X(0)  S += X(i)  O = S / (N + 1)  P *=! X(i)  R = sqrt(sqrt(P)) }",
        (filled(4, 20000, np.float16),),
        lambda x: (np.float16(20000), np.float16(20000)),
    ),
    Case(
        "a mean of bytes",
        "def f(byte(N) X) -> (O, S) { S +=! X(i)  O = float(S) / N }",
        (filled(10, 200, np.uint8),),
        lambda x: (np.float32(200), np.int32(2000)),
    ),
    Case(
        "a product of int8, and a sum onto a first value",
        "def f(int8(N) X) -> (P, S) { P *=! X(i)  S = X(0)  S += X(i) }",
        (filled(4, 100, np.int8),),
        lambda x: (np.int32(10**8), np.int32(500)),
    ),
    Case(
        "a dot product of int8",
        "def f(int8(N) X, int8(N) W) -> (int O, float F) { O +=! X(i) * W(i)  F +=! X(i) * W(i) }",
        (filled(4, 100, np.int8),) * 2,
        lambda x, w: (np.int32(40000), np.float32(40000)),
    ),
    Case(
        "bytes wrap only when they are stored or cast",
        "def f(byte(N) A, byte(N) B) -> (Mean, Distance, Sum, Wrapped, IsLess) { Mean(i) = (A(i) + B(i)) / 2"
        "  Distance(i) = abs(A(i) - B(i))  Sum(i) = A(i) + B(i)  Wrapped(i) = int(byte(A(i) + B(i)))"
        "  IsLess(i) = A(i) + B(i) < B(i) }",
        (BYTES, OTHER_BYTES),
        lambda a, b: ((a.astype(np.int32) + b) // 2, np.uint8([100, 247, 0, 1]), a + b, np.int32(a + b), a < 0),
    ),
    Case(
        "a negative difference of bytes does not win a maximum",
        "def f(byte(N) A, byte(N) B) -> (M) { M max=! A(i) - B(i) }",
        (BYTES, OTHER_BYTES),
        lambda a, b: np.uint8(100),
    ),
    Case(
        "bytes in a subscript do not wrap",
        "def f(float(M) X, byte(N) A, byte(N) B) -> (Y) { Y(i) = X(A(i) + B(i)) }",
        (f32(511), BYTES, OTHER_BYTES),
        lambda x, a, b: x[a.astype(int) + b],
    ),
    Case(
        "sizes, indices and integer scalars beside a double",
        "def f(double(N) X, int n) -> (A, B, C, D, double(N) E) { A(i) = X(i) / sqrt(N)  B(i) = 1.0 / N * X(i)"
        "  C(i) = X(i) * pow(10000, -2.0 * i / N)  D(i) = X(i) * t where t = log(n)  E(i) = sqrt(i) }",
        (DOUBLES, 3),
        lambda x, n: (x / np.sqrt(7), x / 7, x * 10000 ** (-2 * STEPS / 7), x * np.log(3), np.sqrt(STEPS)),
    ),
    Case(
        "the cures of the refusals",
        "def f(double(N) X, double(M) Y) -> (Half, Floor, Total, Between, Bracketed, double(2) S, Dot) {"
        "  Half(i) = 1.0 / 2 * X(i)  Floor(i) = float(i / 2) * X(i)  Total = double(0.0)  Total += X(i) * 1e50"
        "  Between(i) = 1 < X(i) && X(i) < 2  Bracketed(i) = (1 < X(i)) < 1"
        "  S(0) +=! X(i)  S(1) += Y(i)  Dot +=! X(i) * Y(i) where i in 0:M }",
        (DOUBLES, DOUBLES[:3]),
        lambda x, y: (
            *(x / 2, STEPS // 2 * x, x.sum() * 1e50, (x > 1) & (x < 2), x <= 1),
            *(np.array([x.sum(), y.sum()]), x[:3] @ y),
        ),
    ),
]

SIGNATURE = "def f(float(N) X, float(M) Y, double(N) D, int64(N) L, int(N) I, int n) -> (O) {\n"
# The statements, of which the last is refused, and a part of the cure.
TRAPS = [
    ("O(i) = 1 / 2 * X(i)", "1.0 / 2"),
    ("O(i) = pow(10000, -2 * i / N) * X(i)", "1.0 / 2"),
    ("O(i) = pow(X(i), 1 / 3)", "1.0 / 2"),
    ("O(i) = X(i) * (1 - i / N)", "float(i / 2)"),
    ("O(i) = X(i) > I(i) / n", "1.0 / 2"),
    ("O(i) = X(i) > 0 ? X(i) : 1 / 2", "1.0 / 2"),
    ("O(i) = sqrt(I(i) / n)", "1.0 / 2"),
    ("O(i) = X(i) * t where t = 1 / N", "1.0 / 2"),
    ("O(i) = X(i)\nO(i) += 1 / 2", "1.0 / 2"),
    ("O = 0.0\nO += D(i)", "float64(0.0)"),
    ("O = -inf\nO max= D(i)", "cast"),
    ("O(i) = 0.0 where i in 0:N\nO(i) = D(i)", "Declare"),
    ("O = 0\nO += L(i)", "int64(0)"),
    ("O(i) = 1 < X(i) < 4", "&&"),
    ("O(i) = 0 <= i < N ? X(i) : 0", "&&"),
    ("O(i) = X(i) == Y(i) == 1", "&&"),
    ("O +=! 1 where k in 0:N", "delete"),
    ("O(i) +=! X(i) where k in 0:3", "delete"),
    ("O *=! 2 where k in 0:n", "delete"),
    ("O +=! 1 where exists X(i)", "delete"),
    ("O(i) = 0.0 where i in 0:2\nO(0) +=! X(i)\nO(1) +=! Y(i)", "Drop the `!`"),
    ("O(i) = X(i)\nO(i) +=! X(i) * Y(k)", "Drop the `!`"),
    ("O +=! X(i)\nO +=! Y(i)", "Drop the `!`"),
    ("O(i) = 0.0 where i in 0:2  O(0) +=! X(i)\nO(1) max=! X(i)", "to start from -inf"),
    ("O = 0.0\nO max=! X(i)", "Drop the `!`"),
    ("O +=! X(i) * Y(i)", "where i in 0:3"),
    ("O max=! X(i) - Y(i)", "where i in 0:3"),
    ("T(i) = X(i) * Y(i)  O +=! T(i)", "where i in 0:3"),
    ("T(i) = X(i) - Y(i)  U(j, k) = T(k) * D(j)  O(j) max=! U(j, k)", "where i in 0:3"),
]
