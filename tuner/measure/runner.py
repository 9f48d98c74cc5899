"""Loads built candidates, checks them and times them at one size. This runs in a sandbox, with nothing else at work."""

import contextlib
import math
import pickle
import signal
import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Self

import numpy as np

from polyevo._core.files import write_whole
from polyevo.dsl.sized import SizedProgram
from polyevo.runtime.building.library import Fault, FaultRecord, Library
from polyevo.runtime.frozen import KeptBlock
from polyevo.tuner.measure import timing
from polyevo.tuner.measure.builder import library_path
from polyevo.tuner.measure.contention import Busy, Reader, Sentry, Watch
from polyevo.tuner.measure.measurer import Outcome
from polyevo.tuner.memory import too_little_memory, tuning_bytes
from polyevo.tuner.trials import Point
from polyevo.tuner.verify.verifier import Verifier

_BEYOND_CACHE, _LEAST_COPIED, _MOST_COPIES = 3 << 20, 1 << 17, 32  # bytes for each thread; bytes of frozen inputs


class Wrong(Exception):
    """A kernel has done wrong in a way that its outputs need not show."""

    @classmethod
    def out_of_bounds(cls, fault: Fault) -> Self:
        return cls(f"it found the subscript {fault.value} out of bounds, and the reference did not")


@dataclass(frozen=True)
class Station:
    """One size at which candidates are run."""

    sized: SizedProgram
    point: Point  # the values of the candidates' open sizes
    folder: Path
    sentry: Sentry
    work: int  # that the reference may do
    brevity: float
    is_hard: bool  # whether finalists meet huge and infinite inputs here


class Runner(ABC):
    """Candidates go by the digests of their texts. `limit` is the time that one call may take."""

    def __init__(self, station: Station) -> None:
        # So that a crash does not cost the reference's time again.
        saved = station.folder / f"answers{''.join(f'_{size}' for size in station.point)}.pickle"
        try:
            answers = pickle.loads(saved.read_bytes()) if saved.exists() else None
            self._verifier = Verifier(station.sized, answers, station.work, station.is_hard)
        except MemoryError:
            raise too_little_memory(tuning_bytes(station.sized)) from None
        if not saved.exists():
            with contextlib.suppress(OSError):  # on a full disk, the next process computes them again
                write_whole({saved: pickle.dumps(self._verifier.answers)})
        self._station = station
        self._paired_timers: dict[str, timing.PairedTimer] = {}
        self._on_hard_inputs: dict[str, str | None] = {}  # by digest: what is wrong with it

    def measure(
        self, digest: str, control: tuple[str, float] | None, best_seconds: float | None, limit: float
    ) -> Outcome:
        if control and control[0] not in self._paired_timers:
            self._check(control[0], limit)  # after a restart, this gives the verifier its baseline again
        checked = self._check(digest, limit)
        if checked.seconds is None or (best_seconds and timing.is_hopeless(checked.seconds, best_seconds)):
            return checked
        try:
            if control is None:
                return Outcome("ok", self._paired_timer(digest, limit).usual())
            scale = control[1]
            ratio = self._paired_timer(control[0], limit).ratio(
                self._reader(digest, limit), (best_seconds or scale) / scale
            )
            return Outcome("ok", ratio * scale)
        except Busy as busy:
            return Outcome("busy", message=str(busy))

    def compare(self, digests: Sequence[str], seconds: float, limit: float) -> list[Outcome]:
        end = time.monotonic() + seconds
        outcomes = self.check_all(digests, limit)
        if right := [digest for digest in digests if outcomes[digest].status == "ok"]:
            try:
                times = timing.race([self._reader(digest, limit) for digest in right], end - time.monotonic())
            except Busy as busy:
                return [Outcome("busy", message=str(busy))] * len(digests)
            outcomes |= {digest: Outcome("ok", each) for digest, each in zip(right, times, strict=True)}
        return [outcomes[digest] for digest in digests]

    def check_all(self, digests: Sequence[str], limit: float) -> dict[str, Outcome]:
        disputes = -1
        while disputes < len(self._verifier.disputed):  # a later kernel may show that an earlier one is wrong
            disputes = len(self._verifier.disputed)
            outcomes = {digest: self._check(digest, limit) for digest in digests}
        for digest in digests:
            if outcomes[digest].status == "ok" and (complaint := self._hard_complaint(digest, limit)):
                outcomes[digest] = Outcome("wrong", message=complaint)
        return outcomes

    def _hard_complaint(self, digest: str, limit: float) -> str | None:
        if self._verifier.answers.hard and digest not in self._on_hard_inputs:
            try:
                self._on_hard_inputs[digest] = self._verifier.check_hard(self._checked_call(digest, limit))
            except Wrong as error:
                self._on_hard_inputs[digest] = str(error)
        return self._on_hard_inputs.get(digest)

    def _check(self, digest: str, limit: float) -> Outcome:
        """Where it is right, with the time of this cold call, or 0 if that was disturbed."""
        call = self._checked_call(digest, limit)
        durations: list[float] = []
        try:
            complaint = self._verifier.check(lambda: durations.append(call()))
        except Wrong as error:
            complaint = str(error)
        return Outcome("wrong", message=complaint) if complaint else Outcome("ok", min(durations))

    def _paired_timer(self, digest: str, limit: float) -> timing.PairedTimer:
        if digest not in self._paired_timers:
            self._paired_timers[digest] = timing.PairedTimer(self._reader(digest, limit), self._station.brevity)
        return self._paired_timers[digest]

    @abstractmethod
    def _checked_call(self, digest: str, limit: float) -> Callable[[], float]:
        """A function that runs the candidate on the verifier's tensors, and gives its time. It may raise Wrong."""

    @abstractmethod
    def _reader(self, digest: str, limit: float) -> Reader:
        """For a candidate that has passed its check. The sentry watches it."""


