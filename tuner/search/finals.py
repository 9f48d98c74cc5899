"""The best of many noisy timings is partly luck, so the leaders are timed again, side by side with the default."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from polyevo.tuner.measure.contention import is_watched
from polyevo.tuner.measure.measurer import Measurer, Outcome
from polyevo.tuner.search.goals import Goal, Rival, Winner, seconds_of
from polyevo.tuner.trials import Trial, Values, times_of

_HEAT = 8  # trials in the first round
_LEAST_READINGS = 6  # of each finalist, for which there should be time
_MARGIN = 1.01  # by which the default must be beaten
_UNCONFIRMED_MARGIN = 1.1  # the same, by the search's own times
_OVERLOADED = 4  # times the default's first time
_SURPRISING = 1.25  # times the gain that the search found, which is itself partly luck


class Blocked(Exception):
    """The finals could not be held just now."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.message)
        self.outcome = outcome


@dataclass(frozen=True)
class Standings:
    winner: Winner | None
    default: Trial | None
    keep: bool

    @property
    def best(self) -> Trial | None:
        return self.winner.trial if self.winner else None


def hold_finals(
    measurer: Measurer, goal: Goal, trials: Sequence[Trial], rivals: Sequence[Rival], seconds: float
) -> Standings:
    """Only these can give a result to store. Raises Blocked.

    `rivals` are the stored best, and under pins the unpinned default.
    """
    leaders = goal.ranked(trials)
    if not leaders:
        return unconfirmed(goal, trials)
    found = goal.winner(trials, trials[0], 1)
    places = int(seconds / (_LEAST_READINGS * call_seconds(leaders[0])))
    entrants = max(goal.challengers, min(_HEAT, places))
    heat, reserves = leaders[:entrants], leaders[entrants:]
    if len(heat) > goal.challengers:
        seconds /= 2
        heat = goal.ranked(_retimed(heat, _compare(measurer, [trial.options for trial in heat], seconds)))
    # A rival that the search has tried enters as that trial, so that it can win.
    defenders = [t for t in leaders if t is trials[0] or any(t.options in rival.candidates for rival in rivals)]
    needed = len(found.tuned_range.configurations) if found and found.tuned_range else 1
    challengers = (heat or reserves)[: max(needed, min(goal.challengers, places))]  # a slow kernel leaves time for few
    finalists = list({trial.number: trial for trial in (*defenders, *challengers)}.values())
    verdict = _final(measurer, goal, finalists, trials[0], rivals, seconds)
    if _gain(verdict) > _SURPRISING * _gain(Standings(found, trials[0], keep=False)):
        # Not all that slows a machine shows in its accounts: a neighbour on the same physical core does not.
        return min(verdict, _final(measurer, goal, finalists, trials[0], rivals, seconds / 2), key=_gain)
    return verdict


def _final(
    measurer: Measurer, goal: Goal, finalists: Sequence[Trial], first: Trial, rivals: Sequence[Rival], seconds: float
) -> Standings:
    entered = [trial.options for trial in finalists]
    outcomes = iter(_compare(measurer, [*entered, *(each for rival in rivals for each in rival.candidates)], seconds))
    results = _retimed(finalists, list(itertools.islice(outcomes, len(finalists))))
    default = next((trial for trial in results if trial.number == first.number), first)
    if default.seconds and (slowdown := default.seconds / seconds_of(first)) > _OVERLOADED and is_watched():
        message = f"The machine was too busy to time on: the default ran {slowdown:.0f} times slower than at first."
        raise Blocked(Outcome("busy", message=message))
    if (winner := goal.winner(results, default, _MARGIN)) is None:
        return Standings(None, default, keep=False)
    keep = True
    for rival in rivals:
        standing = goal.rival_seconds(rival, list(itertools.islice(outcomes, len(rival.candidates))))
        # A range's rule is fitted anew, and has had the rival's configurations to choose from if they all entered.
        has_had_its_say = all(
            each in (entered if winner.tuned_range else [winner.trial.options]) for each in rival.candidates
        )
        keep &= has_had_its_say or not standing or seconds_of(winner.trial) <= standing
    return Standings(winner, default, keep)


def unconfirmed(goal: Goal, trials: Sequence[Trial]) -> Standings:
    """Without finals, a clear leader is named, and nothing is stored."""
    if not trials:
        return Standings(None, None, keep=False)
    return Standings(goal.winner(trials, trials[0], _UNCONFIRMED_MARGIN), trials[0], keep=False)


def call_seconds(trial: Trial) -> float:
    """What one call at each of its sizes takes."""
    return sum(times_of(trial).values())


def _compare(measurer: Measurer, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
    outcomes = measurer.compare(candidates, seconds)
    if blocked := next((outcome for outcome in outcomes if outcome.is_blocked), None):
        raise Blocked(blocked)
    return outcomes


def _gain(verdict: Standings) -> float:
    best, default = verdict.best, verdict.default
    return default.seconds / best.seconds if best and best.seconds and default and default.seconds else 1


def _retimed(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> list[Trial]:
    return [
        dataclasses.replace(trial, status=status, seconds=each.seconds, message=each.message, timings=each.timings)
        for trial, each in zip(trials, outcomes, strict=True)
        if (status := each.trial_status)
    ]
