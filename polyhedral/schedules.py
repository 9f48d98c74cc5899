"""The schedules of one variant: its genes, and what the optimizer knows that helps to search them."""

import math
import operator
import random
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from polyevo._core.records import GeneValue
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.genes import AUTO, Choices, nearest
from polyevo.polyhedral.passes import Passes
from polyevo.polyhedral.pipeline import Prepared, restructure
from polyevo.polyhedral.schedule.groups import Group

Values = Mapping[str, GeneValue]
_Items = tuple[tuple[str, GeneValue], ...]

_MOST_SEEDS = 16
_MOST_TRIES = 8  # to find a mutation that has an effect
_GUESSED, _IN_STEP, _NEARBY = 0.3, 0.3, 0.8  # chances for a mutation
_LEAST_WEIGHT, _STRUCTURAL_WEIGHT = 0.02, 0.15  # of a gene, beside its stage's share of the time
_BORROWED_TILES_SLACK = 1.1  # how much worse than fresh tiles the borrowed ones may look, and still be kept


@dataclass(frozen=True)
class _Planned:
    values: Values
    plans: tuple[Any, ...]  # the back end's, for each group
    stage_cycles: Mapping[str, float]

    @property
    def cycles(self) -> float:
        return math.fsum(self.stage_cycles.values())


