"""How a search has its candidates measured. Only plain data crosses, so a measurer may work on other machines."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, cast, get_args

from polyevo.tuner.trials import Status, Timing, Values

# The machine was busy, or short of disk, memory or the like. That says nothing of a candidate, which may be sent again.
Obstacle = Literal["busy", "shortage"]


@dataclass(frozen=True)
class Control:
    """A candidate that is timed beside each of the others, whose times are then given on its scale.

    So times stay comparable while the machine speeds up and slows down, and from one machine to its twin.
    """

    options: Values
    seconds: float
    timings: tuple[Timing, ...] = ()


@dataclass(frozen=True)
class Batch:
    candidates: Sequence[Values]
    known: frozenset[str] = frozenset()  # digests of the texts that have been tried
    control: Control | None = None  # where there is none yet, the first right candidate serves
    best_seconds: float | None = None  # candidates far behind this get fewer repeats
    seconds: float | None = None  # the time left, if it is limited
    best_timings: tuple[Timing, ...] = ()  # for a range, in place of `best_seconds`: the best at each size


@dataclass(frozen=True)
class Outcome:
    # A duplicate has the text of an earlier candidate, and was not compiled.
    status: Status | Literal["duplicate"] | Obstacle
    seconds: float | None = None
    message: str = ""
    digest: str = ""  # of the generated text; empty where there is none
    started: float = 0.0
    finished: float = 0.0
    worker: str = ""  # who measured it, where that is not the search's own machine
    timings: tuple[Timing, ...] = ()  # of a range. `seconds` is then their mean

    @property
    def is_blocked(self) -> bool:
        return self.status in get_args(Obstacle)

    @property
    def has_failed(self) -> bool:
        """Whether it did not build or run rightly, through its own fault or the machine's."""
        return self.status not in ("ok", "duplicate", "busy")

    @property
    def trial_status(self) -> Status | None:
        """None where it makes no trial."""
        return cast(Status, self.status) if self.status in get_args(Status) else None


class Measurer(Protocol):
    """Serves one workload on one device. It generates its own code and inputs, and checks before it times."""

    @property
    def toolchain(self) -> str:
        """The version of the compiler."""

    @property
    def width(self) -> int:
        """How many candidates it can measure at once."""

    def measure(self, batch: Batch, cancel: threading.Event) -> Iterator[Outcome]:
        """The outcomes in the candidates' order, each as it ends.

        They stop short on `cancel`, and when the time is up, though then never before a search's first trial.
        None waits long for the machine: once one is blocked, the others may be given as blocked too.
        """

    def compare(self, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
        """Check the candidates again, at a range's edges too, and time them in turns for about this long."""
