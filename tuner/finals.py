"""The best of many noisy timings is partly luck, so the leaders are timed again, side by side with the default."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from polyevo.tuner.measurer import Measurer, Outcome
from polyevo.tuner.trials import Trial, Values

_HEAT, _FINAL = 8, 3  # trials in each round, beside the default and the rivals
_LEAST_READINGS = 6  # of each finalist, for which there should be time
_MARGIN = 1.01  # by which the default must be beaten
_OVERLOADED = 4  # times the default's first time
_UNCONFIRMED_MARGIN = 1.1  # the same, by the search's own times


@dataclass(frozen=True)
class Verdict:
    best: Trial | None
    default: Trial | None
    keep: bool


def hold_finals(measurer: Measurer, trials: Sequence[Trial], rivals: Sequence[Values], seconds: float) -> Verdict:
    """`rivals` are what calls would use without this search: the stored best, and under pins the unpinned default."""
    leaders = _ranked(trials)
    if not leaders:
        return unconfirmed(trials, rivals)
    default = trials[0]
    places = int(seconds / (_LEAST_READINGS * _seconds(leaders[0])))
    heat, reserves = leaders[: max(_FINAL, min(_HEAT, places))], leaders[max(_FINAL, min(_HEAT, places)) :]
    if len(heat) > _FINAL:
        seconds /= 2
        heat = _ranked(_retimed(heat, measurer.compare([trial.options for trial in heat], seconds)))
    # A rival that the search has tried enters as that trial, so that it can win.
    defenders = [trial for trial in leaders if trial is default or trial.options in rivals]
    finalists = list({trial.number: trial for trial in (*defenders, *(heat or reserves)[:_FINAL])}.values())
    outcomes = measurer.compare([*(trial.options for trial in finalists), *rivals], seconds)
    results = _retimed(finalists, outcomes[: len(finalists)])
    default = next((trial for trial in results if trial.number == default.number), default)
    if default.seconds and default.seconds > _OVERLOADED * _seconds(trials[0]):
        return unconfirmed(trials, rivals)  # beside busy processes, whatever uses fewer threads would win
    best = _winner(results, default, _MARGIN)
    others = zip(rivals, outcomes[len(finalists) :], strict=True)
    standing = [each.seconds for rival, each in others if each.seconds and not (best and best.options == rival)]
    return Verdict(best, default, best is not None and all(_seconds(best) <= each for each in standing))


def unconfirmed(trials: Sequence[Trial], rivals: Sequence[Values]) -> Verdict:
    """Where there can be no finals, only a clear lead counts, and a rival that was never timed stays."""
    if not trials:
        return Verdict(None, None, keep=False)
    best = _winner(trials, trials[0], _UNCONFIRMED_MARGIN)
    beaten = [t.options for t in trials if best and (t is best or _seconds(t) > _UNCONFIRMED_MARGIN * _seconds(best))]
    return Verdict(best, trials[0], best is not None and all(rival in beaten for rival in rivals))


def _seconds(trial: Trial) -> float:
    return trial.seconds or float("inf")


def _ranked(trials: Sequence[Trial]) -> list[Trial]:
    return sorted((trial for trial in trials if trial.status == "ok"), key=_seconds)


def _winner(trials: Sequence[Trial], default: Trial, margin: float) -> Trial | None:
    leader = next(iter(_ranked(trials)), None)
    return default if leader and _seconds(default) <= margin * _seconds(leader) else leader


def _retimed(trials: Sequence[Trial], outcomes: Sequence[Outcome]) -> list[Trial]:
    return [
        dataclasses.replace(trial, status=outcome.status, seconds=outcome.seconds, message=outcome.message)
        for trial, outcome in zip(trials, outcomes, strict=True)
        if outcome.status != "duplicate"
    ]
