"""Best time against trials, as an SVG with one small panel for each workload."""

import itertools
import math
from collections.abc import Mapping, Sequence
from html import escape

_COLUMNS = 4
_WIDTH, _HEIGHT = 230, 150  # of a panel
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 14, 24, 22
_HEADER = 28
_CEILING = 2.0  # times the default; slower trials are left out
_STYLE = (
    "text{font:11px sans-serif;fill:#444} .name{font-weight:bold} .grid{stroke:#ddd} "
    "circle{fill:#9db4cc} polyline{fill:none;stroke:#c8401e;stroke-width:2}"
)


def progress_svg(searches: Mapping[str, Sequence[float | None]]) -> str:
    """`searches` gives each workload's trials in order: their seconds, or None where they failed."""
    width, height = _COLUMNS * _WIDTH, _HEADER + math.ceil(len(searches) / _COLUMNS) * _HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img"><style>{_STYLE}</style>',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="18">Time as a multiple of the default\'s (log scale), against trials. '
        "Dots: trials. Line: the best so far.</text>",
    ]
    for place, (name, times) in enumerate(searches.items()):
        row, column = divmod(place, _COLUMNS)
        parts += [
            f'<g transform="translate({column * _WIDTH} {_HEADER + row * _HEIGHT})">',
            *_panel(name, times),
            "</g>",
        ]
    return "\n".join([*parts, "</svg>\n"])


def _panel(name: str, times: Sequence[float | None]) -> list[str]:
    timed = [(number, seconds) for number, seconds in enumerate(times) if seconds]
    points = [(number, seconds / timed[0][1]) for number, seconds in timed]
    floor = min(0.5, 0.9 * min((ratio for _, ratio in points), default=1))

    def x(number: float) -> str:
        return f"{_LEFT + (_WIDTH - _LEFT - _RIGHT) * number / len(times):.0f}"

    def y(ratio: float) -> str:
        return f"{_TOP + (_HEIGHT - _TOP - _BOTTOM) * math.log(_CEILING / ratio) / math.log(_CEILING / floor):.1f}"

    parts = [f'<text class="name" x="{_LEFT}" y="16">{escape(name)}</text>']
    for level in itertools.takewhile(lambda level: level >= floor, (_CEILING / 2**step for step in itertools.count())):
        parts.append(f'<line class="grid" x1="{x(0)}" x2="{x(len(times))}" y1="{y(level)}" y2="{y(level)}"/>')
        parts.append(f'<text x="{_LEFT - 5}" y="{y(level)}" dy="4" text-anchor="end">{level:.2g}</text>')
    parts += [f'<text x="{x(n)}" y="{_HEIGHT - 8}" text-anchor="middle">{n}</text>' for n in (0, len(times))]
    parts += [f'<circle cx="{x(number)}" cy="{y(ratio)}" r="1.5"/>' for number, ratio in points if ratio <= _CEILING]
    best, corners = 1.0, [f"{x(0)},{y(1)}"]
    for number, ratio in points:
        if ratio < best:
            corners += [f"{x(number)},{y(best)}", f"{x(number)},{y(ratio)}"]
            best = ratio
    return [*parts, f'<polyline points="{" ".join(corners)} {x(len(times))},{y(best)}"/>']
