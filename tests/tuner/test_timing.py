"""The statistics of timing, on a simulated machine."""

import contextlib
import random

import pytest

from polyevo.tuner.measure import timing
from polyevo.tuner.measure.contention import Busy


class Machine:
    """Its clock moves only when a kernel runs. `pace` gives the slowdown at each moment."""

    def __init__(self, monkeypatch, pace=lambda now: 1):
        self.now = 0.0
        self.pace = pace
        monkeypatch.setattr(timing, "time", self)

    def perf_counter(self):
        self.now += 1e-6
        return self.now

    def reader(self, seconds):
        def call():
            self.now += seconds * self.pace(self.now)

        return lambda: timing.reading(call)


def bursts(seed):
    """For a quarter of the time, another process takes a core."""
    return lambda now: 6 if random.Random(f"{seed} {int(now / 0.02)}").random() < 0.25 else 1


def test_short_calls_are_batched_so_that_the_clock_does_not_count(monkeypatch):
    assert Machine(monkeypatch).reader(2e-7)() == pytest.approx(2e-7, rel=0.03)


def test_the_first_call_only_warms_up(monkeypatch):
    machine = Machine(monkeypatch, lambda now: 4 if now < 1e-3 else 1)
    assert machine.reader(2e-3)() == pytest.approx(2e-3, rel=0.01)


def test_a_slowdown_that_lasts_leaves_ratios_alone(monkeypatch):
    machine = Machine(monkeypatch, lambda now: 1 if now < 0.2 else 1.8)
    timer = timing.PairedTimer(machine.reader(1e-3))
    ratios = [timer.ratio(machine.reader(8e-4), best_ratio=0.8) for _ in range(20)]
    assert ratios == pytest.approx([0.8] * 20, rel=0.01)


def test_bursts_of_other_work_leave_ratios_alone(monkeypatch):
    machine = Machine(monkeypatch, bursts(0))
    timer = timing.PairedTimer(machine.reader(3e-4))
    ratios = [timer.ratio(machine.reader(3e-4), best_ratio=1) for _ in range(100)]
    assert min(ratios) > 0.99  # none is flattered
    assert sum(ratio > 1.01 for ratio in ratios) <= 3


def test_a_lucky_record_does_not_stand():
    lucky = iter([0.7e-3] * 9)
    assert timing.PairedTimer(lambda: 1e-3).ratio(lambda: next(lucky, 1e-3), best_ratio=0.9) == pytest.approx(1)
    assert timing.PairedTimer(lambda: 1e-3).ratio(lambda: 0.7e-3, best_ratio=0.9) == pytest.approx(0.7)


def test_slow_candidates_are_read_less_often():
    def readings(seconds):
        taken = []
        timing.PairedTimer(lambda: 1e-3).ratio(lambda: taken.append(seconds) or seconds, best_ratio=1)
        return len(taken)

    assert readings(1e-3) > readings(1.5e-3) > readings(5e-3) > readings(0.5) == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_race_tells_close_rivals_apart_under_noise(monkeypatch, seed):
    machine = Machine(monkeypatch, lambda now: bursts(seed)(now) * (1 + now / 10))
    times = timing.race([machine.reader(seconds) for seconds in (1.02e-4, 1e-4, 1.04e-4)], seconds=2)
    assert [each / times[1] for each in times] == pytest.approx([1.02, 1, 1.04], rel=0.005)
    assert 1e-4 < times[1] < 1.2e-4
    assert 1.9 < machine.now < 2.1


@pytest.mark.parametrize(("calm_from", "is_decided"), [(0.6, True), (1.5, False)])
def test_a_race_needs_whole_rounds_but_outlasts_a_busy_spell(monkeypatch, calm_from, is_decided):
    machine = Machine(monkeypatch)

    def threaded():
        if 0.01 < machine.now < calm_from:
            machine.now += 0.3
            raise Busy
        return machine.reader(1e-4)()

    with contextlib.nullcontext() if is_decided else pytest.raises(Busy):
        assert timing.race([threaded, machine.reader(2e-4)], seconds=1) == pytest.approx([1e-4, 2e-4], rel=0.03)
    assert machine.now < 1.31
