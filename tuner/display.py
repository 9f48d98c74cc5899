"""A search's result for a terminal, and for a notebook."""

import math
from html import escape

from rich.text import Text

from polyevo.tuner.markup import table_html
from polyevo.tuner.progress import format_seconds, summary
from polyevo.tuner.trials import Tuning

_WIDTH, _HEIGHT, _LEFT, _EDGE = 480, 150, 64, 16  # of the chart, and its margins
_MOST_DOTS = 1000


def tuning_text(tuning: Tuning) -> Text:
    text = Text(summary(tuning), "bold")
    changes = _changes(tuning)
    width = max((len(gene) for gene, _, _ in changes), default=0)
    rows = [
        Text.assemble(f"    {gene:<{width}}  ", (f"{old} -> ", "dim"), (new, "green")) for gene, old, new in changes
    ]
    return Text("\n").join([text, *rows])


def tuning_html(tuning: Tuning) -> str:
    rows = [[f"<code>{escape(cell)}</code>" for cell in change] for change in _changes(tuning)]
    table = table_html(("Gene", "Default", "Best"), rows) if rows else ""
    return f"<div><b>{escape(summary(tuning))}</b>{_chart(tuning)}{table}</div>"


def _changes(tuning: Tuning) -> list[tuple[str, str, str]]:
    """Each gene in which the best options differ from the default, with both values."""
    if not (tuning.best and tuning.default):
        return []
    default = tuning.default.options
    return [
        (gene, str(default.get(gene)), str(new))
        for gene, new in tuning.best.options.items()
        if new != default.get(gene)
    ]


def _chart(tuning: Tuning) -> str:
    """Each trial's time on a log scale, and the best so far."""
    timed = [(trial.number, trial.seconds) for trial in tuning.trials if trial.seconds]
    if len(timed) < 2:
        return ""
    least, greatest = min(seconds for _, seconds in timed), max(seconds for _, seconds in timed)
    last, bottom = max(trial.number for trial in tuning.trials), _HEIGHT - 2 * _EDGE

    def x(number: int) -> str:
        return f"{_LEFT + (_WIDTH - _LEFT - _EDGE) * number / max(last, 1):.1f}"

    def y(seconds: float) -> str:
        return f"{bottom - (bottom - _EDGE) * math.log(seconds / least) / (math.log(greatest / least) or 1):.1f}"

    best, path = timed[0][1], f"M{x(timed[0][0])} {y(timed[0][1])}"
    for number, seconds in timed:
        if seconds < best:
            best, path = seconds, f"{path}H{x(number)}V{y(seconds)}"
    dots = [f'<circle cx="{x(n)}" cy="{y(s)}" r="2" opacity="0.4"/>' for n, s in timed[:: 1 + len(timed) // _MOST_DOTS]]
    labels = [
        *((str(_LEFT - 8), y(seconds), format_seconds(seconds)) for seconds in dict.fromkeys((least, greatest))),
        (x(last), str(_HEIGHT - _EDGE), f"trial {last}"),
    ]
    return (
        f'<svg role="img" aria-label="The time of each trial" width="{_WIDTH}" height="{_HEIGHT}" fill="currentColor" '
        f'font-size="11" style="display:block">{"".join(dots)}'
        f'<path d="{path}H{x(last)}" fill="none" stroke="#2b88c9" stroke-width="2"/>'
        + "".join(f'<text x="{left}" y="{top}" dy="4" text-anchor="end">{label}</text>' for left, top, label in labels)
        + "</svg>"
    )
