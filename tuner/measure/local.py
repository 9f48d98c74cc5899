"""The measurer that works on this machine: it builds a batch on all cores, and only then checks and times it."""

import contextlib
import dataclasses
import functools
import math
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from polyevo._core.cores import allowed_processors, usable_cores
from polyevo._core.errors import ArgumentError, InternalError
from polyevo._core.files import make_private_folder
from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.variants.catalog import variants_of
from polyevo.runtime.building.scratch import scratch_folder
from polyevo.runtime.targets import ordinal_of, toolchain_version
from polyevo.tuner.measure import hush
from polyevo.tuner.measure.build_pool import Build, BuildPool
from polyevo.tuner.measure.builder import CandidateBuilder, Generator
from polyevo.tuner.measure.circuit import Circuit, Times, program_at
from polyevo.tuner.measure.gpu_runner import GpuRunner
from polyevo.tuner.measure.measurer import Batch, Control, Outcome
from polyevo.tuner.measure.runner import CpuRunner
from polyevo.tuner.measure.sandbox import Cancelled, Lost, Sandbox, finished
from polyevo.tuner.memory import available_bytes, too_little_memory, tuning_bytes
from polyevo.tuner.samples import Samples, samples_of
from polyevo.tuner.trials import Values, times_of

_MOST_BUILDERS = 16
_BUILDER_BYTES = 1 << 29
_FIRST_CALL_LIMIT = 300.0  # while there is no control to judge by
_LEAST_CALL_LIMIT = 2.0
_CALL_LIMIT_FACTOR = 10  # times the control
_RUNNER_LIMIT = 3600.0  # the runner limits each kernel's call by itself; this one is for the reference


