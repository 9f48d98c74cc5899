"""Which options a workload's first call in this process uses.

The source is asked first, so that a result tuned since is found. The disk cache holds its last answer, for when it has
none or cannot be reached. Where there is a server, the process then keeps asking in the background, and takes what is
tuned later.
"""

import math
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from polyevo._core.background import unbroken
from polyevo._core.locks import compiler_lock
from polyevo._core.notices import warn
from polyevo._core.privacy import close_folders
from polyevo._core.records import Device, Options, Workload
from polyevo._core.settings import Settings
from polyevo._lookup.choice import Choice, choose, remember
from polyevo._lookup.misses import MissQueue
from polyevo._lookup.revalidation import Revalidator
from polyevo._lookup.shipped import ShippedResults
from polyevo._lookup.survey import Survey, surveyed
from polyevo.dsl.program import Program
from polyevo.runtime.building.cache import DiskCache
from polyevo.service.results import Best, Inventory, Regions
from polyevo.tuner.trials import Observer, Task, Tuning

Adopt = Callable[[Workload, Device, Choice], None]
_Answer = TypeVar("_Answer")

RETRY_SECONDS = 30.0
_SLOW_SECONDS = 0.25


@dataclass(frozen=True)
class Foreknowledge:
    """The answers to lookups on one device that were made ahead."""

    bests: dict[Workload, Best | None] = field(default_factory=dict)
    inventories: dict[str, Inventory] = field(default_factory=dict)  # by kernel

    def with_ranges(self) -> "Foreknowledge":
        """A call that a tuned range covers goes on to ask about that range."""
        ranged = {
            tuned.workload: replace(best, options=Options(tuned.values_for(tuned.workload), best.options.space_version))
            for best in self.bests.values()
            if best and (tuned := best.tuned_range)
        }
        return replace(self, bests={**ranged, **self.bests})


class Source(ABC):
    """A server or a database, with all that this process remembers of it."""

    noun: str  # for warnings, which must not show its URL

    def __init__(self) -> None:
        self._has_failed = False  # and not answered since
        # After a slow failure, the time of the next retry, which runs in the background. A source that fails at once
        # costs so little that every lookup asks it.
        self._retry_at: float | None = None
        self._misses = MissQueue(self._queue_in_background)
        self._revalidator = Revalidator()
        self._ahead: dict[Device, Foreknowledge] = {}

    @abstractmethod
    def _find(self, workload: Workload, device: Device, known: Best | None = None) -> Best | None:
        """What is tuned for the workload, or else the nearest result. `known` is an earlier answer."""

    @abstractmethod
    def _inventory(self, workload: Workload, device: Device, known: Inventory | None = None) -> Inventory | None:
        """All that is tuned for the workload's kernel."""

    @abstractmethod
    def _queue(self, program: Program, task: Task) -> None:
        """Leave a job, without following it."""

    @abstractmethod
    def _tune(self, program: Program, task: Task, retune: bool, observer: Observer) -> Tuning:
        """Have a job run, and wait for its end."""

    @abstractmethod
    def share_model(self, model: Mapping[str, object]) -> None:
        """Leave the body of `POST /models` for the dashboard. Raises Error."""

    def _find_all(self, workloads: Sequence[Workload], surveyed: Sequence[Workload], device: Device) -> Foreknowledge:
        """Where that is quicker than one by one."""
        return Foreknowledge()

    def _regions(self, device: Device, library: str, families: Sequence[str]) -> Regions:
        return {}

    def share_regions(self, device: Device, library: str, regions: Regions) -> None:  # noqa: B027
        """Give a server what `tune_model` has learnt. Raises ServerError. A process without one has its own files."""

    def shared_regions(self, device: Device, library: str, families: Sequence[str]) -> Regions:
        """What others have shared of these families. Never fails."""
        return self._ask(partial(self._regions, device, library, families)) or {}

    def _in_background(self) -> AbstractContextManager[object]:
        """What a background thread holds while it uses this source."""
        return nullcontext()

    @contextmanager
    def expecting(self, workloads: Sequence[Workload], surveyed: Sequence[Workload], device: Device) -> Iterator[None]:
        """Ask at once for the lookups, and for the surveys of the kernels, that will come within. Never fails."""
        answers = self._ask(partial(self._find_all, workloads, surveyed, device)) or Foreknowledge()
        self._ahead[device] = answers.with_ranges()
        try:
            yield
        finally:
            self._ahead.pop(device, None)

    def look_up(
        self,
        workload: Workload,
        device: Device,
        config: Settings,
        program: Program | None = None,
        adopt: Adopt | None = None,
        shipped: ShippedResults | None = None,
    ) -> Choice:
        """Never fails: the last resort is the default.

        With `program` and `adopt`, a bound method, a miss may queue a job and later results are handed to `adopt`.
        """
        close_folders(config)
        ahead = self._ahead.get(device, Foreknowledge()).bests
        best = ahead[workload] if workload in ahead else self._ask(partial(self._find, workload, device))
        choice = choose(best, workload, device, DiskCache(config.cache_dir))
        choice = shipped.improved(choice, workload, device) if shipped else choice
        if program and adopt and (config.server or config.tune_on_miss):
            taker = weakref.WeakMethod(adopt)
            follower = _Follower(self, program, workload, device, config, taker, shipped, best, choice)
            if not self._has_failed:
                follower.report_miss()
            if config.refresh_seconds:
                self._revalidator.watch(follower.revalidate, config.refresh_seconds)
        return choice

    def survey(
        self, workload: Workload, device: Device, config: Settings, adopt: Callable[[Survey], None] | None = None
    ) -> Survey:
        """Of the workload's kernel. Never fails. `adopt`, a bound method, is handed each later one that differs."""
        close_folders(config)
        ahead = self._ahead.get(device, Foreknowledge()).inventories.get(workload.kernel_id)
        known, disk = ahead or self._ask(partial(self._inventory, workload, device)), DiskCache(config.cache_dir)
        survey = surveyed(known, workload, device, disk)
        if adopt and (config.server or config.tune_on_miss) and config.refresh_seconds:
            surveyor = _Surveyor(self, workload, device, disk, weakref.WeakMethod(adopt), known, survey)
            self._revalidator.watch(surveyor.revalidate, config.refresh_seconds)
        return survey

    def tune(self, program: Program, task: Task, retune: bool, observer: Observer) -> Tuning:
        tuning = self._tune(program, task, retune, observer)
        self._note_answer()
        return tuning

    def restart_after_fork(self) -> None:
        """A child has none of its parent's threads."""
        if self._retry_at == math.inf:
            self._retry_at = 0.0
        self._ahead = {}
        self._misses.leave_to_parent()
        self._revalidator.restart()

    def _ask(self, question: Callable[[], _Answer]) -> _Answer | None:
        started = time.monotonic()
        if (retry_at := self._retry_at) is not None:
            if started >= retry_at:
                self._retry_at = math.inf
                threading.Thread(target=self._retry, args=(question,), name="polyevo-retry", daemon=True).start()
            return None
        try:
            answer = question()
        except Exception as error:  # whatever is wrong with the source, the call must go on
            is_news, self._has_failed, ended = not self._has_failed, True, time.monotonic()
            self._retry_at = ended + RETRY_SECONDS if ended - started > _SLOW_SECONDS else None
            if is_news:
                warn(
                    f"polyevo cannot get tuned options from its {self.noun}, and goes on with cached or default ones: "
                    f"{error}"
                )
            return None
        self._note_answer()
        return answer

    def _retry(self, question: Callable[[], object]) -> None:
        try:
            self._ask_in_background(question)
        except Exception:
            self._retry_at = time.monotonic() + RETRY_SECONDS

    def _ask_in_background(self, question: Callable[[], _Answer]) -> _Answer:
        with self._in_background():
            answer = question()
        self._note_answer()
        return answer

    def _queue_in_background(self, program: Program, task: Task) -> None:
        with self._in_background():
            self._queue(program, task)

    def _note_answer(self) -> None:
        self._has_failed, self._retry_at = False, None


