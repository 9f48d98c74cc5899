"""Which candidates to measure next."""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from polyevo._core.errors import InternalError
from polyevo.polyhedral.space import Space
from polyevo.polyhedral.variants.catalog import VARIANT
from polyevo.polyhedral.variants.variant import Variant
from polyevo.tuner.pins import repaired
from polyevo.tuner.search.cost_model import CostModel
from polyevo.tuner.search.evolution import Evolution
from polyevo.tuner.search.lineages import Lineages
from polyevo.tuner.trials import Task, Trial, Values

_CHILDREN_PER_PLACE = 6  # that the cost model chooses from
_BIRTHS_PER_CHILD = 4  # many turn out like an earlier one
_UNRANKED = 0.12  # of a generation, chosen by chance, so that the model's blind spots are explored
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
        self._contenders = space.contenders(task.pin)
        lineages = Lineages(space)
        self._evolution = Evolution(lineages, self._contenders, self._rng)
        self._model = CostModel(lineages)
        self._seen = {frozenset(trial.options.items()) for trial in recorded}
        self._seeds: tuple[Iterator[Values], ...] = ()

    def default(self, stored: Iterable[Values], fitted: Iterable[Values], nearest: Sequence[Values]) -> Proposal:
        """The first candidate. The arguments are kept for `founders`; `fitted` suit the samples of a range."""
        pin = self._task.pin

        def heuristic() -> Iterator[Values]:
            yield from () if self._is_late() else self._space.seeds(pin)

        variants: list[Values] = [{VARIANT: each.name} for each in self._contenders[1:]]
        assured = itertools.chain(stored, _in_turns(variants, fitted))
        self._seeds = self._new(assured), self._new(_in_turns(nearest, heuristic()))
        return self._claim([Proposal(repaired(self._space, {}, pin))])[0]

    def founders(self, totals: tuple[int, int], most: int) -> list[Proposal]:
        """The next ones. Both strategies start from these.

        First come the stored options, the variants' defaults and the fitted ones, and then what history and the
        heuristics suggest. `totals` says up to how many candidates in all each of those two groups may add.
        """
        chosen: list[Proposal] = []
        for seeds, total in zip(self._seeds, totals, strict=False):
            room = min(total - len(self._seen), most - len(chosen))
            chosen += self._claim(map(Proposal, itertools.islice(seeds, max(room, 0))))
        if len(chosen) < most:
            self._seeds = ()
        return chosen

    def random(self, count: int, trials: Sequence[Trial] = ()) -> list[Proposal]:
        """While all trials have failed, any variant is worth one, however slow."""
        is_desperate = trials and not self._task.pin and not any(trial.seconds for trial in trials)
        samples = self._new(self._samples(count + _SAMPLES, self._space.variants if is_desperate else self._contenders))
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
        wanted = count * _CHILDREN_PER_PLACE
        children: list[Values] = []
        for child in self._new(itertools.islice(self._evolution.children(trials), _BIRTHS_PER_CHILD * wanted)):
            children.append(child)
            if len(children) == wanted or (len(children) >= count and has_bred_enough()):
                break
        if len(children) > count and not self._is_late():
            unranked = int(count * _UNRANKED + self._rng.random())
            picked = self._model.pick(trials, children[unranked:], count - unranked)
            chosen = self._claim([*itertools.starmap(Proposal, picked), *map(Proposal, children[:unranked])])
        else:
            chosen = self._claim(map(Proposal, children[:count]))
        return chosen + self.random(count - len(chosen), trials)

    def _samples(self, count: int, variants: Sequence[Variant]) -> Iterator[Values]:
        for _ in range(count):
            pin = {VARIANT: self._rng.choice(variants).name, **self._task.pin}
            with contextlib.suppress(InternalError):
                yield self._space.sample(self._rng.getrandbits(32), pin)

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


def _in_turns(*sources: Iterable[Values]) -> Iterator[Values]:
    return (values for turn in itertools.zip_longest(*sources) for values in turn if values is not None)
