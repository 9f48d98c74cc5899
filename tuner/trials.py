"""What a search is asked for, what it reports as it goes, and what it finds."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, get_args

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Configuration, Device, GeneValue, Options, TunedRange, Workload
from polyevo.tuner.phrases import format_best, format_count, format_ends

if TYPE_CHECKING:
    from rich.text import Text

Values = dict[str, GeneValue]
Point = tuple[int, ...]  # within a range: a value for each open size, in their order

# "rejected" needs more than the device has. "failed" is a fault of ours, such as text that does not compile.
Status = Literal["ok", "rejected", "wrong", "crashed", "timeout", "failed"]
Strategy = Literal["genetic", "random"]
# "exhausted": no new candidate could be found. "interrupted": Ctrl-C. "blocked": the machine stayed busy, or full.
Stop = Literal["trials", "seconds", "stalled", "exhausted", "cancelled", "interrupted", "blocked"]
Phase = Literal["waiting", "preparing", "searching", "blocked", "finals"]

NO_FINALS = "Without the finals, nothing is stored."  # ends the reason of a search whose times are its trials' first


@dataclass(frozen=True)
class Budget:
    """A search stops at whichever limit comes first. The default options are always tried."""

    seconds: float | None = 60
    trials: int | None = None

    def __post_init__(self) -> None:
        if self.seconds is None and self.trials is None:
            raise ArgumentError("a search needs a limit: give seconds, trials or both")
        if self.seconds is not None and not (_is_number(self.seconds, int, float) and 0 < self.seconds < math.inf):
            raise ArgumentError(f"seconds must be a positive number, not {self.seconds!r}")
        if self.trials is not None and not (_is_number(self.trials, int) and self.trials > 0):
            raise ArgumentError(f"trials must be a positive integer, not {self.trials!r}")


class Weighted(NamedTuple):
    """A point in a range, and how much its speed counts."""

    sizes: Point
    weight: float


class Timing(NamedTuple):
    """One call at one point of a range."""

    sizes: Point
    seconds: float


@dataclass(frozen=True)
class Task:
    """One search. `pin` fixes genes; the caller has checked it against the space and left out the free ones."""

    workload: Workload
    device: Device
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    strategy: Strategy = "genetic"
    pin: Mapping[str, GeneValue] = field(default_factory=dict)
    weights: tuple[Weighted, ...] = ()  # of a range, from `checked_weights`: the sizes that calls really have

    def __post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            raise ArgumentError(f"strategy must be 'genetic' or 'random', not {self.strategy!r}")
        if not _is_number(self.seed, int):
            raise ArgumentError(f"seed must be an integer, not {self.seed!r}")


@dataclass(frozen=True)
class Trial:
    """One distinct candidate that was sent to be compiled and measured. Every field is plain JSON."""

    number: int  # from 0, which is the default options
    generation: int
    options: Values
    status: Status
    seconds: float | None = None  # for one call, or the weighted geometric mean of `timings`; only where it is "ok"
    message: str = ""  # why it is not "ok"
    predicted_seconds: float | None = None  # by the cost model, where it had a say
    started: float = 0.0  # since the epoch
    finished: float = 0.0
    digest: str = ""  # of the generated text
    worker: str = ""  # who measured it, where that was not the search's own machine
    timings: tuple[Timing, ...] = ()  # of a range


@dataclass(frozen=True)
class Tuning:
    """The result of a search.

    `best` and `default` carry the times of the finals, where they ran side by side; `trials` keep their first times.
    `best` is None where no candidate was right or the machine allowed no fair comparison, and `default` where the
    search was stopped before its first trial. Of a range, `best` is the trial that serves the most, but its times are
    those of all that calls use: at each size, of the configuration that serves it.
    """

    best: Trial | None
    default: Trial | None
    trials: tuple[Trial, ...] = field(default=(), repr=False)
    stop: Stop = "trials"
    reason: str = ""  # why it ended, as a sentence
    # Whether `best` should replace what calls use now. The stored best takes part in the finals, so this is false only
    # without a `best` or without finals, or where pins made it slower than the stored best or the unpinned default.
    keep: bool = True
    toolchain: str = ""  # the version of the compiler that built the candidates
    tuned_range: TunedRange | None = None  # of a range that has a `best`: what calls use

    @property
    def speedup(self) -> float | None:
        """The default's time over the best's."""
        if self.best and self.best.seconds and self.default and self.default.seconds:
            return self.default.seconds / self.best.seconds
        return None

    def __str__(self) -> str:
        return self.__rich__().plain

    def __rich__(self) -> "Text":
        from polyevo.tuner.display import tuning_text

        return tuning_text(summary(self), _changes(self))

    def _repr_html_(self) -> str:
        from polyevo.tuner.display import tuning_html

        return tuning_html(summary(self), _changes(self), {trial.number: trial.seconds for trial in self.trials})


@dataclass(frozen=True)
class Progress:
    """Where a search stands. One is reported at each change of phase and after each trial."""

    phase: Phase
    trials: int = 0
    generation: int = 0
    best_seconds: float | None = None
    default_seconds: float | None = None
    obstacle: str = ""  # why it is "blocked", as a sentence


Observer = Callable[[Progress], None]


class History(Protocol):
    """The past, as one search sees it. It is called only from the search's thread; what it raises ends the search."""

    def best(self) -> Options | TunedRange | None:
        """What is stored for this very workload and device. It is tried early, and defends its place in the finals."""

    def nearest(self, limit: int) -> Sequence[Options]:
        """The best options of the same program at other shapes or on like devices, nearest first."""

    def trials(self) -> Sequence[Trial]:
        """This search's own trials so far, in order, if it is being resumed. They count against the budget."""

    def record(self, trial: Trial) -> None:
        """Keep a trial that has just ended. Trials come in the order of their numbers, each once."""


