"""Breeding, with DEAP: the fittest trials are selected, crossed and mutated."""

import contextlib
import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from deap import algorithms, base
from deap.tools import crossover, selection

from polyevo._core.errors import InternalError
from polyevo._core.records import GeneValue
from polyevo.polyhedral.space import Space
from polyevo.tuner.trials import Trial, Values

_ELITES = 2
_ELITE_PLACES = 3  # that each elite has among the parents
_TOURNAMENTS = 14
_LARGEST_TOURNAMENT = 200
_CROSSOVER = 0.25  # of the children; the others are mutants
_WITHIN_STATEMENTS = 0.3  # of the crossovers, where there are several statements
_FURTHER_STEP = 0.4  # the chance that a mutation goes on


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
    def __init__(self, space: Space, rng: random.Random) -> None:
        self._space = space
        self._rng = rng
        self._toolbox = base.Toolbox()
        self._toolbox.register("clone", _Individual)
        self._toolbox.register("mate", self._mate)
        self._toolbox.register("mutate", self._mutate)

    def children(self, trials: Sequence[Trial]) -> Iterator[Values]:
        """Endless, and not yet repaired. All right trials so far compete to be parents, so the best are never lost."""
        population = [_Individual(trial.options, trial.seconds) for trial in trials if trial.seconds]
        elites = selection.selBest(population, _ELITES)
        # Tournaments grow with the population, so that their winners stay among the best dozen or so.
        entrants = max(3, min(len(population) // 5, _LARGEST_TOURNAMENT))
        while population:
            with _deap_random.drawing_from(self._rng):
                parents = elites * _ELITE_PLACES + selection.selTournament(population, _TOURNAMENTS, entrants)
                (child,) = algorithms.varOr(parents, self._toolbox, 1, _CROSSOVER, 1 - _CROSSOVER)
            yield dict(child)

    def _mate(self, mother: _Individual, father: _Individual) -> tuple[_Individual, _Individual]:
        """A statement's genes depend on one another, so they mostly travel together."""
        statements: dict[str, list[str]] = {}
        for name, gene in self._space.genes.items():
            statements.setdefault(gene.locus.stage, []).append(name)
        groups: Iterable[list[str]] = statements.values()
        if len(statements) < 2 or self._rng.random() < _WITHIN_STATEMENTS:
            groups = [[name] for name in self._space.genes]
        strands = [
            [{name: parent[name] for name in group if name in parent} for group in groups]
            for parent in (mother, father)
        ]
        first, second = (
            _Individual({name: value for piece in strand for name, value in piece.items()})
            for strand in crossover.cxUniform(*strands, indpb=0.5)
        )
        # Near relatives often give back one of themselves.
        return (self._mutate(first)[0] if first in (mother, father) else first), second

    def _mutate(self, individual: _Individual) -> tuple[_Individual]:
        values = dict(individual)
        with contextlib.suppress(InternalError):  # a step that the optimizer cannot plan is not taken
            values = self._space.mutate(values, self._rng)
            while self._rng.random() < _FURTHER_STEP:
                values = self._space.mutate(values, self._rng)
        return (_Individual(values),)
