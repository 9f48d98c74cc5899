"""A search's progress on the standard error: a live line on a terminal, and a few plain ones elsewhere."""

import contextlib
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

from rich import progress as bars
from rich.console import Console

from polyevo.tuner.phrases import format_best, format_count
from polyevo.tuner.trials import Budget, Observer, Progress

_PLAIN_INTERVAL = 5.0
_REFRESHES_PER_SECOND = 2  # drawing takes a core from the timing
_PHASES = {
    "waiting": "waiting for its turn",
    "preparing": "computing the reference, building the first candidates",
    "blocked": "waiting for the machine, which is busy or short of something",
}

Item = TypeVar("Item")


def describe(progress: Progress) -> str:
    if progress.phase in _PHASES:
        return _PHASES[progress.phase]
    parts = [
        "finals" if progress.phase == "finals" else f"generation {progress.generation}",
        format_count(progress.trials),
    ]
    if progress.best_seconds:
        parts.append(format_best(progress.best_seconds, progress.default_seconds))
    return ", ".join(parts)


@contextlib.contextmanager
def show_progress(title: str, budget: Budget, console: Console | None = None) -> Iterator[Observer]:
    """Gives an observer, for a search here or for the reports of a server's job."""
    console = console or Console(stderr=True)
    if console.is_terminal and not console.is_dumb_terminal:
        with _live(title, budget, console) as observer:
            yield observer
    else:
        lines = StepLines(title, console)
        yield lambda progress: lines.say(describe(progress))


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


class StepLines:
    """For a job of many steps: a plain line now and then. A short job says nothing at all."""

    def __init__(self, title: str, console: Console | None = None) -> None:
        self._title, self._console, self._last = title, console or Console(stderr=True), time.monotonic()

    def say(self, state: str) -> None:
        if time.monotonic() - self._last >= _PLAIN_INTERVAL:
            self._last = time.monotonic()
            self._console.out(f"{self._title}: {state}", highlight=False)

    def over(self, state: str, items: Collection[Item]) -> Iterator[Item]:
        for number, item in enumerate(items, 1):
            self.say(f"{state}, {number} of {len(items)}")
            yield item
