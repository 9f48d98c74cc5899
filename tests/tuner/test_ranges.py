"""Tuning a range: its samples, the rule that shares it out, and the search."""

import itertools
import math
import random
import threading
from dataclasses import replace

import pytest

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Configuration, Device, TunedRange
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import specialize_workload, workload_at, workload_of
from polyevo.polyhedral.generated import Generated
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.measure.measurer import Batch, Control
from polyevo.tuner.requests import advice, checked_weights
from polyevo.tuner.samples import samples_of, sized_at
from polyevo.tuner.search import loop, rules
from polyevo.tuner.trials import Budget, Task, Timing, Weighted
from tests.tuner.programs import TMM
from tests.tuner.test_search import Past, Simulated

PROGRAM = load_programs(TMM)["tmm"]
PREFIX = load_programs("def f(float(T) X, int pos) -> (Y) { Y() +=! X(t) where t in 0:pos }")["f"]
RANGE = workload_of(PROGRAM, {"M": (1, 700), "K": 200, "N": 160})
TASK = Task(RANGE, Device("cpu", "test", "avx2", 2), Budget(None, 8))
SAMPLES = samples_of(RANGE)


def test_samples_are_small_large_round_and_awkward():
    sizes = [size for (size,), _ in SAMPLES.timed]
    assert {1, 2, 700} <= set(sizes) and (699,) in SAMPLES.edges
    assert any(size % 16 == 0 for size in sizes) and sum(size > 8 and size % 2 for size in sizes) >= 3
    assert max(b / a for a, b in itertools.pairwise(sizes)) <= 3


def test_samples_keep_to_the_calls_that_the_program_accepts():
    workload = workload_of(PREFIX, {"T": (0, 100)}, {"pos": (1, 4000)})
    samples = samples_of(workload)
    points = [*dict(samples.timed), *samples.edges]
    assert len(samples.timed) >= 8 and all(1 <= pos <= length for length, pos in points)
    assert advice(PREFIX, workload, TASK.device, {}).operations >= 50
    with pytest.raises(ProgramError):
        samples_of(workload, [Weighted((5, 6), 1)])


def test_many_weights_become_a_few_samples_with_most_of_the_weight():
    pairs = [({"M": 1}, 500), *(({"M": size}, 1) for size in range(201, 701))]
    timed = dict(samples_of(RANGE, checked_weights(PROGRAM, RANGE, pairs)).timed)
    assert len(timed) <= 14 and math.fsum(timed.values()) == pytest.approx(1)
    assert timed[1,] > 0.42 and sum(weight for (size,), weight in timed.items() if size > 200) > 0.42
    assert any(1 < size < 200 for (size,) in timed)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"M": 1}, "list of pairs"),
        ([{"M": 1}], "list of pairs"),
        ([({"M": 701}, 1)], "goes from 1 to 700"),
        ([({"M": 1, "K": 3}, 1)], "K is 200"),
        ([({"Q": 1}, 1)], "unknown size"),
        ([({}, 1)], "none for M"),
        ([({"M": 1}, 0)], "positive"),
        ([({"M": 1}, math.nan)], "positive"),
        ([({"M": 1}, 10**400)], "positive"),
        ([({"M": 1}, 1)] * 1001, "limit"),
    ],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(ArgumentError, match=words):
        checked_weights(PROGRAM, RANGE, weights)


def test_a_cut_goes_where_the_times_cross_and_noise_makes_none():
    weights = {(1,): 1, (100,): 1}
    parts = rules.fit([{(1,): 1, (100,): 2}, {(1,): 8, (100,): 1}], weights, ((1, 100),))
    assert [(part.candidate, part.box) for part in parts] == [(0, ((1, 31),)), (1, ((32, 100),))]
    (whole,) = rules.fit([{(1,): 1, (100,): 1.005}, {(1,): 1.005, (100,): 1}], weights, ((1, 100),))
    assert (whole.candidate, whole.box) == (0, ((1, 100),))


@pytest.mark.parametrize("seed", range(5))
def test_any_rule_tiles_its_range_with_four_candidates_at_most(seed):
    rng, workload = random.Random(seed), workload_of(PROGRAM, dict.fromkeys("MKN", (1, 300)))
    weights = {tuple(rng.randint(1, 300) for _ in range(3)): rng.random() for _ in range(16)}
    slowdowns = [{point: 1 + 3 * rng.random() for point in weights} for _ in range(7)]
    parts = rules.fit(slowdowns, weights, ((1, 300),) * 3)
    served = tuple(Configuration({}, (part.box,)) for part in parts)
    assert TunedRange(workload, served).is_sound() and 1 < len({part.candidate for part in parts}) <= 4
    assert all(each.serves(point) for each, part in zip(served, parts, strict=True) for point in part.points)