class LocalMeasurer:
    """A context manager. Use it from one thread, which must outlive it.

    `gpu` is the ordinal of the GPU to measure on, where the machine has several of this kind.
    A range needs its `samples` if it has weights.
    """

    width = 1

    def __init__(
        self,
        workload: Workload,
        device: Device,
        generator: Generator = generate,
        gpu: int | None = None,
        samples: Samples | None = None,
    ) -> None:
        samples = samples or samples_of(workload)
        cores = usable_cores()
        if device.kind == "cpu" and device.threads > cores:
            raise ArgumentError(
                f"A kernel on {device.threads} threads cannot be timed here: by its affinity and its cgroup's quota, "
                f"this process may use only {cores} core{'s' * (cores > 1)}. Lower POLYEVO_THREADS or OMP_NUM_THREADS, "
                "or give it more cores."
            )
        needed = _needed_bytes(workload, samples)
        if (spare := available_bytes() - needed) < 0:
            raise too_little_memory(needed)
        has_variants = len(variants_of(specialize_workload(workload), device)) > 1
        self.toolchain = toolchain_version(device)
        if device.kind == "cuda" and gpu is None:
            gpu = ordinal_of(device)
        self._scratch = contextlib.ExitStack()
        folder = self._scratch.enter_context(scratch_folder(_scratch_parent()))
        environment = _environment(folder)
        builder = functools.partial(CandidateBuilder, workload, device, folder, generator)
        count = max(1, min(cores, _MOST_BUILDERS, spare // _BUILDER_BYTES))
        self._builders = [Sandbox(builder, environment) for _ in range(count)]
        self._pool = BuildPool(self._builders, folder)
        circuit = functools.partial(Circuit, workload, samples, folder, on_host=gpu is None, has_variants=has_variants)
        if gpu is not None:
            self._runner = Sandbox(functools.partial(circuit, functools.partial(GpuRunner, gpu)), environment)
        else:
            # Threads that wake on one core wait for each other's time slices, and a kernel of 1 ms reads as 8.
            # Where there are processors to spare, the scheduler knows better which are free.
            binding = {"OMP_PROC_BIND": "true"} if device.threads == len(allowed_processors()) else {}
            runner = functools.partial(CpuRunner, device.threads)
            self._runner = Sandbox(functools.partial(circuit, runner), binding | environment)
        self._hushed = hush.asking if gpu is None else contextlib.nullcontext
        self._excused: set[tuple[str, ...]] = set()  # whose first failure was laid to the machine
        self._call_limit = _FIRST_CALL_LIMIT
        self._timing_seconds = 0.05 + 0.02 * len(samples.timed)  # what checking and timing one candidate takes

    def __enter__(self) -> Self:
        """The processes start up, and the reference is computed, while the search picks its first candidates."""
        with contextlib.suppress(Lost):  # the first batch tries again, and tells
            self._runner.send("prepare", limit=_RUNNER_LIMIT)
            for builder in self._builders[:2]:
                builder.start()
        return self

    def __exit__(self, *_: object) -> None:
        for sandbox in (self._runner, *self._builders):
            sandbox.stop()
        self._scratch.close()

    def measure(self, batch: Batch, cancel: threading.Event) -> Iterator[Outcome]:
        try:
            yield from self._measure(batch, cancel)
        except Cancelled:
            return

    def compare(self, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
        builds = self._pool.build(candidates)
        if blocked := next((build.failure for build in builds if build.failure and build.failure.is_blocked), None):
            return [_lost(blocked)] * len(candidates)
        outcomes = self._race(list(dict.fromkeys(build.digest for build in builds if not build.failure)), seconds)
        return [_stamped(_lost(build.failure) if build.failure else outcomes[build.digest], build) for build in builds]

    def check(self, candidates: Sequence[Values]) -> Iterator[Outcome]:
        """Whether each builds and is right. Nothing is timed, so the machine may be busy."""
        for build in self._pool.build(candidates):
            try:
                if build.failure:
                    raise build.failure
                self._await_runner(threading.Event())
                yield self._runner.call("check", build.digest, _FIRST_CALL_LIMIT, limit=_RUNNER_LIMIT)
            except Lost as lost:
                yield _lost(lost)

    def _measure(self, batch: Batch, cancel: threading.Event) -> Iterator[Outcome]:
        end = time.monotonic() + (math.inf if batch.seconds is None else batch.seconds)
        is_first = not batch.known and batch.control is None

        def deadline(built: int) -> float:
            return end - (built + 1) * self._timing_seconds

        builds = self._pool.build(batch.candidates, batch.known, cancel, deadline, least=int(is_first))
        try:
            control, blocked = self._built_control(batch.control, cancel), None
        except Lost as lost:
            control, blocked = None, _lost(lost)
        known = set(batch.known)
        best = dict(batch.best_timings) or ({(): batch.best_seconds} if batch.best_seconds else {})
        for build in builds:
            if blocked:
                outcome = blocked
            elif build.digest in known:
                outcome = Outcome("duplicate")
            elif build.failure:
                outcome = _lost(build.failure)
            elif time.monotonic() > end and not is_first:
                return
            else:
                outcome = self._run(build.digest, control, best, cancel)
            if outcome.is_blocked:
                blocked = outcome
            if outcome.seconds:
                control = control or (build.digest, times_of(outcome))
                best |= {point: min(own, best.get(point, own)) for point, own in times_of(outcome).items()}
            known |= {build.digest} - {""}
            is_first = False
            yield _stamped(outcome, build)

    def _built_control(self, control: Control | None, cancel: threading.Event) -> tuple[str, Times] | None:
        if control is None:
            return None
        (build,) = self._pool.build([control.options], cancel=cancel)
        if build.failure and build.failure.is_blocked:
            raise build.failure
        return None if build.failure else (build.digest, times_of(control))

    def _run(self, digest: str, control: tuple[str, Times] | None, best: Times, cancel: threading.Event) -> Outcome:
        if control:
            self._call_limit = _LEAST_CALL_LIMIT + _CALL_LIMIT_FACTOR * max(control[1].values())
        try:
            self._await_runner(cancel)
            start = time.monotonic()
            with self._hushed():
                outcome: Outcome = self._runner.call(
                    "measure", digest, control, best, self._call_limit, limit=_RUNNER_LIMIT, cancel=cancel
                )
        except Lost as lost:
            return self._judged(lost, digest)
        self._timing_seconds += (time.monotonic() - start - self._timing_seconds) / 4
        if outcome.status == "wrong":  # it may have damaged the heap
            self._runner.stop()
        return outcome

    def _await_runner(self, cancel: threading.Event) -> None:
        """Failing to make the inputs is no candidate's fault, and ends the search."""
        if not self._runner.is_running:
            self._runner.send("prepare", limit=_RUNNER_LIMIT)
        if self._runner.is_busy:
            finished([self._runner], cancel)
            try:
                self._runner.receive()
            except Lost as lost:
                if lost.is_blocked:
                    raise
                raise InternalError(f"The tuner could not compute the reference's values: {lost.message}") from None

    def _race(self, digests: list[str], seconds: float) -> dict[str, Outcome]:
        def attempt(entrants: list[str], seconds: float) -> dict[str, Outcome]:
            try:
                # The slowest finalist may be a default that is far behind the control.
                limit = _CALL_LIMIT_FACTOR * self._call_limit
                with self._hushed():
                    results = self._runner.call("compare", entrants, seconds, limit, limit=_RUNNER_LIMIT)
            except Lost as lost:
                return dict.fromkeys(entrants, self._judged(lost, *entrants))
            return dict(zip(entrants, results, strict=True))

        outcomes = attempt(digests, seconds)
        is_blocked = any(outcome.is_blocked for outcome in outcomes.values())
        if len(digests) > 1 and not (self._runner.is_running or is_blocked):  # find who brought it down, and go on
            outcomes = {digest: attempt([digest], 0)[digest] for digest in digests}
            outcomes |= attempt([digest for digest in digests if outcomes[digest].status == "ok"], seconds)
        return outcomes

    def _judged(self, lost: Lost, *digests: str) -> Outcome:
        """A failure that may have been the machine's counts only when it happens again."""
        if lost.doubt and digests not in self._excused:
            self._excused.add(digests)
            lost = lost.excused()
        return _lost(lost)


def _needed_bytes(workload: Workload, samples: Samples) -> int:
    """The timed sizes are all held at once, and the edges one at a time."""
    timed = [each.sizes for each in samples.timed] or [()]
    needs = [[tuning_bytes(program_at(workload, point)) for point in points] for points in (timed, samples.edges)]
    return sum(needs[0]) + max(needs[1], default=0)


def _lost(lost: Lost) -> Outcome:
    return Outcome(lost.status, message=lost.message)


def _stamped(outcome: Outcome, build: Build) -> Outcome:
    return dataclasses.replace(outcome, digest=build.digest, started=build.started, finished=time.time())


def _scratch_parent() -> Path:
    parent = Path(tempfile.gettempdir())
    if os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0):  # nothing could be loaded from there
        parent = settings().cache_dir
        make_private_folder(parent)
    return parent


def _environment(folder: Path) -> dict[str, str]:
    """No pool of threads may go on spinning, against a timing or against the compilers."""
    inherited = {name: text for name, text in os.environ.items() if name not in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")}
    single = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
    return inherited | single | {"KMP_BLOCKTIME": "5", "TMPDIR": str(folder), "PYTHONFAULTHANDLER": ""}
