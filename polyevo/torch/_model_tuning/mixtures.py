"""Times the whole model under a few sets of verdicts.

Alone, a region has warm caches and pays for its own call. In the model its weights come from memory, and it joins its
neighbours in a run. So the regions' own times only propose, and the model's time decides.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import TrialVerdicts, Verdict, trying
from polyevo.torch._model_tuning.dry_run import DryRun, RunResults

_FEWEST_TURNS, _MOST_TURNS, _SECONDS = 3, 15, 3.0
_TOLERANCES = {2: 1e-1, 4: 1e-2, 8: 1e-6}  # of the norm, by the bytes of a float. Errors grow from layer to layer
_GRADIENT_SLACK = 5  # since a ReLU near zero may go either way

Verdicts = Mapping[GraphRegion, Verdict]


@dataclass(frozen=True)
class Mixture:
    verdicts: Verdicts
    proposal: TrialVerdicts
    regions: tuple[GraphRegion, ...]  # those that become kernels, in all the runs

    @staticmethod
    def of(recording: Recording, verdicts: Verdicts) -> "Mixture":
        with trying(proposal := TrialVerdicts({region.key: verdict for region, verdict in verdicts.items()})):
            chosen = {each: chosen_regions(each.chosen().partitioner.candidates) for each in set(recording.graphs)}
        return Mixture(verdicts, proposal, tuple(region for each in recording.graphs for region in chosen[each]))


def generous(verdicts: Verdicts) -> dict[GraphRegion, Verdict]:
    """Every kernel has the benefit of the doubt."""
    return {region: replace(verdict, lean=abs(verdict.lean)) for region, verdict in verdicts.items()}


def model_seconds(model: DryRun, mixtures: Sequence[Mixture]) -> list[float | None]:
    """They take turns, and each has the median of its shares of a turn. None for one whose results are not eager's."""

    def run(mixture: Mixture) -> RunResults:
        with trying(mixture.proposal):
            return model.run()

    expected = model.run(is_eager=True)
    are_right = [_agree(run(each), expected) for each in mixtures]
    if not all(are_right) and not _agree(model.run(is_eager=True), expected):  # it is random in a way of its own
        are_right = [True] * len(mixtures)
    turns: list[list[float]] = []
    while len(turns) < _FEWEST_TURNS or (len(turns) < _MOST_TURNS and sum(map(sum, turns)) < _SECONDS):
        turns.append([run(each).seconds for each in mixtures])
    whole = statistics.median(map(sum, turns))
    shares = (statistics.median(turn[at] / sum(turn) for turn in turns) for at in range(len(mixtures)))
    return [whole * share if is_right else None for share, is_right in zip(shares, are_right, strict=True)]


def _agree(found: RunResults, expected: RunResults) -> bool:
    """The gradients count as one vector, since some are zero but for their rounding."""
    outputs = zip(found.outputs, expected.outputs, strict=False)
    gradients = zip(found.gradients, expected.gradients, strict=True)
    return all(_are_close([pair], 1) for pair in outputs) and _are_close(gradients, _GRADIENT_SLACK)


def _are_close(pairs: Iterable[tuple[torch.Tensor | None, torch.Tensor | None]], slack: float) -> bool:
    """Integers are left out, since a near tie may go either way."""
    error = allowed = 0.0
    for got, want in pairs:
        if got is None or want is None or got.shape != want.shape:
            continue
        if want.is_floating_point() and want.layout is torch.strided:
            is_finite = want.isfinite()
            error = math.hypot(error, (got - want)[is_finite].double().norm())
            allowed = math.hypot(allowed, _TOLERANCES.get(want.element_size(), 1) * want[is_finite].double().norm())
    return error <= slack * allowed
