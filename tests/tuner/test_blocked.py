"""Searches on a machine that is busy or full for a time, with made-up timings and a made-up clock."""

import threading

import pytest

from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.tuner.measure.measurer import Outcome
from polyevo.tuner.search import loop, patience
from polyevo.tuner.trials import Budget
from tests.conftest import ASSUME_QUIET
from tests.tuner.test_search import TASK, Past, Simulated, landscape, tune

DEFAULT = Space(specialize_workload(TASK.workload), TASK.device).default()


def quick(values):
    return landscape(values) / 1e6


class Hindered(Simulated):
    """It is blocked while `is_blocked(now)`. It is also the search's event for cancelling, whose waits pass at once."""

    def __init__(self, monkeypatch, is_blocked, obstacle="busy", seconds=quick, again=None):
        super().__init__(seconds, again)
        self.is_blocked, self.obstacle, self.cancelled = is_blocked, obstacle, threading.Event()
        self.is_set = self.cancelled.is_set
        for module in loop, patience:
            monkeypatch.setattr(module, "time", self)

    def wait(self, seconds):
        self.now += seconds

    sleep = wait

    def _outcome(self, values, seconds):
        if self.is_blocked(self.now):
            return Outcome(self.obstacle, message=f"The cause is {self.obstacle}.")
        return super()._outcome(values, seconds)

    def tune(self, history=None, observer=None, **changes):
        return tune(self, history, observer, self, strategy="random", **changes)


def is_refusal(tuning, stop="blocked", cause="The cause is"):
    is_explained = cause in tuning.reason and "Nothing is stored" in tuning.reason
    return (tuning.best, tuning.keep, tuning.speedup, tuning.stop) == (None, False, None, stop) and is_explained


@pytest.mark.parametrize("obstacle", ["busy", "shortage"])
def test_blocked_candidates_are_tried_again_and_are_no_failures(monkeypatch, obstacle):
    phases = []
    calm = Hindered(monkeypatch, lambda now: False).tune()
    machine = Hindered(monkeypatch, lambda now: now % 3 < 0.6, obstacle)
    tuning = machine.tune(observer=lambda progress: phases.append(progress.phase))
    assert {trial.digest for trial in tuning.trials} == {trial.digest for trial in calm.trials}
    assert tuning.trials[0].options == DEFAULT
    assert (tuning.keep, tuning.stop, tuning.speedup) == (True, "trials", calm.speedup)
    assert "blocked" in phases


@pytest.mark.parametrize(
    ("budget", "obstacle", "waited"),
    [(Budget(100), "busy", 100), (Budget(None, 24), "busy", 30), (Budget(100), "shortage", 10), (Budget(1), "busy", 2)],
)
def test_the_waiting_has_an_end(monkeypatch, budget, obstacle, waited):
    machine = Hindered(monkeypatch, lambda now: True, obstacle)
    tuning = machine.tune(budget=budget)
    assert is_refusal(tuning) and not tuning.trials
    assert 0.9 * waited <= machine.now <= waited + 8  # the first batch and the last take four seconds each


@pytest.mark.parametrize("budget", [Budget(20), Budget(None, 24)])
def test_good_trials_without_clean_finals_store_nothing(monkeypatch, budget):
    machine = Hindered(monkeypatch, lambda now: now > 4)
    tuning = machine.tune(budget=budget)
    assert is_refusal(tuning) and len(tuning.trials) == 16
    assert machine.now < (budget.seconds or 36) + 2.5


def test_the_finals_wait_for_a_burst_to_pass(monkeypatch):
    tuning = Hindered(monkeypatch, lambda now: 6 < now < 20).tune()
    assert (tuning.keep, tuning.stop, len(tuning.trials)) == (True, "trials", 24)


def test_a_search_that_had_to_wait_leaves_its_finals_time_to(monkeypatch):
    machine = Hindered(monkeypatch, lambda now: 10 < now < 40 or now > 53)
    assert machine.tune(budget=Budget(60)).keep


def test_a_default_that_was_hardly_challenged_is_not_stored(monkeypatch):
    machine = Hindered(monkeypatch, lambda now: 0.3 < now < 19)
    assert is_refusal(machine.tune(budget=Budget(20)))


@pytest.mark.parametrize("stop", ["cancelled", "interrupted"])
def test_a_search_that_is_stopped_on_a_busy_machine_ends_soon_and_stores_nothing(monkeypatch, stop):
    def observe(progress):
        if progress.phase == "blocked" and not machine.cancelled.is_set():
            machine.cancelled.set()
            if stop == "interrupted":
                raise KeyboardInterrupt

    machine = Hindered(monkeypatch, lambda now: now > 3)
    assert is_refusal(machine.tune(observer=observe, budget=Budget(600)), stop)
    assert machine.now < 12


def test_a_resumed_search_with_false_times_stores_only_what_the_finals_find(monkeypatch):
    history = Past()
    Hindered(monkeypatch, lambda now: False, seconds=lambda v: 265e-3 if v == DEFAULT else 1e-3).tune(history)
    assert is_refusal(Hindered(monkeypatch, lambda now: True).tune(history))
    resumed = Hindered(monkeypatch, lambda now: False, seconds=lambda v: 0.9e-3 if v == DEFAULT else 1e-3).tune(history)
    assert (resumed.best.options, resumed.speedup, resumed.keep) == (DEFAULT, 1, True)


def test_finals_in_which_the_default_is_far_slower_than_before_decide_nothing(monkeypatch):
    monkeypatch.delenv(ASSUME_QUIET)
    machine = Hindered(monkeypatch, lambda now: False, seconds=lambda v: 1, again=lambda v: 200 if v == DEFAULT else 1)
    assert is_refusal(machine.tune(), cause="200 times slower")


def test_a_gain_that_the_search_never_saw_must_show_twice(monkeypatch):
    default_times = iter([1.4])
    machine = Hindered(
        monkeypatch,
        lambda now: False,
        seconds=lambda values: 1 if values == DEFAULT else 0.95,
        again=lambda values: next(default_times, 1) if values == DEFAULT else 0.95,
    )
    assert machine.tune().speedup == pytest.approx(1 / 0.95)
