"""How commands speak: results on the standard output, and all else on the standard error."""

import json
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.program import warning_at
from polyevo.tuner.advisor.report import Report, refusal

REFUSAL = "--hard-check refuses a program that has warnings"
_SHOWN_FAULTS = 8


def show(renderable: object, *, aside: bool = False) -> None:
    """In colour on a terminal. Lines are never cut, so that they can be copied."""
    from rich.console import Console

    Console(stderr=aside, soft_wrap=True, highlight=False, markup=False, emoji=False).print(renderable)


def note(message: str) -> None:
    print(message, file=sys.stderr)


def first_of(faults: Sequence[str]) -> str:
    """Each on a line of its own."""
    rest = [f"and {len(faults) - _SHOWN_FAULTS:,} more"] * (len(faults) > _SHOWN_FAULTS)
    return "".join(f"\n    {fault}" for fault in [*faults[:_SHOWN_FAULTS], *rest])


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def advise(report: Report, hard_check: bool) -> None:
    """Show a report before the work that it is about. That work's own warnings would repeat it."""
    show(report, aside=True)
    for finding in report.warnings:
        place = warning_at(Position(finding.line, finding.column, filename=report.filename), "")
        warnings.filterwarnings("ignore", re.escape(place))
    if hard_check and (error := refusal(report)):
        raise CommandRefused(error)


class CommandRefused(Exception):
    """By --hard-check, for warnings that have been shown."""

    def __init__(self, error: ProgramError) -> None:
        super().__init__(REFUSAL)
        self.error = error


def show_error(error: BaseException, as_json: bool) -> None:
    message = str(error) or "out of memory"
    note(f"error: {message}")
    if as_json:
        cause = error.error if isinstance(error, CommandRefused) else error
        document: dict[str, Any] = {"message": message}
        if isinstance(cause, ProgramError):
            document = {"message": cause.message, "line": cause.line, "column": cause.column, "cure": cause.cure}
        print_json({"error": document})


def show_warnings_once() -> None:
    shown = set()

    def show_once(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            note(f"warning: {message}")

    warnings.showwarning = show_once