class CpuRunner(Runner):
    def __init__(self, threads: int, station: Station) -> None:
        super().__init__(station)
        self._threads = threads
        frozen = sum(math.prod(t.shape) * t.dtype.itemsize for t in station.sized.tensors.values() if t.is_frozen)
        # A model's other layers push its weights out of the near caches, so calls take turns on several copies.
        self._copies = math.ceil(_BEYOND_CACHE * threads / frozen) if frozen >= _LEAST_COPIED else 1
        self._copies = min(self._copies, _MOST_COPIES) if frozen else 0
        self._sizes = np.array(station.point, np.int64)
        self._addresses = [*self._verifier.addresses, *([self._sizes.ctypes.data] if station.point else [])]

    def _checked_call(self, digest: str, limit: float) -> Callable[[], float]:
        library = Library(library_path(self._station.folder, digest))

        def call_with(block: KeptBlock) -> float:
            watch = Watch()
            with alarm(limit):
                if fault := library.run([*self._addresses, block.slot], self._threads):
                    raise Wrong.out_of_bounds(fault)
            loss = watch.loss()
            return 0 if loss.is_stalled else loss.length

        def call() -> float:
            seconds = call_with(block := KeptBlock())
            if not block.is_filled:
                return seconds
            self._verifier.reset_carried()
            return call_with(block)  # with frozen inputs, the calls that count are the later ones

        return call

    def _reader(self, digest: str, limit: float) -> Reader:
        blocks = [KeptBlock() for _ in range(self._copies or 1)]
        entry, record = Library(library_path(self._station.folder, digest)).entry, FaultRecord()
        arguments = cycle([struct.pack(f"{len(self._addresses) + 1}P", *self._addresses, each.slot) for each in blocks])

        def checked_call() -> None:
            # It passed its bounds checks on these inputs, so it can only have found no memory, and done no work.
            if entry(next(arguments), self._threads, record):
                raise MemoryError

        def read() -> float:
            self._verifier.reset_carried()
            for _ in range(0 if blocks[0].is_filled else self._copies):
                with alarm(limit):
                    checked_call()
                if not blocks[0].is_filled:  # it keeps nothing
                    break
            with alarm(2 * limit):
                return timing.reading(checked_call, self._station.brevity)

        return self._station.sentry.watching(read)


@contextlib.contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """End this process unless the block ends in time: a kernel cannot be interrupted."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
