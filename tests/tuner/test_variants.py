"""The search in a tree of variants, on the real space but with made-up timings."""

import itertools
import random
from dataclasses import replace

import pytest

from polyevo._core.errors import ArgumentError
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import specialize_workload, workload_of
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.tuner.pins import checked_pin
from polyevo.tuner.search import loop
from polyevo.tuner.search.evolution import Evolution
from polyevo.tuner.search.lineages import Lineages
from polyevo.tuner.trials import Budget, Task, Trial
from tests.tuner.programs import workload
from tests.tuner.test_search import TASK, Past, Simulated, tune

BANDED = "def f(float(N, N) A, float(N, D) V) -> (Y) { Y(s, d) +=! (t <= s ? A(s, t) : 0) * V(t, d) }"
RUNNING = "def f(float(T) X) -> (Y) { Y(t) +=! X(u) where t in 0:T, u in 0:t + 1 }"
MASKED, SCANNED = workload(BANDED, (512, 512), (512, 16)), workload(RUNNING, (8192,))


@pytest.fixture(scope="module")
def space():
    return Space(specialize_workload(MASKED), TASK.device)


def variants(tuning):
    return [trial.options["variant"] for trial in tuning.trials]


def test_the_variants_come_first_and_the_search_follows_the_one_that_proves_fastest(space):
    measurer = Simulated(lambda values: 1 if values["variant"] == "as_written" else 2)
    tuning = tune(measurer, workload=MASKED, budget=Budget(None, 14))
    ranked = [each.name for each in sorted(space.variants, key=lambda each: -each.gain)]
    assert variants(tuning)[: len(ranked)] == ranked and ranked[0] != "as_written"
    assert variants(tuning)[-8:].count("as_written") >= 5
    assert all(trial.options == space.resolve(trial.options) for trial in tuning.trials)
    assert [line.split() for line in str(tuning).splitlines()[1:]] == [["variant", ranked[0], "->", "as_written"]]


@pytest.mark.parametrize("strategy", ["genetic", "random"])
def test_a_hopeless_variant_is_tried_only_while_all_else_fails(strategy):
    changes = {"workload": SCANNED, "budget": Budget(None, 10), "strategy": strategy}
    assert "as_written" not in variants(tune(**changes))
    rescued = tune(Simulated(lambda values: values["variant"] == "as_written" or None), **changes)
    assert rescued.best.options["variant"] == "as_written"


@pytest.mark.parametrize(("name", "crosses"), [("masks", True), ("masks2", True), ("as_written", False)])
def test_genes_cross_within_a_lineage_and_no_further(space, name, crosses, monkeypatch):
    monkeypatch.setattr(Space, "mutate", lambda self, values, rng: values)
    mother, father = space.resolve({"variant": "masks"}), space.sample(1, {"variant": name})
    trials = [Trial(number, 0, each, "ok", 1) for number, each in enumerate([mother, father])]
    children = list(itertools.islice(Evolution(Lineages(space), [], random.Random(0)).children(trials), 60))
    assert all(child.keys() in (mother.keys(), father.keys()) for child in children)
    assert any(child.keys() == mother.keys() and child not in (mother, father) for child in children) == crosses


@pytest.mark.parametrize(
    ("pin", "name"),
    [
        ({"s0.unroll": 2}, "as_written"),
        ({"s0.unroll": "auto"}, "as_written"),
        ({"masks2:unroll": 2}, "masks2"),
        ({"variant": "auto"}, "masks"),
    ],
)
def test_a_pin_holds_the_search_to_its_variant(space, pin, name):
    unroll = next(gene for gene in space.genes if gene.startswith("masks2:") and gene.endswith("unroll"))
    pin = {gene.replace("masks2:unroll", unroll): value for gene, value in pin.items()}
    history = Past(space.resolve({"variant": "masks2" if name != "masks2" else "masks"}))
    tuning = tune(history=history, workload=MASKED, budget=Budget(None, 3), pin=pin)
    assert variants(tuning) == [name] * 3


def test_pins_of_two_variants_are_refused_and_the_only_variant_may_be_named(space):
    with pytest.raises(ArgumentError, match="one variant only"):
        checked_pin(space, {"variant": "masks", "s0.unroll": 2})
    plain = Space(specialize_workload(TASK.workload), TASK.device)
    assert checked_pin(plain, {"variant": "as_written"}) == {}
    with pytest.raises(ArgumentError, match="the only one here is 'as_written'"):
        checked_pin(plain, {"variant": "masks"})


def test_options_from_before_there_were_variants_mean_the_program_as_written(space):
    old = {"s0.unroll": 2}
    tuning = tune(history=Past(old), workload=MASKED, budget=Budget(None, 2))
    assert tuning.trials[1].options == space.resolve({"variant": "as_written", **old})
    assert "as_written" not in variants(tune(history=Past(nearest=[old]), workload=SCANNED, budget=Budget(None, 8)))


@pytest.mark.slow
def test_a_range_is_tuned_across_variants():
    ranged = workload_of(load_programs(BANDED)["f"], {"N": (100, 600), "D": 4})
    tuning = loop.tune(replace(Task(ranged, host_device()), budget=Budget(None, 3)))
    assert [trial.status for trial in tuning.trials] == ["ok"] * 3 and len(set(variants(tuning))) > 1
    assert tuning.tuned_range.is_sound()