class SimulatedRange(Simulated):
    """Only vectors along the reduction suit the least sizes, and they suit no others."""

    def _outcome(self, values, seconds):
        outcome = super()._outcome(values, seconds)
        is_thin = values["s0.vector"] == "i2"
        timings = [Timing(at, 1e-6 * at[0] * (1 if is_thin == (at[0] <= 2) else 3)) for at, _ in SAMPLES.timed]
        return replace(outcome, seconds=SAMPLES.mean(timings), timings=tuple(timings)) if seconds else outcome


@pytest.fixture(scope="module")
def searched():
    history = Past()
    return loop.tune(TASK, history, measurer=SimulatedRange()), history


def test_a_search_starts_from_the_fixed_defaults_and_keeps_a_configuration_for_each_part(searched):
    tuning, _ = searched
    space = Space(specialize_workload(RANGE), TASK.device)
    thin = space.resolve(space.adapt(Space(sized_at(RANGE, (1,)), TASK.device).default())[0])
    assert thin in [trial.options for trial in tuning.trials if trial.generation == 0]
    wide, narrow = tuning.tuned_range.configurations
    assert (wide.trial, wide.boxes, narrow.values["s0.vector"], narrow.boxes) == (0, (((3, 700),),), "i2", (((1, 2),),))
    assert [tuning.tuned_range.pick(workload_at(PROGRAM, RANGE, [size])) for size in (1, 2, 3, 700)] == [1, 1, 0, 0]
    assert tuning.best.timings == tuple(Timing(at, 1e-6 * at[0]) for at, _ in SAMPLES.timed)
    assert tuning.keep and tuning.speedup == pytest.approx(3**0.2)
    assert "2 configurations" in str(tuning) and f"At 1..2: trial {narrow.trial}" in str(tuning)


def test_a_search_resumes_and_breeds_for_each_part(searched):
    first, history = searched
    longer = loop.tune(replace(TASK, budget=Budget(None, 14)), Past(trials=history.recorded), measurer=SimulatedRange())
    assert longer.trials[:8] == first.trials and len(longer.trials) == 14
    assert {trial.options["s0.vector"] == "i2" for trial in longer.trials[8:]} == {True, False}


def test_a_stored_range_stays_unless_it_is_matched(searched):
    history = Past()
    history.stored = searched[0].tuned_range
    assert not loop.tune(replace(TASK, budget=Budget(None, 1)), history, measurer=SimulatedRange()).keep
    history.recorded.clear()
    again = loop.tune(replace(TASK, budget=Budget(None, 2)), history, measurer=SimulatedRange())
    assert again.keep and again.tuned_range == history.stored


def planted(sized, device, values):
    """A product at any M, which leaves its last row out at one."""
    source = f"""
    #include <stdint.h>
    int polyevo_kernel(void *const *arguments, int threads, int64_t *fault) {{
        const float *A = arguments[0], *B = arguments[1];
        float *C = arguments[2];
        int64_t M = *(int64_t *)arguments[3];
        for (int m = 0; m < M - (M == {values["wrong at"]}); m++)
            for (int n = 0; n < 3; n++) C[3 * m + n] = A[2 * m] * B[2 * n] + A[2 * m + 1] * B[2 * n + 1];
        return 0;
    }}"""
    return Generated(source, (), 0)


def test_a_candidate_is_checked_at_each_sample_and_a_finalist_at_the_edges():
    workload = workload_of(PROGRAM, {"M": (1, 40), "K": 2, "N": 3})
    right, at_one, at_an_edge = ({"wrong at": size} for size in (-1, 1, 39))
    with LocalMeasurer(workload, host_device(), planted) as measurer:
        outcomes = list(measurer.measure(Batch([right, at_one, at_an_edge]), threading.Event()))
        assert [outcome.status for outcome in outcomes] == ["ok", "wrong", "ok"]
        assert outcomes[1].message.startswith("at the sizes 1, it left")
        assert [at for at, _ in outcomes[0].timings] == [at for at, _ in samples_of(workload).timed]
        slow = Control(right, 1000, tuple(Timing(at, 1000) for at, _ in outcomes[0].timings))
        (scaled,) = measurer.measure(Batch([{"wrong at": -2}], control=slow), threading.Event())
        assert min(seconds for _, seconds in scaled.timings) > 1  # the kernel takes microseconds
        finals = measurer.compare([right, at_an_edge], 0)
        assert [outcome.status for outcome in finals] == ["ok", "wrong"] and "sizes 39," in finals[1].message


@pytest.mark.slow
def test_a_size_at_which_nothing_can_be_checked_is_left_out():
    source = "def f(float(N) X) -> (Y) { Y() +=! X(i) * X(i) / (N - 1.0) }"
    workload = workload_of(load_programs(source)["f"], {"N": (0, 20)})
    tuning = loop.tune(Task(workload, host_device(), Budget(None, 2)))
    assert [trial.status for trial in tuning.trials] == ["ok", "ok"] and tuning.tuned_range.is_sound()
    assert min(tuning.best.timings).sizes == (2,)
