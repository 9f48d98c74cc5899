"""Which candidates to measure next."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from polyevo.polyhedral.space import Space
from polyevo.tuner.cost_model import LEAST_TRIALS, CostModel
from polyevo.tuner.evolution import Evolution
from polyevo.tuner.pins import repaired
from polyevo.tuner.trials import Task, Trial, Values

_CHILDREN_PER_PLACE = 6  # that the cost model chooses from
_UNRANKED = 0.25  # of a generation, chosen by chance, so that the model's blind spots are explored
_SAMPLES = 200  # drawn in vain before the space counts as used up


@dataclass(frozen=True)
class Proposal:
    values: Values
    predicted_seconds: float | None = None


class Proposer:
    """Gives repaired candidates that obey the pins, and never the same one twice."""

    def __init__(self, task: Task, space: Space, recorded: Sequence[Trial]) -> None:
        self._task = task
        self._space = space
        # A resumed search must not draw again what it drew at first.
        self._rng = random.Random(f"{task.seed}/{len(recorded)}")
        self._evolution = Evolution(space, self._rng)
        self._model = CostModel(space)
        self._seen = {frozenset(trial.options.items()) for trial in recorded}

    def founders(self, remembered: Sequence[Values], least: int, most: int) -> list[Proposal]:
        """The default, then what history and the heuristics suggest, in turns. Both strategies start from these."""
        default, *seeds = self._space.seeds(self._task.pin)
        mixed = (values for pair in itertools.zip_longest(remembered, seeds) for values in pair if values is not None)
        chosen = self._claim(map(Proposal, self._new([default, *mixed], most)))
        return chosen + self.random(least - len(chosen))

    def random(self, count: int) -> list[Proposal]:
        return self._claim(map(Proposal, self._new(self._samples(count + _SAMPLES), count)))

    def offspring(self, trials: Sequence[Trial], count: int) -> list[Proposal]:
        is_ranked = len(trials) >= LEAST_TRIALS and any(trial.seconds for trial in trials)
        wanted = count * (_CHILDREN_PER_PLACE if is_ranked else 1)
        broods = (self._evolution.children(trials, count) for _ in range(4 * wanted // count))
        children = self._new(itertools.chain.from_iterable(broods), wanted)
        if is_ranked and len(children) > count:
            unranked = int(count * _UNRANKED + self._rng.random())
            # Strangers compete with the children, in case the model has learned of a better region.
            rivals = self._new([*children[unranked:], *self._samples(count // 2)], len(children) + count)
            rivals = [values for values in rivals if values not in children[:unranked]]
            picked = self._model.pick(trials, rivals, count - unranked, self._rng.getrandbits(32))
            chosen = self._claim([*itertools.starmap(Proposal, picked), *map(Proposal, children[:unranked])])
        else:
            chosen = self._claim(map(Proposal, children))
        return chosen + self.random(count - len(chosen))

    def _samples(self, count: int) -> Iterator[Values]:
        return (self._space.sample(self._rng.getrandbits(32), self._task.pin) for _ in range(count))

    def _new(self, candidates: Iterable[Values], count: int) -> list[Values]:
        found: dict[frozenset[object], Values] = {}
        for candidate in candidates if count > 0 else ():
            values = repaired(self._space, candidate, self._task.pin)
            if (key := frozenset(values.items())) not in self._seen:
                found[key] = values
            if len(found) == count:
                break
        return list(found.values())

    def _claim(self, proposals: Iterable[Proposal]) -> list[Proposal]:
        chosen = list(proposals)
        self._seen.update(frozenset(proposal.values.items()) for proposal in chosen)
        return chosen
