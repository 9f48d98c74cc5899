"""Breeding, with DEAP: the fittest trials are selected, crossed and mutated."""

import contextlib
import random
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from deap import algorithms, base
from deap.tools import crossover, selection

from polyevo._core.errors import InternalError
from polyevo._core.records import GeneValue
from polyevo.polyhedral.variants.catalog import VARIANT
from polyevo.polyhedral.variants.variant import Variant
from polyevo.tuner.search.lineages import Lineages
from polyevo.tuner.trials import Trial, Values

_ELITE_PLACES = (6, 3)  # that the fastest trials have among the parents
_WITHIN_REACH = 1.3  # times the best time: the fastest trial of such a variant is a parent too
_TOURNAMENTS = 10
_LARGEST_TOURNAMENT = 200
_CROSSOVER = 0.3  # of the children; the others are mutants
_WITHIN_STAGES = 0.4  # of the crossovers
_INHERITED = 0.6  # the chance that a child gets one of its father's changes
_OTHER_VARIANT = 0.08  # of the mutations
_FURTHER_STEP = 0.3  # the chance that a mutation goes on


class _ThreadRandom(threading.local):
    """Stands in for the `random` module, from which DEAP's operators draw: they take no generator.

    A search draws from its own, so it neither disturbs other threads' numbers, nor is disturbed by them.
    """

    _generator: Any = random

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    @contextlib.contextmanager
    def drawing_from(self, rng: random.Random) -> Iterator[None]:
        self._generator = rng
        try:
            yield
        finally:
            self._generator = random


_deap_random = algorithms.random = crossover.random = selection.random = _ThreadRandom()


class _Fitness(base.Fitness):  # type: ignore[misc]
    weights = (-1.0,)  # seconds


class _Individual(dict[str, GeneValue]):
    def __init__(self, values: Values, seconds: float | None = None) -> None:
        super().__init__(values)
        self.fitness = _Fitness((seconds,) if seconds else ())


class Evolution:
    def __init__(self, lineages: Lineages, contenders: Sequence[Variant], rng: random.Random) -> None:
        self._lineages, self._space = lineages, lineages.space
        self._contenders = contenders
        self._rng = rng
        self._toolbox = base.Toolbox()
        self._toolbox.register("clone", _Individual)
        self._toolbox.register("mate", self._mate)
        self._toolbox.register("mutate", self._mutate)

    def children(self, trials: Sequence[Trial]) -> Iterator[Values]:
        """Endless, and not yet repaired. All right trials so far compete to be parents, so the best are never lost."""
        population = [_Individual(trial.options, trial.seconds) for trial in trials if trial.seconds]
        elites = self._elites(selection.selBest(population, len(population)))
        # Tournaments grow with the population, so that their winners stay among the best dozen or so.
        entrants = max(3, min(len(population) // 5, _LARGEST_TOURNAMENT))
        while population:
            with _deap_random.drawing_from(self._rng):
                parents = elites + selection.selTournament(population, _TOURNAMENTS, entrants)
                try:
                    (child,) = algorithms.varOr(parents, self._toolbox, 1, _CROSSOVER, 1 - _CROSSOVER)
                except InternalError:  # a step that the optimizer cannot plan is not taken
                    child = parents[0]
            yield dict(child)

    def _elites(self, ranked: Sequence[_Individual]) -> list[_Individual]:
        """A variant that starts a little behind may have more to gain."""
        fastest = [each for each, places in zip(ranked, _ELITE_PLACES, strict=False) for _ in range(places)]
        near = [each for each in ranked if each.fitness.values[0] <= _WITHIN_REACH * ranked[0].fitness.values[0]]
        return [*fastest, *{each.get(VARIANT): each for each in reversed(near)}.values()]

    def _mate(self, mother: _Individual, father: _Individual) -> tuple[_Individual, _Individual]:
        """The mother gets some of the changes that the father has made to the default, so that their gains add up.

        A stage's genes depend on one another, so they mostly travel together. None travels to another lineage.
        """
        variant = self._space.variant(mother)
        donor, default = self._lineages.moved(father, variant), self._space.resolve({VARIANT: variant.name})
        is_within = self._rng.random() < _WITHIN_STAGES
        groups: dict[str, list[str]] = {}
        for gene in self._lineages.genes(mother):
            if (name := gene.locus.name) in donor and name in mother:
                groups.setdefault(name if is_within else gene.locus.stage, []).append(name)
        changed = [group for group in groups.values() if any(donor[name] != default[name] for name in group)]
        strands = [[{name: parent[name] for name in group} for group in changed] for parent in (mother, donor)]
        pieces, _ = crossover.cxUniform(*strands, indpb=_INHERITED)
        child = _Individual({**mother, **{name: value for piece in pieces for name, value in piece.items()}})
        # Near relatives often give back one of themselves.
        return (self._mutate(child)[0] if child in (mother, father) else child), father

    def _mutate(self, individual: _Individual) -> tuple[_Individual]:
        values = dict(individual)
        others = [each for each in self._contenders if each is not self._space.variant(values)]
        if others and self._rng.random() < _OTHER_VARIANT:
            (variant,) = self._rng.choices(others, [each.gain for each in others])
            values = self._lineages.moved(values, variant)
            if len(values) > 1:  # otherwise this is that variant's default, which has had its trial
                return (_Individual(values),)
        values = self._space.mutate(values, self._rng)
        while self._rng.random() < _FURTHER_STEP:
            values = self._space.mutate(values, self._rng)
        return (_Individual(values),)
