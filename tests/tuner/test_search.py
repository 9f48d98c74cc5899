"""The search, on the real space but with made-up timings."""

import hashlib
import json
import random
import threading
import zlib
from collections import Counter
from dataclasses import replace

import pytest

from polyevo._core.errors import ArgumentError, InternalError
from polyevo._core.records import Device, Options
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.genes import AUTO, SPACE_VERSION
from polyevo.polyhedral.space import Space
from polyevo.tuner.measure.measurer import Outcome
from polyevo.tuner.pins import AUTOTUNE
from polyevo.tuner.search import loop
from polyevo.tuner.trials import Budget, Task
from tests.tuner.programs import TMM, workload

TASK = Task(workload(TMM, (96, 200), (160, 200)), Device("cpu", "test", "avx2", 2), Budget(None, 24))


@pytest.fixture(scope="module")
def space():
    return Space(specialize_workload(TASK.workload), TASK.device)


def landscape(values):
    """Each gene's value costs a fixed, arbitrary factor."""
    seconds = 1e-3
    for item in values.items():
        seconds *= 1 + zlib.crc32(repr(item).encode()) / 2**32
    return seconds


class Simulated:
    """A measurer, and the clock that it moves: a trial takes a quarter of a second."""

    toolchain = "simulated"
    width = 1

    def __init__(self, seconds=landscape, again=None, text=lambda values: values):
        self.seconds = seconds
        self.again = again or seconds
        self.text = text
        self.now = 0.0

    def monotonic(self):
        return self.now

    def measure(self, batch, cancel):
        end = self.now + (1e9 if batch.seconds is None else batch.seconds)
        for place, values in enumerate(batch.candidates):
            if cancel.is_set() or (self.now >= end and (batch.known or place)):
                return
            self.now += 0.25
            yield self._outcome(values, self.seconds(values))

    def compare(self, candidates, seconds):
        self.now += seconds
        return [self._outcome(values, self.again(values)) for values in candidates]

    def _outcome(self, values, seconds):
        digest = hashlib.sha256(json.dumps(self.text(values), sort_keys=True).encode()).hexdigest()
        status, message = ("ok", "") if seconds else ("wrong", "it is wrong")
        return Outcome(status, seconds, message, digest, self.now - 0.25, self.now)


class Past:
    def __init__(self, best=None, nearest=(), trials=(), on_record=lambda trial: None):
        self.stored = best and Options(best, SPACE_VERSION)
        self.neighbours = [Options(values, SPACE_VERSION) for values in nearest]
        self.recorded = list(trials)
        self.on_record = on_record

    def best(self):
        return self.stored

    def nearest(self, limit):
        return self.neighbours[:limit]

    def trials(self):
        return list(self.recorded)

    def record(self, trial):
        self.recorded.append(trial)
        self.on_record(trial)


def tune(measurer=None, history=None, observer=None, cancel=None, **changes):
    return loop.tune(replace(TASK, **changes), history, observer, cancel, measurer or Simulated())


def a_gene_to_pin(space):
    default = space.default()
    return next(
        {name: value}
        for name, gene in space.genes.items()
        for value in gene.choices
        if value not in (AUTO, default[name]) and space.resolve({name: value})[name] == value
    )


@pytest.mark.parametrize("strategy", ["genetic", "random"])
@pytest.mark.parametrize("count", [1, 6, 13, 40])
def test_a_budget_of_trials_is_met_exactly_in_six_generations(space, strategy, count):
    history = Past()
    tuning = tune(history=history, budget=Budget(None, count), strategy=strategy)
    assert [trial.number for trial in tuning.trials] == list(range(count))
    assert list(tuning.trials) == history.recorded
    assert len({trial.digest for trial in tuning.trials}) == count
    assert len({trial.generation for trial in tuning.trials}) >= min(count, 6)
    assert tuning.trials[0].options == tuning.default.options == space.default()
    assert tuning.best.seconds <= 1.01 * min(trial.seconds for trial in tuning.trials)
    assert (tuning.stop, tuning.keep, tuning.toolchain) == ("trials", True, "simulated")


@pytest.mark.parametrize("budget", [Budget(5), Budget(20, trials=100_000)])
def test_a_budget_of_seconds_includes_the_finals(monkeypatch, budget):
    measurer = Simulated(lambda values: landscape(values) / 1e6)
    monkeypatch.setattr(loop, "time", measurer)
    tuning = tune(measurer, budget=budget)
    assert measurer.now == pytest.approx(budget.seconds, abs=0.3)
    assert tuning.stop == "seconds"
    assert tuning.trials[-1].generation >= 5


def test_a_seed_fixes_the_search_whatever_others_draw():
    def options(tuning):
        return [trial.options for trial in tuning.trials]

    state = random.getstate()
    first = tune(seed=1)
    assert random.getstate() == state
    assert options(tune(seed=1, observer=lambda _: random.random())) == options(first)
    assert options(tune(seed=2)) != options(first)


def test_both_strategies_start_from_the_same_seeds():
    genetic, chance = ([t.options for t in tune(strategy=s).trials if not t.generation] for s in ("genetic", "random"))
    assert genetic == chance
    assert len(genetic) > 1


