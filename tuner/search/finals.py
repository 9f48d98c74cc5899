"""The best of many noisy timings is partly luck, so the leaders are timed again, side by side with the default."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from polyevo.tuner.measure.contention import is_watched
from polyevo.tuner.measure.measurer import Measurer, Outcome
from polyevo.tuner.trials import Trial, Values

_HEAT, _FINAL = 8, 3  # trials in each round, beside the default and the rivals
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
    best: Trial | None
    default: Trial | None
    keep: bool


def hold_finals(measurer: Measurer, trials: Sequence[Trial], rivals: Sequence[Values], seconds: float) -> Standings:
    """Only these can give a result to store. Raises Blocked.

    `rivals` are what calls would use without this search: the stored best, and under pins the unpinned default.
    """
    leaders = _ranked(trials)
    if not leaders:
        return unconfirmed(trials)
    places = int(seconds / (_LEAST_READINGS * _seconds(leaders[0])))
    heat, reserves = leaders[: max(_FINAL, min(_HEAT, places))], leaders[max(_FINAL, min(_HEAT, places)) :]
    if len(heat) > _FINAL:
        seconds /= 2
        heat = _ranked(_retimed(heat, _compare(measurer, [trial.options for trial in heat], seconds)))
    # A rival that the search has tried enters as that trial, so that it can win.
    defenders = [trial for trial in leaders if trial is trials[0] or trial.options in rivals]
    challengers = (heat or reserves)[: max(1, min(_FINAL, places))]  # a slow kernel leaves time for only one
    finalists = list({trial.number: trial for trial in (*defenders, *challengers)}.values())
    verdict = _final(measurer, finalists, trials[0], rivals, seconds)
    if _gain(verdict) > _SURPRISING * _gain(Standings(leaders[0], trials[0], keep=False)):
        # Not all that slows a machine shows in its accounts: a neighbour on the same physical core does not.
        return min(verdict, _final(measurer, finalists, trials[0], rivals, seconds / 2), key=_gain)
    return verdict


def _final(
    measurer: Measurer, finalists: Sequence[Trial], first: Trial, rivals: Sequence[Values], seconds: float
) -> Standings:
    outcomes = _compare(measurer, [*(trial.options for trial in finalists), *rivals], seconds)
    results = _retimed(finalists, outcomes[: len(finalists)])
    default = next((trial for trial in results if trial.number == first.number), first)
    if default.seconds and (slowdown := default.seconds / _seconds(first)) > _OVERLOADED and is_watched():
        message = f"The machine was too busy to time on: the default ran {slowdown:.0f} times slower than at first."
        raise Blocked(Outcome("busy", message=message))
    best = _winner(results, default, _MARGIN)
    others = zip(rivals, outcomes[len(finalists) :], strict=True)
    standing = [each.seconds for rival, each in others if each.seconds and not (best and best.options == rival)]
    return Standings(best, default, best is not None and all(_seconds(best) <= each for each in standing))


def unconfirmed(trials: Sequence[Trial]) -> Standings:
    """Without finals, a clear leader is named, and nothing is stored."""
    if not trials:
        return Standings(None, None, keep=False)
    return Standings(_winner(trials, trials[0], _UNCONFIRMED_MARGIN), trials[0], keep=False)


def _compare(measurer: Measurer, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
    outcomes = measurer.compare(candidates, seconds)
    if blocked := next((outcome for outcome in outcomes if outcome.is_blocked), None):
        raise Blocked(blocked)
    return outcomes


def _gain(verdict: Standings) -> float:
    best, default = verdict.best, verdict.default
    return default.seconds / best.seconds if best and best.seconds and default and default.seconds else 1


def _seconds(trial: Trial) -> float:
    return trial.seconds or float("inf")


def _ranked(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.status == "ok"), key=_seconds)


def _winner(trials: Sequence[Trial], default: Trial, margin: float) -> Trial | None:
    leader = next(iter(_ranked(trials)), None)
    return default if leader and _seconds(default) <= margin * _seconds(leader) else leader


def _retimed(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> list[Trial]:
    return [
        dataclasses.replace(trial, status=status, seconds=outcome.seconds, message=outcome.message)
        for trial, outcome in zip(trials, outcomes, strict=True)
        if (status := outcome.trial_status)
    ]
