"""A model of speed, learned from the search's own trials, that picks the children worth measuring."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.tuner.search.lineages import Lineages
from polyevo.tuner.trials import Trial, Values

Array = NDArray[Any]

_BEST_TRIALS, _RECENT_TRIALS = 150, 150  # that it learns from, so that it stays quick in a long search
# In shares of the best speed: how far two candidates may lie apart for each cause.
_LEVEL, _LINEAGE, _GENES, _FEATURES, _NOISE = 0.3, 0.1, 0.15, 0.1, 0.03
_TRUST, _DOUBT = 0.6, 0.3  # in the planner's estimate: the share of its differences that is real, give or take
_GENE_REACH, _FEATURE_REACH = 5.0, 12.0  # over which distance candidates cease to be alike
_LEAST_SHARE, _STRUCTURAL_SHARE = 0.02, 0.3  # that a gene counts with, beside its stage's share of the time
_VARIANT_DISTANCE = 0.7  # between the variants of a lineage
_OPTIMISM = 0.8  # standard deviations


@dataclass(frozen=True)
class _Described:
    lineage: str
    variant: str
    places: list[int]  # of its values among their genes' choices
    features: list[float]
    cycles: float


class CostModel:
    """A Gaussian process that starts from the planner's estimate, and predicts the share of the best speed.

    Candidates are alike where they agree in the genes of the stages that take long, or in the optimizer's features.
    So one trial already teaches what its change is worth, and a change that none has tried stays uncertain.
    """

    def __init__(self, lineages: Lineages) -> None:
        self._lineages, self._space = lineages, lineages.space
        self._described: dict[frozenset[object], _Described] = {}

    def pick(self, trials: Sequence[Trial], children: Sequence[Values], count: int) -> list[tuple[Values, float]]:
        """The children that may well be the fastest, each with its predicted seconds. Some trial must be right."""
        ranked = sorted(trials, key=lambda trial: trial.seconds or math.inf)
        best = ranked[0].seconds or math.inf
        trials = list({trial.number: trial for trial in (*ranked[:_BEST_TRIALS], *trials[-_RECENT_TRIALS:])}.values())
        speeds = np.array([best / trial.seconds if trial.seconds else 0.0 for trial in trials])
        means, covariances = self._posterior([trial.options for trial in trials], speeds, children)
        picked: dict[int, float] = {}
        for _ in range(min(count, len(children))):
            hopes = means + _OPTIMISM * np.sqrt(np.maximum(covariances.diagonal(), 0))
            hopes[list(picked)] = -np.inf
            choice = int(hopes.argmax())
            picked[choice] = best / max(float(means[choice]), 0.01)
            # Its trial will settle much about the children that are like it.
            shared = covariances[choice]
            covariances = covariances - np.outer(shared, shared) / (shared[choice] + _NOISE**2)
        return [(children[choice], seconds) for choice, seconds in picked.items()]

    def _posterior(self, known: Sequence[Values], speeds: Array, unknown: Sequence[Values]) -> tuple[Array, Array]:
        """The first of the known is the fastest."""
        everyone = [(frozenset(each.items()), each) for each in (*known, *unknown)]
        self._described = {key: self._described.get(key) or self._describe(each) for key, each in everyone}
        described = [self._described[key] for key, _ in everyone]
        cycles = np.array([each.cycles for each in described])
        estimates = np.minimum(cycles[0] / cycles, 1.1) - 1
        features = np.array([each.features for each in described])
        distances = np.array([np.minimum(np.abs(features - row), 2).sum(axis=1) for row in features])
        kernel = _LEVEL**2 + _DOUBT**2 * np.outer(estimates, estimates)
        kernel += _FEATURES**2 * np.exp(-distances / _FEATURE_REACH)
        for lineage in dict.fromkeys(each.lineage for each in described):
            members = [place for place, each in enumerate(described) if each.lineage == lineage]
            distances = self._gene_distances(everyone[members[0]][1], [described[place] for place in members])
            kernel[np.ix_(members, members)] += _LINEAGE**2 + _GENES**2 * np.exp(-distances / _GENE_REACH)
        prior, count = 0.9 + _TRUST * estimates, len(known)
        weights = np.linalg.solve(kernel[:count, :count] + _NOISE**2 * np.eye(count), kernel[:count, count:]).T
        means = prior[count:] + weights @ (speeds - prior[:count])
        return means, kernel[count:, count:] - weights @ kernel[:count, count:]

    def _gene_distances(self, leader: Values, members: Sequence[_Described]) -> Array:
        cycles = self._space.cycles(leader)
        variants = np.array([each.variant for each in members])
        distances: Array = _VARIANT_DISTANCE * (variants[:, None] != variants)
        columns = np.array([each.places for each in members]).T
        for gene, places in zip(self._lineages.genes(leader), columns, strict=True):
            kind, steps = gene.locus.kind, np.abs(places[:, None] - places)
            share = cycles.get(gene.locus.stage, 0) / (math.fsum(cycles.values()) or 1)
            weight = share + (_STRUCTURAL_SHARE if kind.is_structural else _LEAST_SHARE)
            distances += weight * np.minimum(steps / (2 if kind.is_ordered else 1), 1)
        return distances

    def _describe(self, values: Values) -> _Described:
        genes, space = self._lineages.genes(values), self._space
        places = [gene.choices.index(own) if gene.offers(own := values.get(gene.locus.name)) else -2 for gene in genes]
        lineage, cycles = self._lineages.name(values), 1 + math.fsum(space.cycles(values).values())
        return _Described(lineage, space.variant(values).name, places, space.features(values), cycles)