class Schedules:
    """Every combination of the genes' choices compiles. A value that does not fit the others moves to one that does."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self.genes = self._prepared.genes
        self._backend = self._prepared.backend
        self._structure = lru_cache(maxsize=256)(self._restructure)
        self._group_plan = lru_cache(maxsize=4096)(self._plan_group)

    def resolve(self, values: Values) -> dict[str, GeneValue]:
        """The values that take effect: the heuristics' where none is given, and AUTO for a gene without effect."""
        return dict(self._plan(values).values)

    def seeds(self, pin: Values | None = None) -> list[dict[str, GeneValue]]:
        """The default, and then the heuristics' next best guesses."""
        pin = pin or {}
        default = self._plan(pin)
        found: list[dict[str, GeneValue]] = []
        for named in ({}, *self._guesses(default)):
            seed = {**self.resolve({**named, **pin}), **pin}
            if seed not in found:
                found.append(seed)
            if len(found) == _MOST_SEEDS:
                break
        return found

    def sample(self, seed: int, pin: Values | None = None) -> dict[str, GeneValue]:
        rng, pin = random.Random(seed), pin or {}
        drawn = {name: rng.choice(gene.choices[:-1]) for name, gene in self.genes.items()}
        return {**self.resolve({**drawn, **pin}), **pin}

    def mutate(self, values: Values, rng: random.Random) -> dict[str, GeneValue]:
        """Follow a guess of the heuristics, or change a gene, and let the heuristics redo what depended on that."""
        planned = self._plan(values)
        guesses = self._guesses(planned) if rng.random() < _GUESSED else []
        for _ in range(_MOST_TRIES):
            change = guesses.pop(rng.randrange(len(guesses))) if guesses else self._random_change(planned, rng)
            loci = [self.genes[name].locus for name in change]
            kept = {n: old for n, old in planned.values.items() if not any(map(self.genes[n].locus.depends_on, loci))}
            if (child := self.resolve({**kept, **change})) != planned.values:
                return child
        return dict(planned.values)

    def adapt(self, values: Mapping[str, object]) -> tuple[dict[str, GeneValue], list[str]]:
        """Options from elsewhere as valid ones, with a note for each change. Valid options come back as they are."""
        notes = [f"{name} is not a gene here, and is dropped" for name in values if name not in self.genes]
        adapted: dict[str, GeneValue] = {}
        for name, gene in self.genes.items():
            value = values.get(name, AUTO)
            if isinstance(value, int | str) and gene.offers(value):
                adapted[name] = value
                continue
            is_size = gene.locus.kind.is_ordered and isinstance(value, int) and not isinstance(value, bool)
            adapted[name] = nearest(value, gene.choices[:-1]) if is_size and isinstance(value, int) else AUTO
            notes.append(f"{name} cannot be {value!r}, and becomes {adapted[name]!r}")
        return adapted, notes

    def borrow(self, values: Mapping[str, object]) -> dict[str, GeneValue]:
        """Options that were tuned at other sizes. Their tiles are kept only if they still suit."""
        adapted, _ = self.adapt(values)
        unsized = {name: value for name, value in adapted.items() if not self.genes[name].locus.kind.follows_sizes}
        kept, fresh = self._plan(adapted), self._plan(unsized)
        return dict((kept if kept.cycles <= _BORROWED_TILES_SLACK * fresh.cycles else fresh).values)

    def features(self, values: Values) -> list[float]:
        """Numbers that bear on speed, for a cost model. They mean the same in every workload."""
        return self._backend.features(self._plan(values).plans)

    def cycles(self, values: Values) -> Mapping[str, float]:
        return self._plan(values).stage_cycles

    def _guesses(self, planned: _Planned) -> list[Values]:
        settings = {self.genes[name].locus: value for name, value in planned.values.items()}
        changes = self._backend.alternatives(planned.plans, settings)
        return [{at.name: value for at, value in each.items() if at.name in self.genes} for each in changes]

    def _random_change(self, planned: _Planned, rng: random.Random) -> Values:
        """To a gene that has an effect, most likely of a stage that takes long. Stages alike may change in step."""
        active = [self.genes[name] for name, value in planned.values.items() if value != AUTO]
        if not active:
            return {}
        shares = [planned.stage_cycles.get(gene.locus.stage, 0.0) / (planned.cycles or 1) for gene in active]
        floors = (_STRUCTURAL_WEIGHT if gene.locus.kind.is_structural else _LEAST_WEIGHT for gene in active)
        ((gene, share),) = rng.choices(list(zip(active, shares, strict=True)), list(map(operator.add, shares, floors)))
        old = planned.values[gene.locus.name]
        new = rng.choice(gene.neighbours(old) if rng.random() < _NEARBY else gene.choices[:-1])
        alike = (
            other.locus.name
            for other, own in zip(active, shares, strict=True)
            if (other.locus.kind, other.locus.detail) == (gene.locus.kind, gene.locus.detail)
            and share / 2 <= own <= 2 * share
            and planned.values[other.locus.name] == old
            and other.offers(new)
        )
        return dict.fromkeys(alike if rng.random() < _IN_STEP else [gene.locus.name], new)

    def _plan(self, values: Values) -> _Planned:
        given = [(name, gene.locus) for name, gene in self.genes.items() if values.get(name, AUTO) != AUTO]
        structural = tuple((name, values[name]) for name, locus in given if locus.kind.is_structural)
        by_stage: dict[str, list[tuple[str, GeneValue]]] = defaultdict(list)
        for name, locus in given:
            by_stage[locus.stage].append((name, values[name]))
        with sets.compiling():
            groups, decided = self._structure(structural)
            made = {**dict.fromkeys(self.genes, AUTO), **decided}
            plans = []
            for group in groups:
                own = tuple(item for stage in group.stages for item in by_stage[stage.name])
                plan, decided = self._group_plan(group, own)
                plans.append(plan)
                made.update(decided)
        cycles = {name: each for plan in plans for name, each in self._backend.cycles(plan).items()}
        return _Planned(made, tuple(plans), cycles)

    def _restructure(self, given: _Items) -> tuple[tuple[Group, ...], Values]:
        choices = Choices(self.genes, dict(given))
        return restructure(self._prepared, choices, Passes()), choices.made

    def _plan_group(self, group: Group, given: _Items) -> tuple[Any, Values]:
        choices = Choices(self.genes, dict(given))
        return self._backend.plan(group, choices), choices.made
