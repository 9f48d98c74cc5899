"""The arguments of each program of programs.tc."""

from collections.abc import Callable
from typing import Any

import numpy as np

Random = np.random.Generator


def normal(rng: Random, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def gates(rng: Random, *shape: int) -> np.ndarray:
    return rng.uniform(0.8, 1, shape).astype(np.float32)


def letters(rng: Random, *shape: int) -> np.ndarray:
    return rng.integers(0, 4, shape, np.int32)


def starts(rng: Random, rows: int, usual: int) -> np.ndarray:
    """Of rows whose lengths have a long tail, as those of graphs and of texts do."""
    lengths = rng.lognormal(0, 1, rows)
    return np.concatenate([[0], np.cumsum(np.round(lengths * usual / lengths.mean()))]).astype(np.int32)


def sparse(rng: Random, rows: int, usual: int, columns: int, *width: int) -> list[np.ndarray]:
    start = starts(rng, rows, usual)
    column = rng.integers(0, columns, start[-1], np.int32)
    in_rows = np.lexsort((column, np.repeat(np.arange(rows), np.diff(start))))
    return [start, column[in_rows], normal(rng, start[-1]), normal(rng, columns, *width)]


def selective(rng: Random, steps: int, channels: int, state: int) -> list[np.ndarray]:
    step, decay = 1 - gates(rng, steps, channels), -np.abs(normal(rng, channels, state))
    return [normal(rng, steps, channels), step, decay, normal(rng, steps, state), normal(rng, steps, state)]


def segments(rng: Random, rows: int, usual: int, *width: int) -> list[np.ndarray]:
    start = starts(rng, rows, usual)
    return [start, normal(rng, start[-1], *width)]


def jagged(rng: Random, rows: int, usual: int, width: int) -> list[np.ndarray]:
    start, keys = segments(rng, rows, usual, width)
    return [start, normal(rng, rows, width) / 8, keys, normal(rng, *keys.shape)]


INPUTS: dict[str, Callable[[Random], list[Any]]] = {
    "moving_average": lambda rng: [normal(rng, 256, 4096), 0.1],
    "advantages": lambda rng: [normal(rng, 1000, 500), normal(rng, 1000, 500), 0.99, 0.95],
    "long_recurrence": lambda rng: [gates(rng, 1_000_000), normal(rng, 1_000_000)],
    "running_sum": lambda rng: [normal(rng, 1_000_000)],
    "selective_scan": lambda rng: selective(rng, 1024, 256, 16),
    "gated_attention": lambda rng: [make(rng, 8, 512, 64) for make in (normal, normal, gates, normal)],
    "time_warping": lambda rng: [normal(rng, 2000), normal(rng, 3000)],
    "edit_distance": lambda rng: [letters(rng, 200, 150), letters(rng, 200, 120)],
    "heat_rod": lambda rng: [normal(rng, 1_000_000), 50],
    "heat_plate": lambda rng: [normal(rng, 1000, 1000), 50],
    "sparse_vector": lambda rng: sparse(rng, 50_000, 20, 50_000),
    "sparse_matrix": lambda rng: sparse(rng, 10_000, 20, 10_000, 64),
    "segment_sum": lambda rng: segments(rng, 2000, 30, 64),
    "returns": lambda rng: [normal(rng, 2000, 256), rng.random((2000, 256)) < 0.01, 0.99],
    "running_peak": lambda rng: [normal(rng, 1_000_000)],
    "resonator": lambda rng: [normal(rng, 1_000_000), 1.2, -0.6],
    "resonators": lambda rng: [normal(rng, 100, 10_000), 1.2, -0.6],
    "gated_cell": lambda rng: [normal(rng, 200, 16, 128), *normal(rng, 2, 128, 128) / 16],
    "jagged_attention": lambda rng: jagged(rng, 500, 60, 64),
    "segment_softmax": lambda rng: segments(rng, 10_000, 50),
}

# The same, for some amount of work: the length of one sequence, or the stored entries.
SCALED: dict[str, Callable[[Random, int], list[Any]]] = {
    "long_recurrence": lambda rng, times: [gates(rng, 200_000 * times), normal(rng, 200_000 * times)],
    "sparse_vector": lambda rng, times: sparse(rng, 20_000, 10 * times, 20_000),
}
