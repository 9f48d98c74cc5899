"""Picks the binary for each plain call of one kernel on one target.

An exact binary comes first, then a tuned range, then the opening that was planned nearest to the call. A new shape
that a known opening covers takes no lock, asks no source and runs no optimizer. Whatever an open binary does not serve
goes to an exact build, which is the authority on what is accepted.
"""

import weakref
from collections.abc import Iterable
from functools import partial
from typing import Protocol, cast

from polyevo._core.errors import Error, InternalError, ProgramError, ToolchainError
from polyevo._core.forks import no_fork
from polyevo._core.locks import compiler_lock
from polyevo._core.notices import warn
from polyevo._core.records import Workload
from polyevo._core.settings import settings
from polyevo._kernel.binaries import specialized
from polyevo._kernel.compiled import Built
from polyevo._kernel.opening.heat import Heat, Warming
from polyevo._kernel.opening.history import SizeHistory
from polyevo._kernel.opening.openings import (
    MOST_OPENINGS,
    OpenRange,
    new_opening,
    remember_opening,
    remembered_openings,
)
from polyevo._kernel.opening.results import KnownResults
from polyevo._kernel.opening.upgrades import Upgrades
from polyevo._kernel.ranged import CompiledForRanges
from polyevo._kernel.slots import Slot, SlotKey, SlotOwner, slot_for
from polyevo._kernel.symbolic import Symbolic
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import open_names, sizes_of
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.toolchain import CompileTimeout
from polyevo.runtime.executable import Executable
from polyevo.runtime.loading import has_compiler
from polyevo.runtime.targets import Target, find_target

MAX_SERVED = 8192  # shapes that the open binaries of all kernels stay prepared for
_MOST_EXACT = 4096
_MOST_PLANS = 5  # of one range

_serving: list["weakref.ref[Router]"] = []  # one for each of those shapes


class Routed(SlotOwner, Protocol):
    _declared: dict[str, Symbolic]

    def _forget_launchers(self) -> None: ...


