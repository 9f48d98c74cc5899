"""A search's progress on the standard error: a live line on a terminal, and a few plain ones elsewhere."""

import collections
import contextlib
import time
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from polyevo.tuner.trials import Budget, Observer, Progress, Tuning

_PLAIN_INTERVAL = 5.0
_REFRESHES_PER_SECOND = 2  # drawing takes a core from the timing
_PHASES = {
    "waiting": "waiting for its turn",
    "preparing": "computing the reference, building the first candidates",
    "blocked": "waiting for the machine, which is busy or short of something",
}


def format_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def describe(progress: Progress) -> str:
    if progress.phase in _PHASES:
        return _PHASES[progress.phase]
    parts = ["finals" if progress.phase == "finals" else f"generation {progress.generation}", _count(progress.trials)]
    if progress.best_seconds:
        parts.append(_best(progress.best_seconds, progress.default_seconds))
    return ", ".join(parts)


def summary(tuning: Tuning) -> str:
    if tuning.best is None or tuning.best.seconds is None:
        return tuning.reason
    result = _best(tuning.best.seconds, tuning.default.seconds if tuning.default else None)
    failures = collections.Counter(trial.status for trial in tuning.trials if trial.status != "ok")
    if tuning.trials:
        result += f", from {_count(len(tuning.trials))}"
    if failures:
        result += f" ({', '.join(f'{count} {status}' for status, count in failures.items())})"
    return f"{result}. {tuning.reason}".rstrip()


@contextlib.contextmanager
def show_progress(title: str, budget: Budget, console: Console | None = None) -> Iterator[Observer]:
    """Gives an observer, for a search here or for the reports of a server's job."""
    console = console or Console(stderr=True)
    if console.is_terminal and not console.is_dumb_terminal:
        with _live(title, budget, console) as observer:
            yield observer
    else:
        yield _plain(title, console)


@contextlib.contextmanager
def _live(title: str, budget: Budget, console: Console) -> Iterator[Observer]:
    display = bars.Progress(
        bars.TextColumn("{task.description}", style="bold", markup=False),
        bars.BarColumn(bar_width=16),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[state]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
        redirect_stdout=False,
    )
    row = display.add_task(title, total=1, state="")
    started = time.monotonic()

    def observe(progress: Progress) -> None:
        nonlocal started
        if progress.phase == "waiting":
            started = time.monotonic()
        by_time = (time.monotonic() - started) / budget.seconds if budget.seconds else 0
        by_trials = progress.trials / budget.trials if budget.trials else 0
        display.update(row, completed=min(max(by_time, by_trials), 0.99), state=describe(progress))

    with display:
        yield observe


def _plain(title: str, console: Console) -> Observer:
    """A short search says nothing at all."""
    last = time.monotonic()

    def observe(progress: Progress) -> None:
        nonlocal last
        if time.monotonic() - last >= _PLAIN_INTERVAL:
            last = time.monotonic()
            console.out(f"{title}: {describe(progress)}", highlight=False)

    return observe


def _count(trials: int) -> str:
    return f"{trials} trial{'s' * (trials != 1)}"


def _best(seconds: float, default_seconds: float | None) -> str:
    gain = f" ({default_seconds / seconds:.2f}x the default)" if default_seconds else ""
    return f"best {format_seconds(seconds)}{gain}"
