"""What a search is after: the fastest candidate at one size, or a few that share a range between them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from polyevo._core.errors import InternalError
from polyevo._core.records import Configuration, TunedRange
from polyevo.polyhedral.space import Space
from polyevo.tuner.measure.measurer import Outcome
from polyevo.tuner.samples import Samples, farthest_first, sized_at
from polyevo.tuner.search import rules
from polyevo.tuner.trials import Point, Task, Timing, Trial, Values, times_of

_TEAM = 8  # leaders that are ranked by what they add to those before them


@dataclass(frozen=True)
class Winner:
    """Of a range, `trial` is the one that serves the most, with the times of all that calls use."""

    trial: Trial
    tuned_range: TunedRange | None = None

    @property
    def is_default(self) -> bool:
        return not self.trial.number and not (self.tuned_range and len(self.tuned_range.configurations) > 1)


@dataclass(frozen=True)
class Rival:
    """What calls would use without this search."""

    candidates: tuple[Values, ...]
    tuned_range: TunedRange | None = None  # whose configurations they are


class Goal:
    """At fixed sizes."""

    challengers = 3  # in the last round of the finals
    finals_length = 1  # over the time for which they race

    def seeds(self, space: Space) -> Iterator[Values]:
        """Beside the space's own."""
        return iter(())

    def ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        """The right ones, from the most wanted."""
        return sorted((trial for trial in trials if trial.status == "ok"), key=seconds_of)

    def winner(self, trials: Sequence[Trial], default: Trial, margin: float) -> Winner | None:
        """The default, unless it is beaten by the margin."""
        leader = next(iter(self.ranked(trials)), None)
        if leader is None:
            return None
        return Winner(default if seconds_of(default) <= margin * seconds_of(leader) else leader)

    def niches(self, trials: Sequence[Trial]) -> list[Sequence[Trial]]:
        """The trials as each line of breeding sees them."""
        return [trials]

    def records(self, trials: Sequence[Trial]) -> Iterator[float]:
        """After each trial, the best time so far."""
        record = math.inf
        for trial in trials:
            yield (record := min(record, seconds_of(trial)))

    def rival_seconds(self, rival: Rival, outcomes: Sequence[Outcome]) -> float | None:
        """From the outcomes of its candidates. None if one is no longer right."""
        return outcomes[0].seconds


class RangeGoal(Goal):
    challengers = rules.MOST_CONFIGURATIONS + 1
    finals_length = 2  # the edges are checked first

    def __init__(self, task: Task, samples: Samples) -> None:
        self._task, self._samples = task, samples
        self._weights = dict(samples.timed)
        self._box = tuple((each.least, each.greatest) for each in task.workload.open_sizes)

    def seeds(self, space: Space) -> Iterator[Values]:
        """The default of each sample, were it a fixed size."""
        for point in farthest_first(list(self._weights), self._box):
            with suppress(InternalError):
                yield space.adapt(Space(sized_at(self._task.workload, point), self._task.device).default())[0]

    def ranked(self, trials: Sequence[Trial]) -> list[Trial]:
        rest, slowdowns = self._slowdowns(super().ranked(trials))
        team: list[Trial] = []
        reached = dict.fromkeys(slowdowns[0] if rest else (), math.inf)
        while rest and len(team) < _TEAM:
            costs = [math.fsum(self._weights[p] * min(row[p], reached[p]) for p in reached) for row in slowdowns]
            best = costs.index(min(costs))
            team.append(rest.pop(best))
            reached = {point: min(own, reached[point]) for point, own in slowdowns.pop(best).items()}
        return team + rest

    def winner(self, trials: Sequence[Trial], default: Trial, margin: float) -> Winner | None:
        served = self._served(trials, default, margin)
        if not served:
            return None
        timings = [
            Timing(point, times_of(trial)[point]) for trial, parts in served for part in parts for point in part.points
        ]
        timings.sort(key=lambda timing: timing.sizes)
        configurations = tuple(
            Configuration(trial.options, tuple(part.box for part in parts), trial.number) for trial, parts in served
        )
        best = replace(served[0][0], seconds=self._samples.mean(timings), timings=tuple(timings))
        return Winner(best, TunedRange(self._task.workload, configurations))

    def niches(self, trials: Sequence[Trial]) -> list[Sequence[Trial]]:
        """One for each part of the range that has a leader of its own."""
        parts = [part.points for _, own in self._served(trials, trials[0], 1) for part in own]
        return [[self._seen_at(trial, points) for trial in trials] for points in parts] or [trials]

    def records(self, trials: Sequence[Trial]) -> Iterator[float]:
        best: dict[Point, float] = {}
        for trial in trials:
            best |= {p: min(own, best.get(p, own)) for p, own in times_of(trial).items() if p in self._weights}
            yield self._samples.mean(map(Timing, best, best.values())) if best else math.inf

    def rival_seconds(self, rival: Rival, outcomes: Sequence[Outcome]) -> float | None:
        if rival.tuned_range is None:
            return super().rival_seconds(rival, outcomes)
        if not all(outcome.seconds for outcome in outcomes):
            return None
        pairs = zip(rival.tuned_range.configurations, outcomes, strict=True)
        return self._samples.mean(
            timing for each, outcome in pairs for timing in outcome.timings if each.serves(timing.sizes)
        )

    def _served(self, trials: Sequence[Trial], default: Trial, margin: float) -> list[tuple[Trial, list[rules.Part]]]:
        """The trials that serve, with their parts, from the one with the most weight."""
        leaders = [trial for trial in self.ranked(trials)[: self.challengers + 1] if trial.number != default.number]
        entrants, slowdowns = self._slowdowns([default] * (default.status == "ok") + leaders)
        if not entrants:
            return []
        if entrants[0].number == default.number:
            slowdowns[0] = {point: each / margin for point, each in slowdowns[0].items()}
        parts: dict[int, list[rules.Part]] = defaultdict(list)
        for part in rules.fit(slowdowns, {point: self._weights[point] for point in slowdowns[0]}, self._box):
            parts[part.candidate].append(part)
        shares = {at: sum(self._weights[point] for part in own for point in part.points) for at, own in parts.items()}
        return [(entrants[at], parts[at]) for at in sorted(parts, key=lambda at: -shares[at])]

    def _slowdowns(self, trials: Sequence[Trial]) -> tuple[list[Trial], list[Mapping[Point, float]]]:
        """Of those that have a time wherever any has. A job that an earlier release began may have others."""
        times = [times_of(trial) for trial in trials]
        points = [point for point in self._weights if any(point in own for own in times)]
        whole = [(trial, own) for trial, own in zip(trials, times, strict=True) if points and own.keys() >= {*points}]
        best = {point: min((own[point] for _, own in whole), default=1) for point in points}
        return [trial for trial, _ in whole], [
            {point: own[point] / best[point] for point in points} for _, own in whole
        ]

    def _seen_at(self, trial: Trial, points: Sequence[Point]) -> Trial:
        timings = [timing for timing in trial.timings if timing.sizes in points]
        return replace(trial, seconds=self._samples.mean(timings) if timings else None)


def goal_for(task: Task, samples: Samples) -> Goal:
    return RangeGoal(task, samples) if task.workload.ranges else Goal()


def seconds_of(trial: Trial) -> float:
    return trial.seconds or math.inf