class Router:
    def __init__(self, kernel: Routed, target: str, gpu: int | None) -> None:
        self._kernel, self._place = kernel, (target, gpu)
        self.history = SizeHistory(kernel._declared)
        self._openings: tuple[OpenRange, ...] = ()  # the oldest first; replaced whole, since calls read it unlocked
        self._broken: set[OpenRange] = set()
        self._exact: set[int] = set()  # the hashes of the calls whose first binary was their own
        self._served: dict[Workload, Executable] = {}
        self._far_heats: dict[tuple[OpenRange, tuple[int, ...]], Heat] = {}
        self._known: KnownResults | None = None

    def executable_for(self, call: Workload) -> Executable:
        if executable := self._ready(call):
            return executable
        with compiler_lock():  # threads that race on one shape build it once
            return self._ready(call) or self._build(call)

    def compiled_for(self, workload: Workload) -> Built:
        """For exactly these sizes or ranges. Plain calls use it too."""
        if (slot := self._kernel._slots.get(key := self._key(workload))) is None:
            with compiler_lock():
                slot = self._kernel._slots.get(key) or self._compile(workload)
        return slot.use()

    def forget_calls(self) -> None:
        self._served = {}

    def forget_results(self) -> None:
        if self._known:
            self._known.upgrades.is_cancelled = True
        self._known, self._far_heats = None, {}

    def _key(self, workload: Workload, typical: tuple[int, ...] = ()) -> SlotKey:
        return SlotKey(workload, *self._place, typical)

    def _target(self) -> Target:
        return find_target(*self._place)

    def _compile(self, workload: Workload) -> Slot:
        slot = Slot(self._kernel, self._key(workload))
        if workload.ranges:
            slot.fill()
            self._add(OpenRange(workload))
            return slot
        is_served = hash(workload) not in self._exact and any(each.covers(workload) for each in self._openings)
        slot.serves_calls = not is_served or slot.has_own_result or bool(settings().refresh_seconds)
        slot.fill()
        if is_served and slot.serves_calls:
            self._hand_over(workload)
        return slot

    def _ready(self, call: Workload) -> Executable | None:
        """From what this process has built or opened."""
        if (slot := self._kernel._slots.get(self._key(call))) and slot.serves_calls:
            return slot.use()._executable
        return self._served.get(call) or self._through(self._openings, call)

    def _through(self, openings: Iterable[OpenRange], call: Workload) -> Executable | None:
        covering = [each for each in openings if each.covers(call)]
        if not covering or hash(call) in self._exact:
            return None
        config = self._results(call).config
        if executable := self._through_tuned(call, may_come_later=bool(config.refresh_seconds)):
            return executable
        if config.refresh_seconds and len(covering) > 1:  # otherwise a shape keeps its first binary
            covering.sort(key=lambda each: each.distance(call))
        return next(filter(None, (self._serve(each, call) for each in covering)), None)

    def _build(self, call: Workload) -> Executable:
        """Within the compiler's lock."""
        kernel, key = self._kernel, self._key(call)
        if slot := kernel._slots.get(key):
            return slot.use()._executable
        if hash(call) not in self._exact and not any(each.covers(call) for each in self._openings):
            with no_fork():
                kernel._specialize(call)  # so that a call which is refused opens nothing
            self.history.note(_sizes(kernel._program, call))
            if self.history.varying() and all(all(shape) for shape in call.shapes) and (opened := self._open(call)):
                return opened
        slot = Slot(kernel, key)
        if (tuned := slot.choice.tuned_range) and (executable := self._through_range(tuned.workload, call, False)):
            return executable
        # Ranges that an earlier process built spare this one the compiler.
        is_preferred = slot.is_cached or (slot.has_own_result and has_compiler(self._target()))
        if not is_preferred and (executable := self._through_remembered(call)):
            return executable
        if len(self._exact) < _MOST_EXACT:
            self._exact.add(hash(call))
        return slot.fill().use()._executable

    def _open(self, call: Workload) -> Executable | None:
        if executable := self._through_tuned(call, may_come_later=False) or self._through_remembered(call):
            return executable
        if not has_compiler(self._target()) or any(each.covers(call) for each in self._openings):
            return None
        program = self._kernel._program
        opening = new_opening(program, call, _sizes(program, call), self.history, self._prove)
        if opening is None or opening in self._broken or self._compiled(opening) is None:
            return None
        self._add(opening)
        return self._serve(opening, call)

    def _prove(self, opening: OpenRange) -> None:
        with no_fork():
            from polyevo.polyhedral.analysis.bounds import prove_bounds

            prove_bounds(specialized(self._kernel._program, *opening))

    def _through_remembered(self, call: Workload) -> Executable | None:
        remembered = remembered_openings(call, self._target().device, DiskCache(settings().cache_dir))
        new = [each for each in remembered if each not in self._openings and each not in self._broken]
        if not any(each.covers(call) for each in new):
            return None
        self._openings = (*self._openings, *new)[-MOST_OPENINGS:]
        return self._through(new, call)

    def _add(self, opening: OpenRange) -> None:
        if opening not in self._openings:
            self._openings = (*self._openings, opening)[-MOST_OPENINGS:]
            remember_opening(opening, self._target().device, DiskCache(settings().cache_dir))

    def _compiled(self, opening: OpenRange) -> Built | None:
        try:
            return slot_for(self._kernel, self._key(*opening)).use()
        except (InternalError, ProgramError, ToolchainError) as error:
            with compiler_lock():
                self._openings = tuple(each for each in self._openings if each != opening)
                if isinstance(error, CompileTimeout) or not isinstance(error, ToolchainError):
                    self._broken.add(opening)
                    self.history.refuse(open_names(self._kernel._program, opening.workload))
            if isinstance(error, InternalError | CompileTimeout):
                warn(f"{self._kernel._program.name} is built for each shape, since its ranges do not build: {error}")
            return None

    def _serve(self, opening: OpenRange, call: Workload) -> Executable | None:
        served = self._served  # a table that is dropped meanwhile takes this entry with it
        if not isinstance(compiled := self._compiled(opening), CompiledForRanges):
            return None
        try:
            executable = compiled._at(call)
        except Error:
            return None
        if compiled.origin != "tuned" and (heats := self._heats(opening, call)):
            executable = Warming(executable.sized, executable.generated, executable, heats)
        _make_room(self)
        served[call] = executable
        return executable

    def _results(self, call: Workload) -> KnownResults:
        if (known := self._known) is None:
            with compiler_lock(), no_fork():
                known = self._known = self._known or KnownResults(self._kernel, call, self._place)
        return known

    def _through_tuned(self, call: Workload, may_come_later: bool) -> Executable | None:
        results = self._results(call)
        if slot := results.exact_slot(call, may_come_later):
            return slot.use()._executable
        tuned = results.range_for(call)
        return self._through_range(tuned, call, may_come_later) if tuned else None

    def _through_range(self, tuned: Workload, call: Workload, may_come_later: bool) -> Executable | None:
        if not self._results(call).slot(tuned, may_come_later):
            return None
        if (opening := OpenRange(tuned)) not in self._openings:
            with compiler_lock():
                self._add(opening)
        return self._serve(opening, call)

    def _heats(self, opening: OpenRange, call: Workload) -> list[Heat]:
        """A shape that stays in use gets its own binary, and so do the sizes far from any plan."""
        results = self._results(call)
        config, upgrades = results.config, results.upgrades
        if not (config.refresh_seconds or config.tune_on_miss):
            return []
        heats = [Heat(partial(upgrades.request, self._key(call), partial(self._hand_over, call)), counts_calls=True)]
        if config.refresh_seconds and any(side := opening.side(call)):
            if (heat := self._far_heats.get((opening, side))) is None:
                replan = partial(self._replan, upgrades, opening.planned_for(call))
                heat = self._far_heats[opening, side] = Heat(replan, counts_calls=False)
            heats.append(heat)
        return heats

    def _replan(self, upgrades: Upgrades, opening: OpenRange) -> None:
        def done() -> None:
            self._add(opening)
            self._far_heats = {}
            self._kernel._forget_calls()

        if sum(each.workload == opening.workload for each in self._openings) < _MOST_PLANS:
            upgrades.request(self._key(*opening), done)

    def _hand_over(self, call: Workload) -> None:
        """To its exact binary."""
        self._served.pop(call, None)
        self._kernel._forget_launchers()


def _sizes(program: Program, call: Workload) -> dict[str, int]:
    """A call has no ranges."""
    return cast(dict[str, int], sizes_of(program, call))


def _make_room(router: Router) -> None:
    """To prepare a shape anew takes a fraction of a millisecond, so all are simply forgotten at once."""
    global _serving
    if len(_serving) >= MAX_SERVED:
        full, _serving = _serving, []
        for each in filter(None, {reference() for reference in full}):
            each._kernel._forget_calls()
    _serving.append(weakref.ref(router))
