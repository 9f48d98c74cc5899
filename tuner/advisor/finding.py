"""One thing that the advisor has found."""

from dataclasses import dataclass
from typing import Literal

# A "warning" is for what the user can fix, and "info" for a cost that comes with the operation.
Severity = Literal["warning", "info"]


@dataclass(frozen=True)
class Finding:
    code: str  # docs/advisor.md lists them; one never changes its meaning
    severity: Severity
    line: int
    column: int
    value: str  # the present value of what `advice` would change
    message: str
    advice: str
    rewrite: str | None = None  # statements that give the same values as the one found; `advice` shows them too
    text: str = ""  # the program's line
