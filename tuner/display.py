"""A search's result for a terminal, and for a notebook."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from rich.text import Text

from polyevo.tuner.markup import table_html
from polyevo.tuner.phrases import format_seconds

Change = tuple[str, str, str]  # a gene, its default value, and its best
Section = tuple[str, Sequence[Change]]  # with its heading, if it needs one

_WIDTH, _HEIGHT, _LEFT, _EDGE = 480, 150, 64, 16  # of the chart, and its margins
_MOST_DOTS = 1000


def tuning_text(summary: str, sections: Sequence[Section]) -> Text:
    lines = [Text(summary, "bold")]
    width = max((len(gene) for _, changes in sections for gene, _, _ in changes), default=0)
    for heading, changes in sections:
        lines += [Text(f"  {heading}")] if heading else []
        lines += [
            Text.assemble(f"    {gene:<{width}}  ", (f"{old} -> ", "dim"), (new, "green")) for gene, old, new in changes
        ]
    return Text("\n").join(lines)


def tuning_html(summary: str, sections: Sequence[Section], times: Mapping[int, float | None]) -> str:
    """`times` has each trial's, by its number."""
    tables = ""
    for heading, changes in sections:
        rows = [[f"<code>{escape(cell)}</code>" for cell in change] for change in changes]
        tables += f"<p>{escape(heading)}</p>" if heading else ""
        tables += table_html(("Gene", "Default", "Best"), rows) if rows else ""
    return f"<div><b>{escape(summary)}</b>{_chart(times)}{tables}</div>"


def _chart(times: Mapping[int, float | None]) -> str:
    """Each trial's time on a log scale, and the best so far."""
    timed = [(number, seconds) for number, seconds in times.items() if seconds]
    if len(timed) < 2:
        return ""
    least, greatest = min(seconds for _, seconds in timed), max(seconds for _, seconds in timed)
    last, bottom = max(times), _HEIGHT - 2 * _EDGE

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
