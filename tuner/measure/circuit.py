"""Takes each candidate to every size at which its workload is measured. This runs in the runner's sandbox."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Workload
from polyevo.dsl.expectation import DEFAULT_WORK
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.workloads import canonical_program, sized_for, workload_at
from polyevo.tuner.measure.contention import Sentry
from polyevo.tuner.measure.measurer import Outcome
from polyevo.tuner.measure.runner import Runner, Station
from polyevo.tuner.memory import TooLittleMemory, available_bytes, limit_growth
from polyevo.tuner.samples import Samples
from polyevo.tuner.trials import Point, Timing

Times = Mapping[Point, float]

_BREVITY = 1 / 3  # of each reading in a range, where the many sizes make up for it
_HARD_STEP = 4  # one sample in so many has hard inputs too
_EDGE_CALL_LIMIT = 300.0  # a corner may be far larger than any size that is timed


def program_at(workload: Workload, point: Point) -> SizedProgram:
    program = canonical_program(workload.program)
    return sized_for(program, workload_at(program, workload, point) if point else workload)


class Circuit:
    """A fixed workload has one size, whose point is ()."""

    def __init__(
        self,
        workload: Workload,
        samples: Samples,
        folder: Path,
        runner: Callable[[Station], Runner],
        on_host: bool,
        has_variants: bool,
    ) -> None:
        if on_host:  # a GPU's driver reserves far more than it uses
            limit_growth(available_bytes())
        self._workload, self._samples, self._folder, self._runner = workload, samples, folder, runner
        self._sentry = Sentry(spinning=True)
        self._at_edges: dict[str, Outcome | None] = {}  # by digest: its failure, if it has one
        self._runners: dict[Point, Runner] = {}
        refusals = []
        points = [each.sizes for each in samples.timed] or [()]
        self._hard_points = points[::-_HARD_STEP] if has_variants else []
        for point in points:
            try:
                self._runners[point] = self._runner_at(point)
            except TooLittleMemory:
                raise
            except ArgumentError as error:  # as for the variance of one element, no input proves anything here
                refusals.append(error)
        if not self._runners:
            raise refusals[-1]

    def prepare(self) -> None:
        """Returns once the inputs and the reference's values are there."""

    def measure(self, digest: str, control: tuple[str, Times] | None, best: Times, limit: float) -> Outcome:
        outcomes = {}
        for point, runner in self._runners.items():
            scale = (control[0], control[1][point]) if control and point in control[1] else None
            outcomes[point] = runner.measure(digest, scale, best.get(point), limit)
            if outcomes[point].status != "ok":
                break
        return self._joined(outcomes)

    def compare(self, digests: Sequence[str], seconds: float, limit: float) -> list[Outcome]:
        self._check_edges([digest for digest in digests if digest not in self._at_edges])
        right = [digest for digest in digests if not self._at_edges[digest]]
        end = time.monotonic() + seconds
        found: dict[str, dict[Point, Outcome]] = {digest: {} for digest in right}
        for done, (point, runner) in enumerate(self._runners.items()):
            outcomes = runner.compare(right, (end - time.monotonic()) / (len(self._runners) - done), limit)
            if blocked := next((outcome for outcome in outcomes if outcome.is_blocked), None):
                return [blocked] * len(digests)
            for digest, outcome in zip(right, outcomes, strict=True):
                found[digest][point] = outcome
        return [self._at_edges[digest] or self._joined(found[digest]) for digest in digests]

    def check(self, digest: str, limit: float) -> Outcome:
        """At every size, with no timing."""
        self._check_edges([digest])
        outcomes = (_at(point, runner.check_all([digest], limit)[digest]) for point, runner in self._runners.items())
        return self._at_edges[digest] or next((each for each in outcomes if each.status != "ok"), Outcome("ok"))

    def _check_edges(self, digests: Sequence[str]) -> None:
        """One edge at a time, since they may be the largest sizes."""
        failures: dict[str, Outcome] = {}
        for point in self._samples.edges if digests else ():
            try:
                runner = self._runner_at(point)
            except TooLittleMemory:
                raise
            except ArgumentError:
                continue
            for digest, outcome in runner.check_all(digests, _EDGE_CALL_LIMIT).items():
                if outcome.status != "ok":
                    failures.setdefault(digest, _at(point, outcome))
            del runner
        self._at_edges |= {digest: failures.get(digest) for digest in digests}

    def _runner_at(self, point: Point) -> Runner:
        samples = self._samples
        work = DEFAULT_WORK // max(len(samples.timed) + len(samples.edges), 1)
        brevity = _BREVITY if point else 1
        return self._runner(
            Station(
                program_at(self._workload, point),
                point,
                self._folder,
                self._sentry,
                work,
                brevity,
                point in self._hard_points,
            )
        )

    def _joined(self, outcomes: Mapping[Point, Outcome]) -> Outcome:
        for point, outcome in outcomes.items():
            if outcome.status != "ok" or not point:
                return _at(point, outcome)
        timings = tuple(Timing(point, outcome.seconds) for point, outcome in outcomes.items() if outcome.seconds)
        return Outcome("ok", self._samples.mean(timings), timings=timings)


def _at(point: Point, outcome: Outcome) -> Outcome:
    if not point or outcome.is_blocked:
        return outcome
    return dataclasses.replace(outcome, message=f"at the sizes {', '.join(map(str, point))}, {outcome.message}")
