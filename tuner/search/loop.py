"""The search: generations of candidates until the budget is spent, and then the finals."""

import collections
import contextlib
import math
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyevo._core.records import Options, TunedRange
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.measure.measurer import Batch, Control, Measurer, Outcome
from polyevo.tuner.pins import checked_pin, with_variant
from polyevo.tuner.samples import samples_of
from polyevo.tuner.search.finals import Blocked, Standings, call_seconds, hold_finals, unconfirmed
from polyevo.tuner.search.goals import Goal, Rival, goal_for
from polyevo.tuner.search.patience import Patience
from polyevo.tuner.search.proposals import Proposal, Proposer
from polyevo.tuner.trials import (
    NO_FINALS,
    History,
    Observer,
    Phase,
    Progress,
    Stop,
    Task,
    Trial,
    Tuning,
    best_timings,
    busy_seconds,
)

_GENERATIONS = 14  # that the budget should hold, the founders included
_ASSURED_SHARE, _SUGGESTED_SHARE = 1 / 2, 1 / 4  # of the trials, up to which the two groups of founders may go
_LARGEST_POPULATION = 16
_GUESSED_TRIAL_SECONDS = 0.4
_BREEDING_SHARE = 0.12  # of a generation's time
_NEAREST = 3
_STALL_TRIALS = 200  # with no gain of 1%, and also half of all so far
_HOPELESS_TRIALS = 48  # with none right
_DRY_CANDIDATES = 48  # in a row whose texts had all been tried
_FINALS_SHARE = 0.06
_FINALS_SECONDS = (0.2, 5.0)
_HURRIED_FINALS_SECONDS = 0.4
_GRACE_SECONDS = 1.5  # for which the first trial and the finals wait for the machine, though the time is up
_MOST_RESERVED = 0.25  # of the budget, for finals that may have to wait as the search has
_ENDINGS: dict[Stop, str] = {
    "trials": "The budget of trials was spent.",
    "seconds": "The time was up.",
    "stalled": "The search had long stopped making progress.",
    "exhausted": "The search ran out of new candidates.",
    "cancelled": "The search was cancelled.",
    "interrupted": "The search was interrupted.",
    "blocked": "The search waited for the machine as long as it could.",
}


def tune(
    task: Task,
    history: History | None = None,
    observer: Observer | None = None,
    cancel: threading.Event | None = None,
    measurer: Measurer | None = None,
) -> Tuning:
    """Search for the task's fastest options. Setting `cancel`, or Ctrl-C, ends it soon with the best so far.

    Without a `measurer`, candidates are measured on this machine, and no process outlives the call.
    """
    started = time.monotonic()
    space = Space(specialize_workload(task.workload), task.device)
    task = replace(task, pin=with_variant(space, checked_pin(space, task.pin)))
    samples = samples_of(task.workload, task.weights)
    with contextlib.ExitStack() as stack:
        measurer = measurer or stack.enter_context(LocalMeasurer(task.workload, task.device, samples=samples))
        goal = goal_for(task, samples)
        return _Search(task, space, goal, measurer, history, observer, cancel or threading.Event(), started).run()


