import io

import pytest
from rich.console import Console

from polyevo.tuner import phrases, progress
from polyevo.tuner.trials import Budget, Progress, Trial, Tuning, summary

MIDWAY = Progress("searching", trials=40, generation=3, best_seconds=1e-3, default_seconds=2.5e-3)
LINE = "generation 3, 40 trials, best 1 ms (2.50x the default)"


def shown(is_terminal):
    console = Console(file=io.StringIO(), force_terminal=is_terminal, width=120, _environ={"TERM": "xterm"})
    with progress.show_progress("[red]tmm", Budget(), console) as observe:
        observe(MIDWAY)
    return console.file.getvalue()


def test_a_terminal_gets_a_live_line():
    assert LINE in shown(is_terminal=True)
    assert "[red]tmm" in shown(is_terminal=True)


def test_a_log_gets_a_plain_line_now_and_then(monkeypatch):
    monkeypatch.setattr(progress, "_PLAIN_INTERVAL", 1e6)
    assert shown(is_terminal=False) == ""
    monkeypatch.setattr(progress, "_PLAIN_INTERVAL", 0)
    assert shown(is_terminal=False) == f"[red]tmm: {LINE}\n"


@pytest.mark.parametrize(
    ("seconds", "text"), [(4.2e-7, "420 ns"), (9.999e-4, "1 ms"), (0.0264, "26.4 ms"), (12, "12 s")]
)
def test_times_are_short(seconds, text):
    assert phrases.format_seconds(seconds) == text


def test_a_summary_counts_the_failures():
    trials = (Trial(0, 0, {}, "ok", 2e-3), Trial(1, 0, {}, "crashed"), Trial(2, 1, {}, "ok", 1e-3))
    tuning = Tuning(trials[2], trials[0], trials, reason="The time was up.")
    assert summary(tuning) == "best 1 ms (2.00x the default), from 3 trials (1 crashed). The time was up."
