"""Tuning a whole model within one budget."""

import math
import numbers
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from polyevo._core.errors import ArgumentError
from polyevo._core.notices import warn
from polyevo.torch._backend.kernels import RegionKernel, built_kernels_for
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.verdicts import Verdict, record_verdicts
from polyevo.torch._model_tuning.dry_run import DryRun, Inputs
from polyevo.torch._model_tuning.judging import Judge
from polyevo.torch._model_tuning.mixtures import Mixture, Verdicts, generous, model_seconds
from polyevo.torch._model_tuning.report import ModelTuning, RegionChoice, left_operators
from polyevo.torch._model_tuning.sharing import share
from polyevo.torch._model_tuning.tasks import tasks_of
from polyevo.tuner.measure.contention import Busy
from polyevo.tuner.progress import StepLines
from polyevo.tuner.trials import Tuning

_LEAST_SECONDS = 3.0  # a shorter search spends all its time on starting
_LEAST_PATIENCE = 10.0  # the seconds to wait for a calm machine, however small the budget
_HOPES = 0.2, 1.0  # of a kernel's time, that a search may save
_CLEAR_GAIN = 0.01  # of the model's time, below which the earlier choices stay

_Key = TypeVar("_Key")


def tune_model(
    model: Callable[..., Any],
    inputs: Inputs,
    seconds: float = 60,
    *,
    retune: bool = False,
    dynamic: bool | None = None,
    options: Mapping[str, Any] | None = None,
) -> ModelTuning:
    """Tune the kernels of `model(*inputs)`, here or on POLYEVO_SERVER, and choose between each and PyTorch's own calls.

    `torch.compile(model, backend="polyevo")` then follows the choices, in any process. `seconds` is for the searches;
    tracing, building and comparing come on top. Ctrl-C during a search skips those that remain. On a machine that stays
    busy it warns, and changes no choice. `inputs` may be a list of several runs' arguments. `dynamic` and `options` are
    those of `torch.compile`. Sizes that are symbolic are tuned for a range around those of the runs.
    """
    if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool) or not 0 <= float(seconds) < math.inf:
        raise ArgumentError(f"seconds must be a number that is not negative, not {seconds!r}")
    runs, steps = DryRun(model, inputs, dynamic, options), StepLines("tune_model")
    recording = runs.record()
    found = tasks_of(recording)
    with plain_tracing():
        kernels = built_kernels_for(found, showing=partial(steps.over, "building"))
    judge = Judge(recording, kernels, max(float(seconds), _LEAST_PATIENCE))
    try:
        verdicts = judge.judge(steps.over("comparing with PyTorch", kernels))
    except Busy as error:
        warn(f"tune_model tuned nothing, and leaves the choices as they were. {error}")
        return ModelTuning(())
    verdicts |= _layouts(runs, recording, verdicts)

    searchable = {
        region for region, each in kernels.items() if retune or not each.lowered.is_tuned(recording.calls[region.key])
    }
    wanting = _worth_a_search(recording, verdicts, kernels, searchable)
    searches: dict[GraphRegion, tuple[float, Tuning | None]] = {}
    for region, budget, tuning in _search(kernels, recording, wanting, float(seconds) - judge.waited, retune, steps):
        searches[region] = budget, tuning
        try:
            verdicts |= judge.judge([region])
        except Busy as error:
            warn(f"tune_model stops early, and keeps the choices that it has made so far. {error}")
            break

    steps.say("timing the whole model")
    best, before, after = _fastest(runs, recording, verdicts)
    record_verdicts(best.verdicts, recording.calls)
    verdicts |= best.verdicts
    used = Counter(region.key for region in best.regions)
    offered = {region.key for graph in set(recording.graphs) for region in graph.chosen().partitioner.candidates}
    choices = {}
    for region in sorted(kernels, key=lambda each: -found[each].count * _seconds_now(verdicts[each])):
        if region.key in offered:
            verdict, search = verdicts[region], searches.get(region, (0.0, None))
            is_winner = used[region.key] or (best.verdicts and verdict.merit > 0)
            measured = verdict.kernel_seconds, verdict.pytorch_seconds, "polyevo" if is_winner else "pytorch"
            choices[region] = RegionChoice(found[region], *measured, used[region.key], *search)
    share(model, choices)
    left = left_operators(recording, best.regions, {region.key: each for region, each in verdicts.items()})
    return ModelTuning(tuple(choices.values()), left, before, after)


