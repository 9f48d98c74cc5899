"""Results as Markdown and JSON."""

import json
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from polyevo._core.files import write_whole
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device


def machine() -> str:
    device = host_device()
    tools = f"{find_toolchain().version}; torch {torch.__version__}"
    return f"{device.model} ({device.isa}), {device.threads} threads; {tools}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def geomean(ratios: Iterable[float]) -> str:
    return f"**{statistics.geometric_mean(ratios):.2f}**"


def save(path: Path | None, results: dict[str, Any]) -> None:
    """Called after each workload, so that a run that is cut short loses little."""
    if path:
        write_whole({path: (json.dumps({"machine": machine(), **results}, indent=1) + "\n").encode()})
