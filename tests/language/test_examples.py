"""Each program in examples/, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special

import polyevo
from tests.language.cases import f32, rng, scatter, softmax
from tests.language.more_cases import correlate

FILES = sorted(Path(__file__).parents[2].glob("examples/*.tc"))


def causal_attention(q, k, v):
    scores = q @ k.mT / np.sqrt(np.float32(q.shape[2]))
    return softmax(np.where(np.tri(q.shape[1], dtype=bool), scores, -np.inf)) @ v


def rotary_embedding(x, angle):
    first, second = np.split(x, 2, axis=2)
    cos, sin = np.cos(angle)[:, None], np.sin(angle)[:, None]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=2)


def embedding_bag(table, ids):
    return np.array([table[bag[bag >= 0]].sum(0) / max(int((bag >= 0).sum()), 1) for bag in ids])


def nearest_centroid(points, centroids):
    distances = ((points[:, None] - centroids) ** 2).sum(2)
    return distances.argmin(1), distances.min(1)


def heat_step(u, rate):
    following = u.copy()
    following[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return following


def heat_equation(u, rate, steps):
    for _ in range(steps):
        u = heat_step(u, rate)
    return u


def selective_scan(u, delta, a, inward, outward, skip):
    state, y = np.zeros((len(u), *a.shape), np.float32), u * skip
    for t in range(u.shape[1]):
        state = np.exp(delta[:, t, :, None] * a) * state + (delta[:, t] * u[:, t])[..., None] * inward[:, t, None]
        y[:, t] += np.einsum("bdn,bn->bd", state, outward[:, t])
    return y


def gated_recurrence(x, gate, state):
    z, h = special.expit(gate), np.empty_like(x)
    for t in range(x.shape[1]):
        h[:, t] = state = (1 - z[:, t]) * state + z[:, t] * x[:, t]
    return h


def advantages(reward, value, done, discount, smoothing):
    advantage, later = np.empty_like(reward), 0
    for t in reversed(range(len(reward))):
        goes_on = np.float32(discount) * ~done[t]
        advantage[t] = later = reward[t] + goes_on * value[t + 1] - value[t] + goes_on * smoothing * later
    return advantage, advantage + value[:-1]


def time_warping(x, y):
    d = np.full((x.shape[1] + 1, y.shape[1] + 1, len(x)), np.inf, np.float32)
    d[0, 0] = 0
    for i, j in np.ndindex(x.shape[1], y.shape[1]):
        d[i + 1, j + 1] = abs(x[:, i] - y[:, j]) + np.min([d[i, j + 1], d[i + 1, j], d[i, j]], axis=0)
    return d[-1, -1]


def jagged_attention(q, k, v, start, sequence, longest):
    sequences = zip(*(np.split(each, start[1:-1]) for each in (q, k, v)), strict=True)
    return np.concatenate([softmax(q @ k.T / np.sqrt(np.float32(q.shape[1]))) @ v for q, k, v in sequences if len(q)])


def int4_matmul(x, packed, scale):
    weights = np.stack([packed & 15, packed >> 4], axis=2).reshape(len(packed), -1).astype(np.float32) - 8
    return x @ weights.T * scale


def top_k(x, k):
    places = np.argsort(-x, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(x, places, axis=1), places


def bytes_of(*shape):
    return rng.integers(-128, 128, shape, dtype=np.int8)


ROWS = sparse.csr_array(f32(12, 30) * (rng.random((12, 30)) < np.linspace(0, 0.8, 12)[:, None]))
LENGTHS = [5, 0, 19, 1, 8]
PACKING = np.cumsum([0, *LENGTHS], dtype=np.int32), np.repeat(np.arange(5, dtype=np.int32), LENGTHS)

EXAMPLES = {
    "linear_relu": ((f32(9, 40), f32(35, 40), f32(35)), lambda x, w, b: np.maximum(x @ w.T + b, 0)),
    "conv2d": (
        (f32(2, 3, 12, 19), f32(5, 3, 3, 3), 2, 1),
        lambda x, w, stride, pad: correlate(np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)]), w, stride),
    ),
    "max_pool": ((f32(2, 3, 7, 20), 3), lambda x, size: x[..., :6, :18].reshape(2, 3, 2, 3, 6, 3).max((3, 5))),
    "softmax": ((40 * f32(7, 50),), softmax),
    "rms_norm": ((f32(7, 50), f32(50), 1e-2), lambda x, s, eps: x / np.sqrt((x * x).mean(1)[:, None] + eps) * s),
    "causal_attention": ((f32(2, 19, 16), f32(2, 19, 16), f32(2, 19, 16)), causal_attention),
    "rotary_embedding": ((f32(5, 3, 24), f32(5, 12)), rotary_embedding),
    "embedding_bag": ((f32(6, 20), np.array([[0, 5, -1], [-1, -1, -1], [2, 2, 3]])), embedding_bag),
    "segment_sum": ((f32(50, 20), rng.integers(0, 6, 50), 7), lambda x, ids, rows: scatter(ids, x, rows)),
    "nearest_centroid": ((f32(40, 9), f32(13, 9)), nearest_centroid),
    "quantized_matmul": (
        (bytes_of(9, 70), bytes_of(20, 70), f32(9), f32(20)),
        lambda a, b, rows, columns: (a.astype(int) @ b.T).astype(np.float32) * rows[:, None] * columns,
    ),
    "heat_step": ((rng.standard_normal((11, 23)), 0.2), heat_step),
    "heat_equation": ((f32(11, 23), 0.2, 9), heat_equation),
    "selective_scan": (
        (f32(2, 33, 21), abs(f32(2, 33, 21)), -abs(f32(21, 16)), f32(2, 33, 16), f32(2, 33, 16), f32(21)),
        selective_scan,
    ),
    "gated_recurrence": ((f32(3, 40, 21), f32(3, 40, 21), f32(3, 21)), gated_recurrence),
    "advantages": ((f32(50, 11), f32(51, 11), rng.random((50, 11)) < 0.1, 0.99, 0.95), advantages),
    "time_warping": ((f32(3, 19), f32(3, 26)), time_warping),
    "csr_matmul": ((ROWS.indptr, ROWS.indices, ROWS.data, f32(30, 19)), lambda *arguments: ROWS @ arguments[-1]),
    "jagged_attention": ((f32(33, 16), f32(33, 16), f32(33, 16), *PACKING, 19), jagged_attention),
    "int4_matmul": ((f32(5, 70), bytes_of(20, 35).view(np.uint8), f32(20)), int4_matmul),
    "top_k": ((np.round(4 * f32(6, 50)), 5), top_k),
}


def test_no_example_is_missing():
    assert {path.stem for path in FILES} == set(EXAMPLES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_example(path):
    inputs, peer = EXAMPLES[path.stem]
    results = [
        each if isinstance(each, tuple) else (each,) for each in (polyevo.load(path)[path.stem](*inputs), peer(*inputs))
    ]
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=5e-5, atol=5e-5, strict=True)