def _layouts(runs: DryRun, recording: Recording, verdicts: Verdicts) -> Verdicts:
    """For the graphs that have a choice: the model's time with channels last, and with eager's layouts."""
    if not (wholes := {graph.whole for graph in recording.graphs if graph.whole}):
        return {}
    both = (generous(verdicts) | dict.fromkeys(wholes, each) for each in (Verdict(0, 1), Verdict(1, 0)))
    turned, plain = model_seconds(runs, [Mixture.of(recording, each) for each in both])
    return dict.fromkeys(wholes, Verdict(turned, plain or 0.0))


def _worth_a_search(
    recording: Recording, verdicts: Verdicts, kernels: Collection[GraphRegion], searchable: Collection[GraphRegion]
) -> dict[GraphRegion, float]:
    """With their time in the model. One that a search is unlikely to bring into use waits until no other is left."""
    for hope in _HOPES:
        hopeful = {each: replace(verdicts[each], lean=hope * (verdicts[each].kernel_seconds or 0)) for each in kernels}
        counts = Counter(region.key for region in Mixture.of(recording, {**verdicts, **hopeful}).regions)
        if used := [region for region in kernels if counts[region.key] and region in searchable]:
            return {region: counts[region.key] * _seconds_now(verdicts[region]) for region in used}
    return {}


def _fastest(runs: DryRun, recording: Recording, verdicts: Verdicts) -> tuple[Mixture, float | None, float | None]:
    """Of the choices that were found and the new ones. Also gives the model's time under the former, and under it."""
    cautious, bold, earlier = (Mixture.of(recording, each) for each in (verdicts, generous(verdicts), {}))
    distinct = {mixture.regions: mixture for mixture in (earlier, bold, cautious)}
    if not recording.graphs:
        return cautious, None, None
    times = dict(zip(distinct, model_seconds(runs, list(distinct.values())), strict=True))
    if not (right := {regions: seconds for regions, seconds in times.items() if seconds is not None}):
        warn("Through the backend, the model's results are not eager mode's. tune_model changes no choice.")
        return earlier, None, None
    if earlier.regions in right:
        right[earlier.regions] *= 1 - _CLEAR_GAIN
    best = min(right, key=right.__getitem__)
    return distinct[best], times[earlier.regions], times[best]


def shares(times: Mapping[_Key, float], seconds: float) -> dict[_Key, float]:
    """The budget in proportion to the times, largest first. What is too little for a search goes to the others."""
    ranked = sorted(times, key=times.__getitem__, reverse=True) if seconds > 0 else []
    total = sum(times[key] for key in ranked)
    while len(ranked) > 1 and seconds * times[ranked[-1]] < _LEAST_SECONDS * total:
        total -= times[ranked.pop()]
    return {key: seconds * times[key] / total for key in ranked}


def _search(
    kernels: Mapping[GraphRegion, RegionKernel],
    recording: Recording,
    times: Mapping[GraphRegion, float],
    seconds: float,
    retune: bool,
    steps: StepLines,
) -> Iterator[tuple[GraphRegion, float, Tuning | None]]:
    """What is left is shared out anew after each search, since one may end early or late."""
    waiting = dict(times)
    while budgets := shares(waiting, seconds):
        region, budget = next(iter(budgets.items()))
        if budget < _LEAST_SECONDS / 2 and len(waiting) < len(times):
            return
        del waiting[region]
        steps.say(f"searching for {', '.join(region.operators)}; {seconds:.0f} s are left")
        started = time.monotonic()
        try:
            with plain_tracing():
                tuning = kernels[region].lowered.tune(recording.calls[region.key], seconds=budget, retune=retune)
        except ArgumentError as error:  # such as too little memory
            warn(f"The kernel for {', '.join(region.operators)} stays untuned: {error}")
            tuning = None
        seconds -= time.monotonic() - started
        yield region, budget, tuning
        if tuning and tuning.stop in ("interrupted", "blocked"):
            return


def _seconds_now(verdict: Verdict) -> float:
    return min(verdict.pytorch_seconds, verdict.kernel_seconds or math.inf)
