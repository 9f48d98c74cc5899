"""From a file's content to its checked programs."""

from polyevo._core.errors import ProgramError
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.definition import check
from polyevo.dsl.program import Program
from polyevo.dsl.syntax.parser import parse
from polyevo.dsl.syntax.source import decode


def load_programs(source: str | bytes, filename: str | None = None, stored: bool = False) -> dict[str, Program]:
    """Each def by name, in the order of the text. Raises `ProgramError` for the first fault.

    A `stored` text may be older than a rule that refuses it. It loads, and `specialize` raises the refusal.
    """
    text = decode(source, filename, stored)
    budget = OperationBudget()
    programs: dict[str, Program] = {}
    for definition in parse(text, filename):
        if earlier := programs.get(definition.name):
            message = f"`{definition.name}` is defined twice, first on line {earlier.position.line}"
            raise ProgramError(message, definition.position, "Rename one of them.")
        program = programs[definition.name] = check(definition, text[slice(*definition.span)], budget)
        if program.refusal and not stored:
            raise program.refusal
    return programs