class _Search:
    def __init__(
        self,
        task: Task,
        space: Space,
        goal: Goal,
        measurer: Measurer,
        history: History | None,
        observer: Observer | None,
        cancel: threading.Event,
        started: float,
    ) -> None:
        self._task = task
        self._space = space
        self._goal = goal
        self._measurer = measurer
        self._history = history
        self._observer = observer
        self._cancel = cancel
        self._trials = list(history.trials() if history else ())
        self._started = started - busy_seconds(self._trials)
        self._proposer = Proposer(task, space, self._trials, lambda: self._cancel.is_set() or self._seconds_left() <= 0)
        stored = history.best() if history else None
        self._stored = [_rival(stored, space)] if stored else []
        self._dry = 0
        self._patience = Patience(cancel)

    def run(self) -> Tuning:
        stop: Stop | None = None
        try:
            self._report("searching" if self._trials else "preparing")
            while not (stop := stop or self._limit_reached()):
                stop = self._generation()
        except KeyboardInterrupt:
            stop = "interrupted"
        try:
            stop, verdict, reason = self._conclude(stop)
        except KeyboardInterrupt:
            stop, verdict = "interrupted", unconfirmed(self._goal, self._trials)
            reason = f"{_ENDINGS[stop]} {NO_FINALS}"
        trials, toolchain = tuple(self._trials), self._measurer.toolchain
        tuned_range = verdict.winner.tuned_range if verdict.winner else None
        return Tuning(verdict.best, verdict.default, trials, stop, reason, verdict.keep, toolchain, tuned_range)

    def _conclude(self, stop: Stop) -> tuple[Stop, Standings, str]:
        is_hurried, obstacle = stop in ("cancelled", "interrupted"), self._patience.cause
        if stop == "seconds" and self._patience.waited > (time.monotonic() - self._started) / 2:
            stop = "blocked"
        try:
            verdict = self._finals(is_hurried)
        except Blocked as blocked:
            obstacle = blocked.outcome.message
        else:
            if stop != "blocked":
                return stop, verdict, _reason(_ENDINGS[stop], self._trials, verdict)
            # A default that was stored after so little search would keep the workload from being tuned.
            if verdict.winner and not verdict.winner.is_default:
                return stop, verdict, _reason(f"{_ENDINGS[stop]} {obstacle}", self._trials, verdict)
        stop = stop if is_hurried else "cancelled" if self._cancel.is_set() else "blocked"
        verdict = Standings(None, next(iter(self._trials), None), keep=False)
        return stop, verdict, f"{_ENDINGS[stop]} {obstacle} Nothing is stored: tune again when the machine is free."

    def _finals(self, is_hurried: bool) -> Standings:
        """Raises Blocked where the machine allows none in the time that is left."""
        rivals = [*self._stored, *([Rival((self._space.default(),))] if self._task.pin else [])]
        seconds = _finals_seconds(time.monotonic() - self._started)
        end = -math.inf if is_hurried else self._started + (self._task.budget.seconds or math.inf)
        if end < math.inf:  # without one, a search that has given up does not begin to wait anew
            self._patience.end()
        while True:
            self._report("finals")
            seconds = min(seconds, max(end - time.monotonic(), _HURRIED_FINALS_SECONDS))
            try:
                return hold_finals(self._measurer, self._goal, self._trials, rivals, seconds)
            except Blocked as blocked:
                if not self._wait(blocked.outcome, end - time.monotonic(), _GRACE_SECONDS):
                    raise

    def _wait(self, blocked: Outcome, left: float, grace: float) -> bool:
        self._report("blocked", blocked.message)
        return self._patience.wait(blocked.message, blocked.status == "shortage", left, grace)

    def _limit_reached(self) -> Stop | None:
        budget = self._task.budget
        if budget.trials is not None and len(self._trials) >= budget.trials:
            return "trials"
        if self._cancel.is_set():
            return "cancelled"
        if self._trials and self._seconds_left() <= 0:
            return "seconds"
        if budget.trials is None and _has_stalled(self._goal.records(self._trials)):
            return "stalled"
        return "exhausted" if self._dry >= 2 * _DRY_CANDIDATES else None

    def _generation(self) -> Stop | None:
        """Propose and measure one generation. Gives the reason, if it shows that the search is over."""
        proposals = self._propose()
        if not proposals or (self._trials and self._limit_reached()):
            return self._limit_reached() or "exhausted"
        generation = self._trials[-1].generation + 1 if self._trials else 0
        while True:
            proposals, blocked = self._measure(proposals, generation)
            if not proposals:
                self._patience.end()
                return None
            if self._cancel.is_set():
                return "cancelled"
            if not blocked:
                return "seconds"
            left = self._seconds_left()
            if not self._wait(blocked, left, grace=0 if self._trials else _GRACE_SECONDS):
                return "seconds" if left <= 0 and self._trials else "blocked"

    def _measure(self, proposals: Sequence[Proposal], generation: int) -> tuple[list[Proposal], Outcome | None]:
        """Record their trials. Gives those that are left, and the first outcome that the machine blocked."""
        left = self._seconds_left()
        batch = Batch(
            [proposal.values for proposal in proposals],
            known=frozenset(trial.digest for trial in self._trials if trial.digest),
            control=_control(self._trials),
            best_seconds=self._best_seconds(),
            seconds=left if left < math.inf else None,
            best_timings=best_timings(timing for trial in self._trials for timing in trial.timings),
        )
        postponed: list[Proposal] = []
        blocked, measured = None, 0
        for outcome in self._measurer.measure(batch, self._cancel):
            if outcome.is_blocked or (blocked and not self._trials):  # the first trial must be the default
                blocked = blocked or outcome
                postponed.append(proposals[measured])
            else:
                self._record(proposals[measured], outcome, generation)
            measured += 1
        return [*postponed, *proposals[measured:]], blocked

    def _propose(self) -> list[Proposal]:
        budget = self._task.budget
        per_trial = busy_seconds(self._trials) / len(self._trials) if self._trials else _GUESSED_TRIAL_SECONDS
        expected = min(budget.trials or math.inf, (budget.seconds or math.inf) / max(per_trial, 1e-6))
        # An even number keeps two cores compiling.
        least = 1 if budget.trials is not None and budget.trials < 12 else 2
        population = max(min(2 * int(expected / _GENERATIONS / 2), _LARGEST_POPULATION), least)
        width = self._measurer.width
        population = -(-population // width) * width  # a generation fills every worker
        if budget.trials is not None:
            population = min(population, budget.trials - len(self._trials))
        first: list[Proposal] = []
        if not self._trials:
            nearest = self._history.nearest(_NEAREST) if self._history else ()
            stored = [values for each in self._stored for values in each.candidates]
            borrowed = [self._space.borrow(options.values) for options in nearest]
            first = [self._proposer.default(stored, self._goal.seeds(self._space), borrowed)]
        # Only the first trials show how many the time allows, and so how many of them may be founders.
        most = budget.trials - len(self._trials) if budget.trials else 2 * population
        totals = int(_ASSURED_SHARE * expected) + 1, max(population, int(_SUGGESTED_SHARE * expected))
        if founders := first + self._proposer.founders(totals, most - len(first)):
            return founders + self._proposer.random(population - len(founders) if first else 0)
        if self._task.strategy == "random" or self._dry >= _DRY_CANDIDATES:
            return self._proposer.random(population, self._trials)
        # With a count of trials, the clock has no say in which they are.
        until = math.inf if budget.trials else time.monotonic() + _BREEDING_SHARE * population * per_trial
        return self._proposer.offspring(self._goal.niches(self._trials), population, lambda: time.monotonic() > until)

    def _record(self, proposal: Proposal, outcome: Outcome, generation: int) -> None:
        status = outcome.trial_status
        if status is None or (outcome.digest and any(t.digest == outcome.digest for t in self._trials)):
            self._dry += 1
            return
        self._dry = 0
        self._patience.end()
        trial = Trial(
            number=len(self._trials),
            generation=generation,
            options=proposal.values,
            status=status,
            seconds=outcome.seconds,
            message=outcome.message,
            predicted_seconds=proposal.predicted_seconds,
            started=outcome.started,
            finished=outcome.finished,
            digest=outcome.digest,
            worker=outcome.worker,
            timings=outcome.timings,
        )
        if self._history:
            self._history.record(trial)
        self._trials.append(trial)
        self._report("searching")

    def _best_seconds(self) -> float | None:
        return min((trial.seconds for trial in self._trials if trial.seconds), default=None)

    def _seconds_left(self) -> float:
        """Until the finals must begin."""
        seconds = self._task.budget.seconds
        if seconds is None:
            return math.inf
        # However little time they are given, the finals check each finalist and read it twice.
        quickest = min(filter(None, map(call_seconds, self._trials)), default=0)
        least = 3 * (self._goal.challengers * quickest + call_seconds(self._trials[0])) if self._trials else 0
        finals = self._goal.finals_length * _finals_seconds(seconds)
        reserve = min(self._patience.waited / 2, _MOST_RESERVED * seconds) if self._trials else 0
        return self._started + seconds - max(finals, least, reserve) - time.monotonic()

    def _report(self, phase: Phase, obstacle: str = "") -> None:
        if self._observer is None:
            return
        trials = self._trials
        generation, default = (trials[-1].generation, trials[0].seconds) if trials else (0, None)
        self._observer(Progress(phase, len(trials), generation, self._best_seconds(), default, obstacle))


def _rival(stored: Options | TunedRange, space: Space) -> Rival:
    tuned_range = stored if isinstance(stored, TunedRange) else None
    chosen = [stored] if isinstance(stored, Options) else stored.configurations
    return Rival(tuple(space.resolve(space.adapt(each.values)[0]) for each in chosen), tuned_range)


def _finals_seconds(search_seconds: float) -> float:
    least, most = _FINALS_SECONDS
    return min(max(_FINALS_SHARE * search_seconds, least), most)


def _control(trials: Sequence[Trial]) -> Control | None:
    """The first right trial. A change of control adds error to the scale, so only a far cheaper one takes over."""
    control = None
    for trial in trials:
        if trial.seconds and (control is None or trial.seconds < control.seconds / 2):
            control = Control(trial.options, trial.seconds, trial.timings)
    return control


def _has_stalled(records: Iterable[float]) -> bool:
    record, gained_at, count = math.inf, 0, 0
    for count, seconds in enumerate(records, 1):
        if seconds < 0.99 * record:
            record, gained_at = seconds, count - 1
    if record == math.inf:
        return count >= _HOPELESS_TRIALS
    return count - gained_at > max(_STALL_TRIALS, gained_at)


def _reason(ending: str, trials: Sequence[Trial], verdict: Standings) -> str:
    if verdict.best:
        return ending if verdict.keep else f"{ending} Its best is not stored: what calls use now was not beaten."
    if not trials:
        return f"{ending} No trial had ended."
    if any(trial.status == "ok" for trial in trials):
        return f"{ending} No finalist passed its second check."
    counts = ", ".join(f"{count} {status}" for status, count in collections.Counter(t.status for t in trials).items())
    return f"{ending} Every trial failed ({counts}); the first because {trials[0].message}"
