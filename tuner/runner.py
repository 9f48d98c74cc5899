"""Loads built candidates, checks them and times them. This runs in a sandbox, with nothing else at work."""

import contextlib
import functools
import pickle
import signal
import struct
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from polyevo._core.records import Workload
from polyevo.dsl.specialize import specialize_workload
from polyevo.runtime.library import FaultRecord, Library
from polyevo.tuner import timing
from polyevo.tuner.builder import library_path
from polyevo.tuner.measurer import Outcome
from polyevo.tuner.memory import available_bytes, limit_growth, too_little_memory
from polyevo.tuner.verifier import Verifier


class _OutOfBounds(Exception):
    pass


class Runner:
    """Candidates go by the digests of their texts. `limit` is the time that one call may take."""

    def __init__(self, workload: Workload, threads: int, folder: Path) -> None:
        sized = specialize_workload(workload)
        limit_growth(available_bytes())
        saved = folder / "answers.pickle"  # so that a crash does not cost the reference's time again
        try:
            self._verifier = Verifier(sized, pickle.loads(saved.read_bytes()) if saved.exists() else None)
        except MemoryError:
            raise too_little_memory(sized) from None
        if not saved.exists():
            partial = saved.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(self._verifier.answers))
            partial.replace(saved)
        self._threads = threads
        self._folder = folder
        self._pacers: dict[str, timing.Pacer] = {}

    def prepare(self) -> None:
        """Returns once the inputs and the reference's values are there."""

    def measure(
        self, digest: str, control: tuple[str, float] | None, best_seconds: float | None, limit: float
    ) -> Outcome:
        if control and control[0] not in self._pacers:
            self._check(control[0], limit)  # after a restart, this gives the verifier its baseline again
        checked = self._check(digest, limit)
        if checked.seconds is None or (best_seconds and timing.is_hopeless(checked.seconds, best_seconds)):
            return checked
        if control is None:
            return Outcome("ok", self._pacer(digest, limit).usual())
        scale = control[1]
        ratio = self._pacer(control[0], limit).ratio(self._reader(digest, limit), (best_seconds or scale) / scale)
        return Outcome("ok", ratio * scale)

    def compare(self, digests: Sequence[str], seconds: float, limit: float) -> list[Outcome]:
        end = time.monotonic() + seconds
        disputes = -1
        while disputes < len(self._verifier.disputed):  # a later kernel may show that an earlier one is wrong
            disputes = len(self._verifier.disputed)
            outcomes = {digest: self._check(digest, limit) for digest in digests}
        if right := [digest for digest in digests if outcomes[digest].status == "ok"]:
            times = timing.race([self._reader(digest, limit) for digest in right], end - time.monotonic())
            outcomes |= {digest: Outcome("ok", each) for digest, each in zip(right, times, strict=True)}
        return [outcomes[digest] for digest in digests]

    def _check(self, digest: str, limit: float) -> Outcome:
        """Where it is right, with the time of this cold call."""
        library = Library(library_path(self._folder, digest))
        durations: list[float] = []

        def run() -> None:
            start = time.perf_counter()
            with _alarm(limit):
                if fault := library.run(self._verifier.addresses, self._threads):
                    raise _OutOfBounds(f"it found the subscript {fault.value} out of bounds, and the reference did not")
            durations.append(time.perf_counter() - start)

        try:
            complaint = self._verifier.check(run)
        except _OutOfBounds as error:
            complaint = str(error)
        return Outcome("wrong", message=complaint) if complaint else Outcome("ok", min(durations))

    def _pacer(self, digest: str, limit: float) -> timing.Pacer:
        return self._pacers.setdefault(digest, timing.Pacer(self._reader(digest, limit)))

    def _reader(self, digest: str, limit: float) -> timing.Reader:
        addresses = self._verifier.addresses
        entry = Library(library_path(self._folder, digest)).entry
        call = functools.partial(entry, struct.pack(f"{len(addresses)}P", *addresses), self._threads, FaultRecord())

        def checked_call() -> None:
            if call():  # it passed its bounds checks on these inputs, so it found no memory, and did no work
                raise MemoryError

        def read() -> float:
            self._verifier.reset_carried()
            with _alarm(2 * limit):
                return timing.reading(checked_call)

        return read


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """End this process unless the block ends in time: a kernel cannot be interrupted."""
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
