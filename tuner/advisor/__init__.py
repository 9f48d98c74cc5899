"""Reads a program at given sizes, before any tuning, and says what will cost speed or correctness."""

from collections.abc import Mapping

from polyevo._core.errors import Position
from polyevo._core.notices import warn
from polyevo._core.records import Device, GeneValue
from polyevo.dsl.program import Program, warning_at
from polyevo.dsl.sized import SizedProgram
from polyevo.tuner.advisor.report import Report, refusal

__all__ = ["analyze", "warn_of"]


def analyze(
    program: Program, sized: SizedProgram, device: Device, pin: Mapping[str, GeneValue], hard_check: bool = False
) -> Report:
    """`pin` comes from `checked_pin`. Raises ProgramError for bounds, and under `hard_check` for any warning."""
    from polyevo.tuner.advisor.rules import report_on

    report = report_on(program, sized, device, pin)
    if hard_check and (error := refusal(report)):
        raise error
    return report


def warn_of(report: Report, sized: SizedProgram) -> None:
    """Issue the report's warnings as Python's, but for those that the language has given already."""
    for finding in report.warnings:
        position = Position(finding.line, finding.column, filename=report.filename)
        is_given = any(message.startswith(warning_at(position, "")) for message in sized.warnings)
        if not (is_given and finding.code == "missing-reset"):
            warn(warning_at(position, f"{finding.message} [{finding.code}]\n{finding.advice}"))
