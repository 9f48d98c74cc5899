"""Each program in examples/, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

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
    return distances.argmin(1).astype(np.int32), distances.min(1)


def heat_step(u, rate):
    following = u.copy()
    following[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return following


def bytes_of(*shape):
    return rng.integers(-128, 128, shape, dtype=np.int8)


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
