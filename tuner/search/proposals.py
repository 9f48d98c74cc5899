"""Which candidates to measure next."""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from polyevo._core.errors import InternalError
from polyevo.polyhedral.space import Space
from polyevo.tuner.pins import repaired
from polyevo.tuner.search.cost_model import LEAST_TRIALS, CostModel
from polyevo.tuner.search.evolution import Evolution
from polyevo.tuner.trials import Task, Trial, Values

_CHILDREN_PER_PLACE = 6  # that the cost model chooses from
_BIRTHS_PER_CHILD = 4  # many turn out like an earlier one
_UNRANKED = 0.25  # of a generation, chosen by chance, so that the model's blind spots are explored
_SAMPLES = 200  # drawn in vain before the space counts as used up


@dataclass(frozen=True)
class Proposal:
    values: Values
    predicted_seconds: float | None = None


class Proposer:
    """Gives repaired candidates that obey the pins, and never the same one twice."""

    def __init__(self, task: Task, space: Space, recorded: Sequence[Trial], is_late: Callable[[], bool]) -> None:
        self._task = task
        self._space = space
        self._is_late = is_late  # planning a candidate can take long, so the time may run out here
        # A resumed search must not draw again what it drew at first.
        self._rng = random.Random(f"{task.seed}/{len(recorded)}")
        self._evolution = Evolution(space, self._rng)
        self._model = CostModel(space)
        self._seen = {frozenset(trial.options.items()) for trial in recorded}

    def founders(
        self, assured: Iterable[Values], nearest: Sequence[Values], counts: tuple[int, int, int]
    ) -> list[Proposal]:
        """The default and the `assured`, then what history and the heuristics suggest, in turns, and then chance.

        `counts` says up to how many in all each of those three may add. Both strategies start from these.
        """
        pin = self._task.pin
        chosen = self._claim([Proposal(repaired(self._space, {}, pin))])

        def suggested() -> Iterator[Values]:
            pairs = itertools.zip_longest(nearest, [] if self._is_late() else self._space.seeds(pin))
            yield from (values for pair in pairs for values in pair if values is not None)

        for candidates, count in zip((assured, suggested()), counts, strict=False):
            chosen += self._claim(map(Proposal, itertools.islice(self._new(candidates), max(count - len(chosen), 0))))
        return chosen + self.random(counts[-1] - len(chosen))

    def random(self, count: int) -> list[Proposal]:
        samples = self._new(self._samples(count + _SAMPLES))
        return self._claim(map(Proposal, itertools.islice(samples, max(count, 0))))

    def offspring(
        self, niches: Sequence[Sequence[Trial]], count: int, has_bred_enough: Callable[[], bool]
    ) -> list[Proposal]:
        """`has_bred_enough` says when more children to choose from are no longer worth their time."""
        if not self._task.workload.ranges:
            return self._bred(niches[0], count, has_bred_enough)
        first = self._rng.randrange(len(niches))
        shares = Counter((first + place) % len(niches) for place in range(count))
        # A niche's model predicts its own sizes alone, which no trial's `seconds` could be held against.
        broods = (self._bred(niches[niche], share, has_bred_enough) for niche, share in shares.items())
        return [Proposal(child.values) for brood in broods for child in brood]

    def _bred(self, trials: Sequence[Trial], count: int, has_bred_enough: Callable[[], bool]) -> list[Proposal]:
        is_ranked = len(trials) >= LEAST_TRIALS and any(trial.seconds for trial in trials)
        wanted = count * (_CHILDREN_PER_PLACE if is_ranked else 1)
        children: list[Values] = []
        for child in self._new(itertools.islice(self._evolution.children(trials), _BIRTHS_PER_CHILD * wanted)):
            children.append(child)
            if len(children) == wanted or (len(children) >= count and has_bred_enough()):
                break
        if len(children) > count and not self._is_late():
            unranked = int(count * _UNRANKED + self._rng.random())
            picked = self._model.pick(trials, children[unranked:], count - unranked, self._rng.getrandbits(32))
            chosen = self._claim([*itertools.starmap(Proposal, picked), *map(Proposal, children[:unranked])])
        else:
            chosen = self._claim(map(Proposal, children[:count]))
        return chosen + self.random(count - len(chosen))

    def _samples(self, count: int) -> Iterator[Values]:
        for _ in range(count):
            with contextlib.suppress(InternalError):
                yield self._space.sample(self._rng.getrandbits(32), self._task.pin)

    def _new(self, candidates: Iterable[Values]) -> Iterator[Values]:
        """Those that differ once repaired. One that the optimizer cannot even plan must not end the search."""
        found = set()
        for candidate in candidates:
            if self._is_late():
                return
            try:
                values = repaired(self._space, candidate, self._task.pin)
            except InternalError:
                continue
            if (key := frozenset(values.items())) not in self._seen and key not in found:
                found.add(key)
                yield values

    def _claim(self, proposals: Iterable[Proposal]) -> list[Proposal]:
        chosen = list(proposals)
        self._seen.update(frozenset(proposal.values.items()) for proposal in chosen)
        return chosen
