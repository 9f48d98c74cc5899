"""The local measurer, with real processes and a real compiler."""

import threading

import pytest

from polyevo._core.errors import ArgumentError
from polyevo.runtime.device import host_device
from polyevo.tuner.measure import build_pool
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.measure.measurer import Batch, Control
from tests.tuner import planted
from tests.tuner.programs import TMM, workload

RIGHT = {"variant": "right"}
WORKLOAD = workload(TMM, (7, 33), (19, 33))


@pytest.fixture(scope="module")
def measurer():
    with LocalMeasurer(WORKLOAD, host_device(), planted.generate) as measurer:
        yield measurer


def measure(measurer, *candidates, **batch):
    return list(measurer.measure(Batch(candidates, **batch), threading.Event()))


@pytest.mark.slow
@pytest.mark.parametrize("fault", planted.FAULTS)
def test_a_planted_fault_is_caught_and_costs_one_trial(measurer, fault):
    _, status, words = planted.FAULTS[fault]
    faulty, next_one = measure(measurer, {"variant": fault}, {"variant": "backwards"}, control=Control(RIGHT, 1e-5))
    assert (faulty.status, faulty.seconds) == (status, None)
    assert words in faulty.message
    assert next_one.status == "ok"
    assert next_one.seconds > 0


def test_faults_of_the_generator(measurer):
    failed, huge, right = measure(measurer, {"variant": "generator fails"}, {"variant": "huge workspace"}, RIGHT)
    assert (failed.status, huge.status, right.status) == ("failed", "rejected", "ok")
    assert "an illegal schedule" in failed.message


def test_a_generator_that_hangs_is_stopped(measurer, monkeypatch):
    measure(measurer, RIGHT)
    monkeypatch.setattr(build_pool, "_LEAST_LIMIT", 1)
    monkeypatch.setattr(build_pool, "_LIMIT_FACTOR", 0)
    (hung,) = measure(measurer, {"variant": "generator hangs"})
    assert hung.status == "timeout"
    assert "generating" in hung.message


def test_equal_texts_are_duplicates(measurer):
    twins = [{**RIGHT, "label": "twin", "idle gene": value} for value in range(3)]
    outcomes = measure(measurer, *twins)
    assert [outcome.status for outcome in outcomes] == ["ok", "duplicate", "duplicate"]
    assert measure(measurer, twins[1], known=frozenset({outcomes[0].digest}))[0].status == "duplicate"


def test_times_are_on_the_controls_scale(measurer):
    (outcome,) = measure(measurer, RIGHT, control=Control(RIGHT, 1000.0))
    assert outcome.seconds > 1  # the kernel takes microseconds


def test_the_first_trial_ends_however_short_the_time(measurer):
    candidates = [{**RIGHT, "label": f"late {number}"} for number in range(4)]
    assert [outcome.status for outcome in measure(measurer, *candidates, seconds=0)] == ["ok"]
    assert measure(measurer, *candidates[1:], seconds=0, control=Control(RIGHT, 1e-5)) == []


def test_the_finals_check_again_and_outlive_a_crash(measurer):
    variants = ["right", "crashes in the end", "skipped last step", "right"]
    outcomes = measurer.compare([{"variant": variant} for variant in variants], 0.05)
    assert [outcome.status for outcome in outcomes] == ["ok", "crashed", "wrong", "ok"]


def test_too_little_memory_is_refused_at_once():
    with pytest.raises(ArgumentError, match=r"too little memory.*GiB"):
        LocalMeasurer(workload(TMM, (2_000_000, 8), (2_000_000, 8)), host_device())


def test_memory_that_runs_out_later_is_the_same_error(monkeypatch):
    """The estimate is fooled, and the sandbox meets a real limit."""
    large = workload(TMM, (1 << 20, 1), (1 << 20, 1))
    monkeypatch.setattr("polyevo.tuner.measure.local.available_bytes", lambda: 2**62)
    with (
        LocalMeasurer(large, host_device(), planted.generate) as measurer,
        pytest.raises(ArgumentError, match="memory"),
    ):
        measure(measurer, RIGHT)
