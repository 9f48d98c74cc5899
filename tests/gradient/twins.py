"""Programs with recurrences, blocks, ragged ranges and calls, each with the PyTorch code that it means."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

rng = np.random.default_rng(0)


class Twin(NamedTuple):
    source: str
    arguments: tuple
    peer: object  # of `torch`, then of the arguments


def normal(*shape):
    return rng.standard_normal(shape)


def scan(torch, start, step, items):
    states = [start]
    for item in items:
        states.append(step(states[-1], item))
    return torch.stack(states[1:])


def selective_scan(torch, u, dt, a, b, c):
    states = scan(
        torch, 0 * a, lambda h, t: (dt[t, :, None] * a).exp() * h + (dt[t] * u[t])[:, None] * b[t], range(len(u))
    )
    return torch.einsum("tdn,tn->td", states, c)


def table(torch, rows, columns, entry):
    """`entry(cells, i, j)` sees the earlier cells."""
    cells = {}
    for i, j in np.ndindex(rows, columns):
        cells[i, j] = entry(cells, i, j)
    return torch.stack(list(cells.values())).reshape(rows, columns)


def warping(torch, x, y):
    far = x.new_tensor(np.inf)

    def entry(d, i, j):
        best = d.get((i - 1, j), far).minimum(d.get((i, j - 1), far).minimum(d.get((i - 1, j - 1), far)))
        return (x[i] - y[j]) ** 2 + (best if i or j else 0)

    return table(torch, len(x), len(y), entry)[-1, -1]


def soft_paths(torch, w):
    zero = w.new_zeros(())
    return table(torch, *w.shape, lambda d, i, j: w[i, j] + d.get((i - 1, j), zero).logaddexp(d.get((i, j - 1), zero)))


def second_order(torch, x, a, lag):
    y = []
    for t in range(len(x)):
        y.append(x[t] + (a * y[t - 1] * y[t - lag].cos() if t >= lag else 0))
    return torch.stack(y)


def tree(torch, x):
    y = [x[0]]
    for i in range(1, len(x)):
        y.append(x[i] * y[(i - 1) // 2].sin())
    return torch.stack(y)


def heat(torch, u, rate, steps):
    for _ in range(steps):
        u = torch.cat([u[:1], u[1:-1] + rate * (u[:-2] - 2 * u[1:-1] + u[2:]), u[-1:]])
    return u


def lstm(torch, x, w):
    h = c = x.new_zeros(x.shape[1], w.shape[1])
    out = []
    for each in x:
        keep, new = (h @ w.T + each).chunk(2, 1)
        c = keep.sigmoid() * c + new.tanh()
        out.append(h := c.tanh())
    return torch.stack(out), c


def relaxation(torch, x, sweeps):
    u = list(x)
    for _, i in np.ndindex(sweeps, len(x) - 2):
        u[i + 1] = (u[i] * u[i + 2]).sin() + u[i + 1]
    return torch.stack(u)


def cholesky(torch, a):
    return torch.linalg.cholesky(a.tril() + a.tril(-1).T)


def elimination(torch, a):
    for k in range(len(a)):
        update = torch.outer(a[k + 1 :, k], a[k, k + 1 :]) / a[k, k]
        a = a - torch.nn.functional.pad(update, (k + 1, 0, k + 1, 0))
    return a


def inner_state(torch, x, w):
    out = []
    for row in x:
        s = row
        for _ in range(3):
            s = (s * w).sin()
        out.append(s * s)
    return torch.stack(out)


def forces(torch, x, steps):
    others = ~torch.eye(len(x), dtype=bool)
    for _ in range(steps):
        gaps = (x[:, None] - x)[others].reshape(len(x), -1)
        x = x + (gaps / (gaps * gaps).sqrt() ** 3).sum(1) / 100
    return x


def by_rows(torch, start, row):
    return torch.stack([row(r, slice(low, high)) for r, (low, high) in enumerate(pairwise(start))])


def viterbi(torch, emit, move):
    best = emit[0]
    for each in emit[1:]:
        best = (best[:, None] + move).amax(0) + each
    return best.amax()


START = np.int32([0, 2, 2, 7])
DOMINANT = normal(5, 5) / 4 + 3 * np.eye(5)

RECURRENCES = {
    "moving average": Twin(
        "def f(double(B, T) X, double a) -> (Y) { Y(b, t) = t == 0 ? X(b, t) : a * X(b, t) + (1 - a) * Y(b, t - 1) }",
        (normal(3, 9), 0.3),
        lambda torch, x, a: scan(torch, x[:, 0], lambda y, each: a * each + (1 - a) * y, x.T).T,
    ),
    "running maximum from the end": Twin(
        "def f(double(T) X) -> (Y) { Y(t) = t == T - 1 ? X(t) : max(X(t), Y(t + 1)) }",
        (normal(9),),
        lambda torch, x: x.flip(0).cummax(0).values.flip(0),
    ),
    "running product with a zero": Twin(
        "def f(double(T) X) -> (Y) { Y(t) = X(t) * (t > 0 ? Y(t - 1) : 1) }",
        (np.array([2, 0.5, 0, 3, -1]),),
        lambda torch, x: x.cumprod(0),
    ),
    "selective scan": Twin(
        """def f(double(T, D) U, double(T, D) Dt, double(D, N) A, double(T, N) B, double(T, N) C) -> (Y) {
            H(t, d, n) = (t > 0 ? exp(Dt(t, d) * A(d, n)) * H(t - 1, d, n) : 0) + Dt(t, d) * U(t, d) * B(t, n)
            Y(t, d) +=! H(t, d, n) * C(t, n) }""",
        (normal(7, 5), abs(normal(7, 5)), -abs(normal(5, 3)), normal(7, 3), normal(7, 3)),
        selective_scan,
    ),
    "nonlinear, read by a product": Twin(
        """def f(double(T, D) X, double(D) W, double(K, D) V) -> (Y) {
            H(t, d) = tanh(X(t, d) + (t > 0 ? W(d) * H(t - 1, d) : 0))
            Y(t, k) +=! H(t, d) * V(k, d) }""",
        (normal(6, 4), normal(4), normal(3, 4)),
        lambda torch, x, w, v: scan(torch, 0 * w, lambda h, each: (each + w * h).tanh(), x) @ v.T,
    ),
    "second order": Twin(
        """def f(double(T) X, double a, int lag) -> (Y) {
            Y(t) = X(t) + (t >= lag ? a * Y(t - 1) * cos(Y(t - lag)) : 0) }""",
        (normal(11), 0.7, 3),
        second_order,
    ),
    "time warping": Twin(
        """def f(double(N) X, double(M) Y) -> (Cost) {
            D(i, j) = (X(i) - Y(j)) * (X(i) - Y(j)) + (i == 0 && j == 0 ? 0 : min(i > 0 ? D(i - 1, j) : inf,
                min(j > 0 ? D(i, j - 1) : inf, i > 0 && j > 0 ? D(i - 1, j - 1) : inf)))
            Cost = D(N - 1, M - 1) }""",
        (np.round(normal(6)), np.round(normal(8))),  # with ties
        warping,
    ),
    "soft paths": Twin(
        """def f(double(N, M) W) -> (D) {
            D(i, j) = W(i, j) + log(exp(i > 0 ? D(i - 1, j) : 0) + exp(j > 0 ? D(i, j - 1) : 0)) }""",
        (normal(4, 5),),
        soft_paths,
    ),
    "many read one": Twin(
        """def f(double(T, N) X) -> (Last) {
            Y(t, n) = X(t, n) * (t > 0 ? sin(Y(t - 1, 0)) + Y(t - 1, n) : 1)
            Last(n) = Y(T - 1, n) }""",
        (normal(5, 3),),
        lambda torch, x: scan(torch, x[0], lambda y, each: each * (y[0].sin() + y), x[1:])[-1],
    ),
    "a tree": Twin(
        "def f(double(N) X) -> (Y) { Y(i) = i == 0 ? X(0) : X(i) * sin(Y((i - 1) / 2)) where i in 0:N }",
        (normal(10),),
        tree,
    ),
}

BLOCKS = {
    "heat": Twin(
        """def f(double(N) X, double rate, int steps) -> (U) { U(i) = X(i)
            for t in 0:steps {
                V(i) = i == 0 || i == N - 1 ? U(i) : U(i) + rate * (U(i - 1) - 2 * U(i) + U(i + 1)) where i in 0:N
                U(i) = V(i) } }""",
        (normal(9), 0.2, 4),
        heat,
    ),
    "no steps": Twin(
        "def f(double(N) X, int steps) -> (U) { U(i) = 2 * X(i)  for t in 1:steps { U(i) = sin(U(i)) } }",
        (normal(4), 0),
        lambda torch, x, steps: 2 * x,
    ),
    "recurrent layer": Twin(
        """def f(double(T, B, D) X, double(D, D) W) -> (double(T, B, D) H) {
            for t in 0:T {
                Z(b, n) +=! (t > 0 ? H(t - 1, b, k) : 0) * W(n, k) where b in 0:B
                H(t, b, n) = tanh(Z(b, n) + X(t, b, n)) } }""",
        (normal(5, 2, 4), normal(4, 4)),
        lambda torch, x, w: scan(torch, 0 * x[0], lambda h, each: (h @ w.T + each).tanh(), x),
    ),
    "gates and two states": Twin(
        """def f(double(T, B, 2 * D) X, double(2 * D, D) W) -> (double(T, B, D) Y, double(B, D) C) {
            H(b, d) = double(0) where b in 0:B, d in 0:D
            for t in 0:T {
                Z(b, n) +=! H(b, k) * W(n, k)
                Z(b, n) += X(t, b, n)
                C(b, d) = sigmoid(Z(b, d)) * C(b, d) + tanh(Z(b, d + D))
                H(b, d) = tanh(C(b, d))
                Y(t, b, d) = H(b, d) } }""",
        (normal(4, 2, 6), normal(6, 3)),
        lstm,
    ),
    "substitution": Twin(
        """def f(double(N, N) L, double(N) B) -> (double(N) X) {
            for t in 0:N { X(t) = B(t)  X(t) += -L(t, k) * X(k) where k in 0:t  X(t) = X(t) / L(t, t) } }""",
        (DOMINANT, normal(5)),
        lambda torch, a, b: torch.linalg.solve(a.tril(), b),
    ),
    "Cholesky": Twin(
        """def f(double(N, N) A) -> (double(N, N) L) {
            for j in 0:N {
                S(i) +=! L(i, k) * L(j, k) where k in 0:j
                L(i, j) = (A(i, j) - S(i)) / sqrt(A(j, j) - S(j)) where i in j:N } }""",
        (DOMINANT,),
        cholesky,
    ),
    "elimination in place": Twin(
        """def f(double(N, N) X) -> (A) { A(i, j) = X(i, j)
            for k in 0:N { A(i, j) += -A(i, k) * A(k, j) / A(k, k) where i in k + 1:N, j in k + 1:N } }""",
        (DOMINANT,),
        elimination,
    ),
    "nested sweeps": Twin(
        """def f(double(N) X, int sweeps) -> (U) { U(i) = X(i)
            for s in 0:sweeps { for p in 1:N - 1 { U(p) = sin(U(p - 1) * U(p + 1)) + U(p) } } }""",
        (normal(6), 3),
        relaxation,
    ),
    "a state within a step": Twin(
        """def f(double(T, D) X, double(D) W) -> (double(T, D) Y) {
            for t in 0:T { S(d) = X(t, d)  for r in 0:3 { S(d) = sin(S(d) * W(d)) }  Y(t, d) = S(d) * S(d) } }""",
        (normal(3, 4), normal(4)),
        inner_state,
    ),
    "chunks": Twin(
        """def f(double(N) X, int C) -> (double(N) Y) { Carry = double(1)
            for c in 0:(N + C - 1) / C {
                Y(i) = X(i) * Carry where i in c * C:min((c + 1) * C, N)
                Carry += X(c * C + k) where k in 0:min(C, N - c * C) } }""",
        (normal(10), 4),
        lambda torch, x, c: torch.cat([x[at : at + c] * (1 + x[:at].sum()) for at in range(0, len(x), c)]),
    ),
    "lookups": Twin(
        """def f(double(V, D) E, int(T) Ids) -> (H) { H(d) = E(0, d)
            for t in 0:T { H(d) = sin(H(d)) * E(Ids(t), d) } }""",
        (normal(3, 4), np.int32([2, 0, 2, 1])),
        lambda torch, e, ids: scan(torch, e[0], lambda h, at: h.sin() * e[at], ids)[-1],
    ),
    "best path": Twin(
        """def f(double(T, S) Emit, double(S, S) Move) -> (Score) { Best(s) = Emit(0, s)
            for t in 1:T { Next(s) max=! Best(r) + Move(r, s)  Best(s) = Next(s) + Emit(t, s) }
            Score max=! Best(s) }""",
        (normal(5, 3), normal(3, 3)),
        viterbi,
    ),
    "largest few": Twin(
        """def f(double(B, V) X, int K) -> (double(B, K) Top) { Left(b, v) = X(b, v)
            for k in 0:K {
                At(b) argmax=! Left(b, v)
                Top(b, k) = X(b, At(b))
                Left(b, v) = v == At(b) ? -inf : Left(b, v) } }""",
        (normal(2, 7), 3),
        lambda torch, x, k: x.topk(k).values,
    ),
    "no force on itself": Twin(
        """def f(double(N) Start, int steps) -> (X) { X(i) = Start(i)
            for t in 0:steps {
                R(i, j) = sqrt((X(i) - X(j)) * (X(i) - X(j)))
                F(i) +=! i != j ? (X(i) - X(j)) / (R(i, j) * R(i, j) * R(i, j)) : 0
                X(i) += F(i) / 100 } }""",
        (np.array([0.0, 1, 2.5, 4]), 3),
        forces,
    ),
    "a recurrence in a block": Twin(
        """def f(double(N) X) -> (U) { U(i) = X(i)
            for t in 0:2 { S(i) = U(i) + (i > 0 ? S(i - 1) : 0)  U(i) = sin(S(i)) } }""",
        (normal(5),),
        lambda torch, x: x.cumsum(0).sin().cumsum(0).sin(),
    ),
}

RANGES = {
    "sparse rows": Twin(
        """def f(int(R) Start, int(Z) Column, double(Z) Value, double(N, D) X) -> (Y) {
            Y(r, d) +=! Value(j) * X(Column(j), d) where j in Start(r):Start(r + 1) }""",
        (START, np.int32([1, 4, 0, 1, 2, 3, 4]), normal(7), normal(5, 3)),
        lambda torch, start, column, value, x: by_rows(torch, start, lambda r, at: value[at] @ x[column[at]]),
    ),
    "ranges that overlap, or are reversed": Twin(
        """def f(double(N) X, int(B) Low, int(B) High, double(B) W) -> (Y) {
            Y(b) *=! X(j) + W(b) where j in Low(b):High(b) }""",
        (normal(6), np.int32([0, 1, 4]), np.int32([4, 5, 2]), normal(3)),
        lambda torch, x, low, high, w: torch.stack([(x[a:b] + c).prod() for a, b, c in zip(low, high, w, strict=True)]),
    ),
    "softmax of segments": Twin(
        """def f(int(R) Start, double(Z) X, double(Z, D) V) -> (Y) {
            S(j) = sin(X(j))
            Top(r) max=! S(j) where j in Start(r):Start(r + 1)
            Sum(r) +=! exp(S(j) - Top(r)) where j in Start(r):Start(r + 1)
            Y(r, d) +=! exp(S(j) - Top(r)) / Sum(r) * V(j, d) where j in Start(r):Start(r + 1) }""",
        (START, normal(8), normal(8, 3)),
        lambda torch, start, x, v: by_rows(torch, start, lambda r, at: x[at].sin().softmax(0) @ v[at]),
    ),
    "lengths": Twin(
        "def f(double(B, T) X, int(B) Length) -> (Y) { Y(b) +=! X(b, t) * X(b, t) where t in 0:Length(b) }",
        (normal(3, 5), np.int32([5, 0, 2])),
        lambda torch, x, length: (x * x * (torch.arange(5) < length[:, None])).sum(1),
    ),
    "window": Twin(
        """def f(double(N) X, int W) -> (Y) {
            Y(i) max=! X(j) * X(i) where i in 0:N, j in max(0, i - W + 1):i + 1 }""",
        (normal(9), 3),
        lambda torch, x, w: torch.stack([(x[max(0, i - w + 1) : i + 1] * x[i]).amax() for i in range(len(x))]),
    ),
    "window cut at both ends": Twin(
        "def f(double(N) X) -> (Y) { Y(i) +=! X(j) * X(i) where i in 0:N, j in max(0, i - 2):min(N, i + 3) }",
        (normal(7),),
        lambda torch, x: torch.outer(x, x).tril(2).triu(-2).sum(1),
    ),
    "a range that is not convex": Twin(
        "def f(double(N) X) -> (Y) { Y(i) +=! X(j) * X(i) where i in 0:N, j in min(i, 2):max(i, 2) + 1 }",
        (normal(6),),
        lambda torch, x: torch.stack([x[min(i, 2) : max(i, 2) + 1].sum() * x[i] for i in range(len(x))]),
    ),
}

OTHERS = {
    "the value at a place": Twin(
        """def f(double(B, V) X, double(V) W) -> (Y, int(B) At) {
            At(b) argmin=! X(b, v)  Y(b) = X(b, At(b)) * W(At(b)) }""",
        (normal(3, 5), normal(5)),
        lambda torch, x, w: x.amin(1) * w[x.argmin(1)],
    ),
    "nibbles": Twin(
        "def f(uint8(N) W, double(2 * N) X) -> (Y) { Y +=! ((W(k / 2) >> 4 * (k % 2) & 15) - 8) * X(k) }",
        (np.uint8([7, 200, 91]), normal(6)),
        lambda torch, w, x: (torch.stack([w & 15, w >> 4], 1).ravel().double() - 8) @ x,
    ),
    "calls": Twin(
        """def square(double x) -> (y) { y = x * x }
        def running<T>(T(..., N) X) -> (Y) { Y(..., n) = X(..., n) + (n > 0 ? Y(..., n - 1) : 0) }
        def f(double(B, N) X, double(N) W) -> (Y) {
            S = running(X)  V = running(W)  Y(b, n) = square(S(b, n)) * V(n) }""",
        (normal(2, 5), normal(5)),
        lambda torch, x, w: x.cumsum(1) ** 2 * w.cumsum(0),
    ),
}

TWINS = RECURRENCES | BLOCKS | RANGES | OTHERS
