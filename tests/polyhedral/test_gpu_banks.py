"""Padding against bank conflicts, as the simulator counts them."""

import pytest

from benchmarks.gpu.sass import bank_conflicts
from polyevo.polyhedral.cuda.plan.banks import BankPattern, best_pitch, conflicts
from polyevo.polyhedral.pipeline import generate
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU, PROGRAMS, verify_generated

WINDOWS = "def f(float(C, H, W) X, float(F, C, 3, 3) K) -> (Y) { Y(f, h, w) +=! X(c, h + r, w + s) * K(f, c, r, s) }"
TILED = {"s0.split": 1, "s0.shared0": True, "s0.shared1": True}


def test_the_pitch_follows_the_threads():
    down, square = BankPattern(((32, (1, 0)),), 4), BankPattern(((16, (0, 1)), (2, (1, 0))), 1)
    assert [conflicts(down, (32, pitch), 4) for pitch in (32, 36, 48)] == [28, 0, 12]
    assert [best_pitch((32, 64), 4, 68, [each]) for each in (down, square)] == [68, 80]


@pytest.mark.parametrize(
    ("source", "sizes", "genes"),
    [
        (WINDOWS, {"C": 2, "H": 8, "W": 44, "F": 4}, {"s0.x": "i2", "s0.threads.i2": 11, "s0.threads.i1": 2}),
        pytest.param(
            PROGRAMS["min_plus"][0],
            {"B": 1, "M": 32, "N": 32, "K": 48},
            {"s0.x": "i2", "s0.threads.i2": 8, "s0.threads.i1": 8, "s0.threads.i3": 1, "s0.registers.i3": 24},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["short_rows_of_threads", "copies_of_six_vectors"],
)
def test_neither_the_copies_nor_the_reads_conflict(source, sizes, genes):
    fixed = sized(source, **sizes)
    passes, found = bank_conflicts(fixed, verify_generated(fixed, generate(fixed, GPU, TILED | genes)), 0)
    assert passes and not found
