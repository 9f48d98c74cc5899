"""Building a batch of candidates on all cores."""

import contextlib
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from polyevo._core.errors import ToolchainError
from polyevo.tuner.measure.builder import library_path
from polyevo.tuner.measure.sandbox import Lost, Sandbox, finished
from polyevo.tuner.trials import Values

_FIRST_LIMIT = 300.0  # for each of the two steps, while no build has shown how long one takes
_LEAST_LIMIT = 10.0
_LIMIT_FACTOR = 10  # times the usual build


@dataclass
class Build:
    values: Values
    started: float  # since the epoch
    digest: str = ""
    failure: Lost | None = None
    is_done: bool = False


class BuildPool:
    """Each text is compiled once, into a scratch folder: candidates never enter the user's cache.

    A failure that was the machine's is not remembered, so that the text is built when it is next asked for.
    """

    def __init__(self, builders: Sequence[Sandbox], folder: Path) -> None:
        self._builders = builders
        self._folder = folder
        self._digests: dict[frozenset[object], str] = {}
        self._failures: dict[str, Lost] = {}
        self._excused: set[frozenset[object]] = set()  # candidates whose first failure was laid to the machine
        self._durations: deque[float] = deque(maxlen=64)

    def build(
        self,
        candidates: Sequence[Values],
        known: Collection[str] = (),
        cancel: threading.Event | None = None,
        deadline: Callable[[int], float] = lambda _: math.inf,
        least: int = 0,
    ) -> list[Build]:
        """The builds of as many of the first candidates as end in time. Texts that are `known` are not compiled.

        `deadline` gives the monotonic time at which to stop, from the number that have been built. It does not hold
        for the `least` first ones.
        """
        self._failures = {digest: lost for digest, lost in self._failures.items() if not lost.is_blocked}
        builds: list[Build] = []
        active: dict[Sandbox, Build] = {}
        try:
            while True:
                until = deadline(sum(build.is_done for build in builds))
                wanted = len(candidates) if self._has_time(until) else least
                for builder in self._builders:
                    while builder not in active and len(builds) < wanted:
                        builds.append(build := self._begin(candidates[len(builds)], builder, builds))
                        if not build.is_done:
                            active[builder] = build
                if not all(build.is_done for build in builds[:least]):
                    until = math.inf
                if not active or not (ready := finished(list(active), cancel, until)):
                    break
                for builder in ready:
                    compiling = {other.digest for other in active.values()}
                    self._advance(builder, active[builder], {*known, *compiling})
                    if active[builder].is_done:
                        del active[builder]
        finally:
            for builder in active:
                builder.stop()
        return self._settled(builds, known)

    def _has_time(self, until: float) -> bool:
        return time.monotonic() + min(self._durations, default=0) < until

    def _limit(self) -> float:
        return (
            max(_LEAST_LIMIT, _LIMIT_FACTOR * statistics.median(self._durations)) if self._durations else _FIRST_LIMIT
        )

    def _begin(self, values: Values, builder: Sandbox, earlier: Sequence[Build]) -> Build:
        build = Build(values, time.time(), self._digests.get(frozenset(values.items()), ""))
        build.is_done = self._is_built(build.digest)
        if not build.is_done:
            build.digest = ""
            build.failure = next((each.failure for each in earlier if each.failure and each.failure.is_blocked), None)
            if not build.failure:  # what has just blocked one would block them all
                try:
                    builder.send("generate", values, limit=self._limit())
                except Lost as lost:
                    build.failure = lost
            build.is_done = bool(build.failure)
        return build

    def _advance(self, builder: Sandbox, build: Build, unwanted: Collection[str]) -> None:
        build.is_done = True
        try:
            answer = builder.receive()
        except Lost as lost:
            self._fail(build, lost)
            return
        except ToolchainError as error:
            if not self._durations:
                raise
            self._fail(build, Lost("shortage", str(error)))  # it has worked before, so it may again
            return
        if build.digest:
            self._durations.append(max(time.time() - build.started, 0))
            if answer:
                build.failure = self._failures[build.digest] = Lost("rejected", answer)
            return
        build.digest = self._digests[frozenset(build.values.items())] = answer
        if answer not in unwanted and not self._is_built(answer):
            builder.send("compile", answer, limit=self._limit())
            build.is_done = False

    def _fail(self, build: Build, lost: Lost) -> None:
        if lost.doubt and (key := frozenset(build.values.items())) not in self._excused:
            self._excused.add(key)
            lost = lost.excused()
        if not lost.is_blocked:
            step = "compiling" if build.digest else "generating its code"
            lost = Lost("failed" if lost.status == "crashed" else lost.status, f"{step}: {lost.message}")
        build.failure = lost
        if build.digest:
            self._failures[build.digest] = lost

    def _is_built(self, digest: str) -> bool:
        return library_path(self._folder, digest).exists()

    def _settled(self, builds: list[Build], known: Collection[str]) -> list[Build]:
        """Up to the first that was cut off. One that left its text to another builder shares that one's fate."""
        for place, build in enumerate(builds):
            if not self._is_built(build.digest):
                with contextlib.suppress(KeyError):
                    build.failure = self._failures[build.digest]
                if not (build.failure or build.digest in known):
                    return builds[:place]
        return builds
