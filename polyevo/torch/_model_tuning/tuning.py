"""Tuning a whole model within one budget."""

import math
import numbers
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from polyevo._core.errors import ArgumentError
from polyevo._core.notices import warn
from polyevo.torch._backend.kernels import RegionKernel, built_kernel_for
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import Verdict
from polyevo.torch._model_tuning.dry_run import Inputs, record
from polyevo.torch._model_tuning.judging import Judge
from polyevo.torch._model_tuning.report import ModelTuning, RegionChoice
from polyevo.torch._model_tuning.sharing import share
from polyevo.torch._model_tuning.tasks import tasks_of
from polyevo.tuner.measure.contention import Busy
from polyevo.tuner.trials import Tuning

_LEAST_SECONDS = 3.0  # a shorter search spends all its time on starting
_LEAST_PATIENCE = 10.0  # the seconds to wait for a calm machine, however small the budget

_Key = TypeVar("_Key")


def tune_model(
    model: Callable[..., Any], inputs: Inputs, seconds: float = 60, *, retune: bool = False, dynamic: bool | None = None
) -> ModelTuning:
    """Tune the kernels of `model(*inputs)`, here or on POLYEVO_SERVER, and choose between each and PyTorch's own calls.

    `torch.compile(model, backend="polyevo")` then follows the choices, in any process. `seconds` is for the searches;
    tracing, building and comparing come on top. Ctrl-C during a search skips those that remain. On a machine that stays
    busy it warns, and changes no choice. `inputs` may be a list of several runs' arguments, and `dynamic` is that of
    `torch.compile`. Sizes that are symbolic are tuned for a range around those of the runs.
    """
    if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool) or not 0 <= float(seconds) < math.inf:
        raise ArgumentError(f"seconds must be a number that is not negative, not {seconds!r}")
    recording = record(model, inputs, dynamic)
    with plain_tracing():
        found = tasks_of(recording)
        kernels = {region: kernel for region in found if (kernel := built_kernel_for(region))}
        tasks = {region: found[region] for region in kernels}
        judge = Judge(recording, kernels, max(float(seconds), _LEAST_PATIENCE))
        try:
            verdicts = judge.judge(tasks)
        except Busy as error:
            warn(f"tune_model tuned nothing, and leaves the choices as they were. {error}")
            return ModelTuning(())
        times = {region: task.count * _seconds_now(verdicts[region]) for region, task in tasks.items()}
        wanting = {
            region: times[region]
            for region, task in tasks.items()
            if verdicts[region].kernel_seconds is not None
            and (retune or not kernels[region].lowered.is_tuned(recording.calls[region.key]))
        }
        searches: dict[GraphRegion, tuple[float, Tuning | None]] = {}
        for region, budget, tuning in _search(kernels, recording, wanting, float(seconds) - judge.waited, retune):
            searches[region] = budget, tuning
            try:
                verdicts |= judge.judge([region])
            except Busy as error:
                warn(f"tune_model stops early, and keeps the choices that it has made so far. {error}")
                break

    used = Counter(region.key for candidates in recording.graphs for region in chosen_regions(candidates))
    choices = {}
    for region in sorted(tasks, key=times.__getitem__, reverse=True):
        verdict, search = verdicts[region], searches.get(region, (0.0, None))
        measured = verdict.kernel_seconds, verdict.pytorch_seconds, "polyevo" if verdict.merit > 0 else "pytorch"
        choices[region] = RegionChoice(tasks[region], *measured, used[region.key], *search)
    share(model, choices)
    return ModelTuning(tuple(choices.values()))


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
) -> Iterator[tuple[GraphRegion, float, Tuning | None]]:
    """What is left is shared out anew after each search, since one may end early or late."""
    waiting = dict(times)
    while budgets := shares(waiting, seconds):
        region, budget = next(iter(budgets.items()))
        if budget < _LEAST_SECONDS / 2 and len(waiting) < len(times):
            return
        del waiting[region]
        started = time.monotonic()
        try:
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