class Timed(Protocol):
    @property
    def seconds(self) -> float | None: ...

    @property
    def timings(self) -> Sequence[Timing]: ...


def times_of(timed: Timed) -> dict[Point, float]:
    """By point. That of a fixed workload is ()."""
    return dict(timed.timings) if timed.timings or timed.seconds is None else {(): timed.seconds}


def best_timings(timings: Iterable[Timing]) -> tuple[Timing, ...]:
    """The least at each point."""
    return tuple({each.sizes: each for each in sorted(timings, key=lambda each: -each.seconds)}.values())


def timings_from(data: Iterable[Sequence[Any]]) -> tuple[Timing, ...]:
    """From their JSON."""
    return tuple(Timing(tuple(sizes), seconds) for sizes, seconds in data)


def busy_seconds(trials: Sequence[Trial]) -> float:
    """The time during which some trial was under way: what a resumed search has spent, its outage aside."""
    total, reached = 0.0, -math.inf
    for trial in sorted(trials, key=lambda trial: trial.started):
        total += max(trial.finished - max(trial.started, reached), 0)
        reached = max(reached, trial.finished)
    return total


def summary(tuning: Tuning) -> str:
    if tuning.best is None or tuning.best.seconds is None:
        return tuning.reason
    result = format_best(tuning.best.seconds, tuning.default.seconds if tuning.default else None)
    failures = Counter(trial.status for trial in tuning.trials if trial.status != "ok")
    if tuning.tuned_range:
        count = len(tuning.tuned_range.configurations)
        result += f" in the mean over {len(tuning.best.timings)} sizes, with {count} configuration{'s' * (count > 1)}"
    if tuning.trials:
        result += f", from {format_count(len(tuning.trials))}"
    if failures:
        result += f" ({', '.join(f'{count} {status}' for status, count in failures.items())})"
    return f"{result}. {tuning.reason}".rstrip()


def _changes(tuning: Tuning) -> list[tuple[str, list[tuple[str, str, str]]]]:
    """Each gene in which the best options differ from the default, with both values. A range's have headings."""
    if not (tuning.best and tuning.default):
        return []
    sections: list[tuple[str, Mapping[str, GeneValue]]] = [("", tuning.best.options)]
    if tuning.tuned_range:
        sections = [(_heading(each), each.values) for each in tuning.tuned_range.configurations]
    earlier = [trial.options for trial in (tuning.default, *tuning.trials)]
    return [(heading, _differences(values, earlier)) for heading, values in sections]


def _differences(values: Mapping[str, GeneValue], earlier: Sequence[Values]) -> list[tuple[str, str, str]]:
    """From the first of the earlier options. Another variant has other genes, and starts from its own first trial."""
    start = next((each for each in earlier if each.keys() == values.keys()), values)
    default = {**start, **earlier[0]}
    return [(gene, str(default.get(gene)), str(new)) for gene, new in values.items() if new != default.get(gene)]


def _heading(configuration: Configuration) -> str:
    boxes = " and ".join(" x ".join(map(format_ends, box)) for box in configuration.boxes)
    return f"At {boxes}: {f'trial {configuration.trial}' if configuration.trial else 'the default'}"


def _is_number(value: object, *types: type) -> bool:
    return isinstance(value, types) and not isinstance(value, bool)