@pytest.mark.slow
def test_evolution_beats_chance_and_its_model_learns():
    genetic, chance = (
        [tune(strategy=strategy, seed=seed, budget=Budget(None, 96)) for seed in range(3)]
        for strategy in ("genetic", "random")
    )
    assert sum(tuning.best.seconds for tuning in genetic) < 0.85 * sum(tuning.best.seconds for tuning in chance)
    late = [trial for tuning in genetic for trial in tuning.trials if trial.generation >= 3]
    picked, others = (sorted(t.seconds for t in late if bool(t.predicted_seconds) is flag) for flag in (True, False))
    assert picked[len(picked) // 2] < others[len(others) // 2]


def test_equal_texts_are_not_trials_and_the_space_runs_out():
    tuning = tune(Simulated(text=lambda values: zlib.crc32(repr(sorted(values.items())).encode()) % 5))
    assert len(tuning.trials) == 5
    assert tuning.stop == "exhausted"
    assert "ran out" in tuning.reason


def test_candidates_that_cannot_be_planned_do_not_end_the_search(monkeypatch):
    resolve = Space.resolve

    def flawed(self, values):
        if len(values) == len(self.genes) and zlib.crc32(repr(values).encode()) % 3 == 0:
            raise InternalError("an illegal schedule")
        return resolve(self, values)

    monkeypatch.setattr(Space, "resolve", flawed)
    assert [len(tune(strategy=strategy).trials) for strategy in ("genetic", "random")] == [24, 24]


def test_pins_hold_in_every_trial(space):
    pin = a_gene_to_pin(space)
    free = next(name for name in space.genes if name not in pin)
    assert all(pin.items() <= trial.options.items() for trial in tune(pin={**pin, free: AUTOTUNE}).trials)


def test_pinning_every_gene_leaves_one_trial(space):
    pin = {name: gene.choices[0] for name, gene in space.genes.items()}
    tuning = tune(pin=pin)
    assert ([trial.options for trial in tuning.trials], tuning.stop) == ([pin], "exhausted")


def test_a_pinned_result_slower_than_the_default_is_not_kept(space):
    tuning = tune(Simulated(lambda values: 1 if values == space.default() else 2), pin=a_gene_to_pin(space))
    assert tuning.best is not None
    assert not tuning.keep
    assert "not stored" in tuning.reason


def test_bad_pins_are_named(space):
    name = next(iter(space.genes))
    with pytest.raises(ArgumentError, match=f"Did you mean `{name}`"):
        tune(pin={name + "x": 1})
    with pytest.raises(ArgumentError, match="its choices are"):
        tune(pin={name: 12345})


@pytest.mark.parametrize("fields", [(None, None), (0, None), (float("nan"), 1), (1, 0), (1, 2.5), (1, True), ("1", 1)])
def test_bad_budgets_are_refused(fields):
    with pytest.raises(ArgumentError):
        Budget(*fields)


def test_a_lucky_timing_loses_the_finals(space):
    default = space.default()
    tuning = tune(Simulated(lambda v: 1 if v == default else 0.5, again=lambda v: 1 if v == default else 1.2))
    assert tuning.best == tuning.default
    assert tuning.keep


def test_a_finalist_that_fails_its_second_check_is_not_kept(space):
    default = space.default()
    tuning = tune(Simulated(lambda v: 1 if v == default else 0.5, again=lambda v: 1 if v == default else None))
    assert tuning.best.options == default


def test_a_search_in_which_all_fail_says_why():
    tuning = tune(Simulated(lambda values: None), budget=Budget(3600))
    assert (tuning.best, tuning.keep, tuning.stop) == (None, False, "stalled")
    assert f"{len(tuning.trials)} wrong" in tuning.reason
    assert "it is wrong" in tuning.reason


def test_a_wrong_default_does_not_end_the_search(space):
    tuning = tune(Simulated(lambda values: None if values == space.default() else 1))
    assert (tuning.default.status, tuning.best.status, tuning.speedup) == ("wrong", "ok", None)


def test_only_a_search_without_a_count_stops_early(monkeypatch):
    monkeypatch.setattr(loop, "_STALL_TRIALS", 20)
    flat = Simulated(lambda values: 1e-3)
    assert tune(flat, strategy="random", budget=Budget(3600)).stop == "stalled"
    assert len(tune(flat, strategy="random", budget=Budget(3600, 150)).trials) == 150


def test_the_stored_best_and_the_neighbours_are_tried_first(space):
    stored, neighbour = space.sample(101), space.sample(102)
    tuning = tune(Simulated(lambda v: 0.5 if v == stored else 1), Past(stored, [neighbour]), budget=Budget(None, 32))
    founders = [trial.options for trial in tuning.trials if trial.generation == 0]
    assert space.borrow(neighbour) in founders
    assert tuning.best.options == stored


@pytest.mark.parametrize("seconds", [0.5, 0.995])
def test_a_stored_best_that_there_was_no_trial_for_stays(space, seconds):
    stored = space.sample(101)
    assert not tune(Simulated(lambda v: seconds if v == stored else 1), Past(stored), budget=Budget(None, 1)).keep


@pytest.mark.parametrize("after", [1, 9, 24])
def test_a_cancelled_search_keeps_its_best_and_resumes_to_exactly_its_budget(after):
    cancel = threading.Event()
    history = Past(on_record=lambda trial: trial.number + 1 == after and cancel.set())
    first = tune(history=history, cancel=cancel)
    assert (len(first.trials), first.stop) == (after, "cancelled" if after < 24 else "trials")
    assert first.best.seconds <= 1.01 * min(trial.seconds for trial in first.trials)

    resumed = tune(history=history)
    assert resumed.trials[:after] == first.trials
    assert [trial.number for trial in history.recorded] == list(range(24))
    assert max(Counter(trial.digest for trial in resumed.trials).values()) == 1


def test_ctrl_c_twice_still_gives_a_result_but_stores_none():
    def interrupt(progress):
        if progress.trials == 10:
            raise KeyboardInterrupt

    tuning = tune(observer=interrupt)
    assert (len(tuning.trials), tuning.stop, tuning.keep) == (10, "interrupted", False)
    assert tuning.best.seconds <= tuning.default.seconds