@dataclass
class _Follower:
    """Keeps one kernel's workload up to date with the source."""

    source: Source
    program: Program
    workload: Workload
    device: Device
    config: Settings
    adopt: "weakref.WeakMethod[Adopt]"  # so that a kernel which is dropped is no longer asked about
    shipped: ShippedResults | None
    known: Best | None
    choice: Choice

    def revalidate(self) -> bool:
        """False once the workload is no longer in use."""
        if self.adopt() is None:
            return False
        self.known = self.source._ask_in_background(partial(self.source._find, self.workload, self.device, self.known))
        # A nearer neighbour is not known to be faster, and is not worth a compilation in every process.
        if self.known and self.known.origin == "tuned":
            self._take(Choice.of(self.known))
        self.report_miss()
        return True

    def report_miss(self) -> None:
        if self.config.tune_on_miss and self.choice.origin != "tuned":
            self.source._misses.add(self.program, Task(self.workload, self.device))

    def _take(self, choice: Choice) -> None:
        is_outdone = self.shipped and self.shipped.improved(choice, self.workload, self.device) is not choice
        if choice == self.choice or is_outdone:
            return
        with unbroken(), compiler_lock():
            if (adopt := self.adopt()) is None:  # dropped meanwhile, perhaps for a newer result than this
                return
            try:
                adopt(self.workload, self.device, choice)
            except Exception as error:
                warn(f"{self.program.name} keeps its options, since the newly tuned ones do not build: {error}")
            else:
                remember(self.workload, self.device, choice, DiskCache(self.config.cache_dir))
            finally:
                self.choice = choice  # even if it does not build, which is not tried twice


@dataclass
class _Surveyor:
    """Keeps one kernel's survey up to date with the source."""

    source: Source
    workload: Workload
    device: Device
    disk: DiskCache
    adopt: "weakref.WeakMethod[Callable[[Survey], None]]"
    known: Inventory | None
    survey: Survey

    def revalidate(self) -> bool:
        """False once the kernel is no longer in use."""
        if self.adopt() is None:
            return False
        source = self.source
        self.known = source._ask_in_background(partial(source._inventory, self.workload, self.device, self.known))
        with unbroken(), compiler_lock():
            survey = surveyed(self.known, self.workload, self.device, self.disk)
            if survey != self.survey and (adopt := self.adopt()):
                self.survey = survey  # even if it does not build, which is not tried twice
                try:
                    adopt(survey)
                except Exception as error:
                    warn(f"A kernel keeps its options, since the newly tuned ones do not build: {error}")
        return True
