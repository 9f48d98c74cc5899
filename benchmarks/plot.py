"""Speed-ups as an SVG, with a group of bars for each workload."""

import math
from collections.abc import Mapping
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 170, 50, 40, 26
_BAR, _GAP = 10, 8
_COLOURS = "#9db4cc", "#c8401e"
_STYLE = "text{font:12px sans-serif;fill:#333} .figure{font-size:10px} line{stroke:#ddd} .par{stroke:#333}"


def speedups_svg(title: str, series: Mapping[str, Mapping[str, float]]) -> str:
    """`series` has up to two entries, each with a ratio for every workload. The scale is logarithmic."""
    names = list(next(iter(series.values())))
    powers = [0, *(math.log2(ratio) for ratios in series.values() for ratio in ratios.values())]
    least, most = math.floor(min(powers)), math.floor(max(powers)) + 1
    pitch = _BAR * len(series) + _GAP
    end = _TOP + pitch * len(names)

    def x(ratio: float) -> int:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * (math.log2(ratio) - least) / (most - least))

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {end + _BOTTOM}" role="img">',
        f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="20">{escape(title)}</text>',
    ]
    for level in (2.0**power for power in range(least, most + 1)):
        kind = "par" if level == 1 else "grid"
        parts.append(f'<line class="{kind}" x1="{x(level)}" x2="{x(level)}" y1="{_TOP - 4}" y2="{end}"/>')
        parts.append(f'<text x="{x(level)}" y="{end + 16}" text-anchor="middle">{level:g}</text>')
    for row, name in enumerate(names):
        parts.append(f'<text x="8" y="{_TOP + row * pitch + pitch // 2}">{escape(name)}</text>')
    for number, ((label, ratios), colour) in enumerate(zip(series.items(), _COLOURS, strict=False)):
        legend = _WIDTH - 170 + 80 * number
        parts.append(f'<rect x="{legend}" y="11" width="{_BAR}" height="{_BAR}" fill="{colour}"/>')
        parts.append(f'<text x="{legend + 15}" y="20">{escape(label)}</text>')
        for row, name in enumerate(names):
            top, (left, right) = _TOP + row * pitch + number * _BAR, sorted((x(1), x(ratios[name])))
            parts.append(f'<rect x="{left}" y="{top}" width="{right - left}" height="{_BAR - 1}" fill="{colour}"/>')
            parts.append(f'<text class="figure" x="{right + 4}" y="{top + _BAR - 2}">{ratios[name]:.2f}</text>')
    return "\n".join([*parts, "</svg>\n"])
