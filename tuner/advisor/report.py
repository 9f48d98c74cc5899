"""What the advisor says of a program. Importing this does not load isl."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Self

from polyevo._core.errors import Position, ProgramError
from polyevo.tuner.advisor.finding import Finding

if TYPE_CHECKING:
    from rich.text import Text


@dataclass(frozen=True)
class Report:
    """The findings on one def at given sizes: warnings first, and then by line."""

    name: str
    findings: tuple[Finding, ...]
    operations: int  # of the program as it is written; a builtin counts as one
    bytes: int  # of the inputs that are read, and of the outputs
    filename: str | None = None

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"findings": [asdict(finding) for finding in self.findings]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        findings = tuple(Finding(**_known(Finding, each)) for each in data["findings"])
        return cls(**_known(cls, {**data, "findings": findings}))

    def __str__(self) -> str:
        return self.__rich__().plain

    __repr__ = __str__

    def __rich__(self) -> "Text":
        from polyevo.tuner.advisor.display import report_text

        return report_text(self.name, self.findings, self.filename)

    def _repr_html_(self) -> str:
        from polyevo.tuner.advisor.display import report_html

        return report_html(self.name, self.findings)


def refusal(report: Report) -> ProgramError | None:
    """What `hard_check` raises: an error at the first warning, which lists the others."""
    if not report.warnings:
        return None
    first, *others = report.warnings
    also = [f"Also, at line {each.line}: {each.message} [{each.code}]" for each in others]
    position = Position(first.line, first.column, first.text, report.filename)
    return ProgramError(f"{first.message} [{first.code}]", position, "\n".join([first.advice, *also]))


def _known(record: type[Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """A later release may send more fields."""
    return {field.name: data[field.name] for field in fields(record) if field.name in data}
