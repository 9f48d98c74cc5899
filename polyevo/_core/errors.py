"""Every error that polyevo raises on purpose."""

from dataclasses import dataclass

_SHOWN_COLUMNS = 160  # a generated program may be one huge line
_SHOWN_CALLS = 8


@dataclass(frozen=True)
class Position:
    """A place in a program's text. Lines and columns count from 1."""

    line: int
    column: int
    text: str = ""  # the whole line
    filename: str | None = None
    callers: tuple["Position", ...] = ()  # in a def that another uses: the calls that led here, innermost first


class Error(Exception):
    """The base of polyevo's errors."""


class ProgramError(Error):
    """A fault in a program, shown with its line, a caret and the cure."""

    def __init__(self, message: str, position: Position, cure: str | None = None) -> None:
        super().__init__(message, position, cure)
        self.message = message
        self.position = position
        self.cure = cure

    @property
    def line(self) -> int:
        return self.position.line

    @property
    def column(self) -> int:
        return self.position.column

    def __str__(self) -> str:
        lines, callers = _shown(self.position, self.message), self.position.callers
        for call in callers if len(callers) <= _SHOWN_CALLS else (*callers[: _SHOWN_CALLS - 1], callers[-1]):
            lines += _shown(call, "called from here")
        return "\n".join([*lines, self.cure] if self.cure else lines)


def _shown(at: Position, message: str) -> list[str]:
    lines = [f"{at.filename or '<source>'}:{at.line}:{at.column}: {message}"]
    if at.text:
        start = max(0, min(at.column - _SHOWN_COLUMNS // 2, len(at.text) - _SHOWN_COLUMNS))
        before, after = "..." * (start > 0), "..." * (start + _SHOWN_COLUMNS < len(at.text))
        lines.append(f"    {before}{at.text[start : start + _SHOWN_COLUMNS]}{after}")
        lines.append(" " * (4 + len(before) + at.column - 1 - start) + "^")
    return lines


class ArgumentError(Error):
    """An argument, size, option or setting that does not fit."""


class BoundsError(Error, IndexError):
    """A subscript computed from data lies outside its tensor."""


class LateBoundsError(BoundsError):
    """It comes from an earlier call on a GPU, which did not wait for its checks."""


class ToolchainError(Error):
    """A compiler, or what a GPU needs, is missing or does not work."""


class GpuError(Error):
    """The GPU's driver has reported an error."""


class InternalError(Error):
    """A fault of polyevo's own, such as a schedule that its legality check refuses."""


class SimulationError(InternalError):
    """CUDA text has broken a rule of CUDA's on the simulator."""
