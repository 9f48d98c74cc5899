"""What the tuner and the lookup rely on in a search space."""

import math
import random

import pytest

from polyevo.polyhedral.genes import AUTO
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from tests.dsl.sizing import sized
from tests.polyhedral.harness import DEVICE, verify

LAYER = "def f(float(N, K) A, float(M, K) B) -> (C) { T(i, j) +=! A(i, k) * B(j, k); C(i, j) = fmax(T(i, j), 0) }"
PROGRAMS = {
    "layer": sized(LAYER, N=37, M=50, K=1003),
    "softmax": sized("def f(float(N, K) X) -> (Y) { S(i) +=! exp(X(i, k)); Y(i, k) = exp(X(i, k)) / S(i) }", N=5, K=70),
    "scatter": sized("def f(float(N, K) X, int(N) I) -> (float(3, K) Y) { Y(I(i), k) +=! X(i, k) }", N=9, K=21),
    "scalar": sized("def f(float a) -> (Y) { Y() = a + 1 }"),
}


@pytest.fixture(params=PROGRAMS)
def program(request):
    return PROGRAMS[request.param]


def any_values(space, seed):
    rng = random.Random(seed)
    return {name: rng.choice(gene.choices) for name, gene in space.genes.items() if rng.random() < 0.6}


def is_valid(space, values):
    return set(values) == set(space.genes) and all(space.genes[name].offers(value) for name, value in values.items())


def test_resolving_twice_changes_nothing(program):
    space = Space(program, DEVICE)
    for seed in range(25):
        resolved = space.resolve(any_values(space, seed))
        assert is_valid(space, resolved)
        assert space.resolve(resolved) == resolved


def test_resolved_values_give_the_same_right_text(program):
    space = Space(program, DEVICE)
    for values in {}, any_values(space, 0), any_values(space, 1):
        assert generate(program, DEVICE, space.resolve(values)) == verify(program, values)


def test_seeds_are_distinct_and_begin_with_the_default(program):
    space = Space(program, DEVICE)
    seeds = space.seeds()
    assert seeds[0] == space.default()
    assert all(is_valid(space, seed) and seeds.count(seed) == 1 for seed in seeds)


def test_a_pin_holds_in_every_seed_and_sample():
    space, pin = Space(PROGRAMS["layer"], DEVICE), {"s0.vector": "i2", "s0.pack0": True, "s0.rows": 5}
    for values in (*space.seeds(pin), *(space.sample(seed, pin) for seed in range(5))):
        assert is_valid(space, values) and pin.items() <= values.items()


def test_samples_and_mutations_follow_their_seed():
    first, second = Space(PROGRAMS["layer"], DEVICE), Space(PROGRAMS["layer"], DEVICE)
    assert first.sample(1) == second.sample(1) != first.sample(2)
    child = first.mutate(first.sample(1), random.Random(3))
    assert child == second.mutate(second.sample(1), random.Random(3)) != first.sample(1)


def test_mutations_are_resolved(program):
    space, rng = Space(program, DEVICE), random.Random(0)
    values = space.default()
    for _ in range(10):
        values = space.mutate(values, rng)
        assert is_valid(space, values) and space.resolve(values) == values


def test_valid_options_are_adapted_to_themselves(program):
    space = Space(program, DEVICE)
    assert space.adapt(space.sample(0)) == (space.sample(0), [])


@pytest.mark.parametrize("junk", [None, -1, 0, 1, 10**30, True, 2.5, math.nan, "", "i99", "all", [1], {"a": 1}])
def test_junk_is_adapted_and_borrowed(junk):
    space = Space(PROGRAMS["layer"], DEVICE)
    values = {**dict.fromkeys(space.genes, junk), "unknown": junk}
    adapted, notes = space.adapt(values)
    assert is_valid(space, adapted) and is_valid(space, space.borrow(values))
    changed = {name for name in values if name not in space.genes or not space.genes[name].offers(junk)}
    assert {note.split()[0] for note in notes} == changed


def test_a_size_is_adapted_to_the_nearest_choice():
    adapted, _ = Space(PROGRAMS["layer"], DEVICE).adapt({"s0.unroll": 7, "s0.tile.i0": 4096})
    assert (adapted["s0.unroll"], adapted["s0.tile.i0"], adapted["s0.rows"]) == (8, "all", AUTO)


@pytest.mark.parametrize("sizes", [{"N": 3, "M": 100, "K": 7}, {"N": 1, "M": 1, "K": 9}, {"N": 0, "M": 5, "K": 5}])
def test_options_from_another_shape_compute_the_right_values(sizes):
    other = sized(LAYER, **sizes)
    verify(other, Space(other, DEVICE).borrow(Space(PROGRAMS["layer"], DEVICE).sample(0)))


def test_features_are_finite_and_of_one_length():
    vectors = [Space(program, DEVICE).features({}) for program in PROGRAMS.values()]
    assert len({len(vector) for vector in vectors}) == 1
    assert all(math.isfinite(value) for vector in vectors for value in vector)
