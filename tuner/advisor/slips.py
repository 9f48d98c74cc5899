"""Slips of the pen: a missing `!`, and what is given or computed but never used."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from polyevo.dsl.expr import Expr, Read, walk
from polyevo.dsl.program import Comprehension, Extent, Program, Size
from polyevo.dsl.syntax.parser import parse
from polyevo.dsl.syntax.printer import statement_text
from polyevo.dsl.syntax.tree import REDUCTION_SYMBOLS
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, finding, reads_in, reads_of


def missing_resets(program: Program) -> Iterator[Finding]:
    defined = set()
    for statement in program.statements:
        name = statement.target
        gathers_steps = program.carried_warnings.get(name) == ""  # where a `!` would reset it at each step
        if statement.reduction and not statement.reset and name not in defined and not gathers_steps:
            symbol = REDUCTION_SYMBOLS[statement.reduction]
            is_carried = name in program.carried_warnings
            effect = "whatever the caller's `out=` holds" if is_carried else "the identity only by default"
            yield finding(
                "missing-reset",
                "warning",
                statement.position,
                symbol,
                f"nothing has defined `{name}`, so `{symbol}` starts from {effect}",
                f"Add the missing `!`{', unless adding to `out=` is meant' if is_carried else ''}:",
                _with_reset(program, statement),
            )
        defined.add(name)


def _with_reset(program: Program, statement: Comprehension) -> str | None:
    """As the user spelt it, if it is the def's own."""
    own = (
        each
        for definition in parse(program.source, None)
        if definition.name == program.name
        for each in definition.statements
    )
    written = next((each for each in own if each.target == statement.target), None)
    if not written or not written.reduction or statement.position.callers:
        return None
    return statement_text(replace(written, reset=True), statement.target)


def unused_inputs(program: Program) -> Iterator[Finding]:
    """One that lends only its shape is used. So is one that an unused temporary reads, which is the finding then."""
    declared = [extent for output in program.outputs for extent in output.dimensions or ()]
    used = _names_in([*declared, *(root for statement in program.statements for root in _roots(statement))])
    used |= _names_in(extent for each in program.parameters for extent in each.dimensions or () if extent.operands)
    bound = {
        extent.name
        for parameter in program.parameters
        for extent in parameter.dimensions or ()
        if parameter.name in used and isinstance(extent, Size)
    }
    for parameter in program.parameters:
        lent = {extent.name for extent in parameter.dimensions or () if isinstance(extent, Size)} & (used - bound)
        bound |= lent
        if not (parameter.name in used or parameter.is_constant or lent):
            yield finding(
                "unused-input",
                "warning",
                parameter.position,
                parameter.name,
                f"the input `{parameter.name}` is never read",
                f"Read it where it was meant to be read, or remove `{parameter.name}` from the parameters.",
            )


def unused_temporaries(program: Program) -> Iterator[Finding]:
    needed = _needed_tensors(program)
    useful_calls = {each.position.callers[-1:] for each in program.statements if each.target in needed} - {()}
    for name in (temporary.name for temporary in program.temporaries if temporary.name not in needed):
        first = next(statement for statement in program.statements if statement.target == name)
        if first.position.callers[-1:] in useful_calls:
            continue  # a call has to name all of its def's outputs
        yield finding(
            "unused-temporary",
            "warning",
            first.position,
            name,
            f"the temporary `{name}` is computed, but no output depends on it",
            f"Read `{name}` where it was meant to be read, list it among the outputs, or remove what assigns it.",
        )


def overwritten_values(subject: Subject) -> Iterator[Finding]:
    """A statement that reads no tensor may be there only to give its target a shape."""
    statements, needed = subject.sized.statements, _needed_tensors(subject.program)
    unread: dict[str, int] = {}  # the last statement to assign each tensor, until something reads it
    for number, statement in subject.statements.items():
        for read in reads_of(statement):
            unread.pop(read.tensor, None)
        name, earlier = statement.target, unread.get(statement.target)
        unread[name] = number
        if earlier is None or earlier in subject.facts.parallelism or number not in subject.facts.parallelism:
            continue
        is_lost = name in needed and subject.iterations[earlier] and reads_in(statements[earlier].value)
        if is_lost and not statement.reduction:
            yield finding(
                "overwritten-value",
                "warning",
                statement.position,
                "=",
                f"`=` discards the value that line {subject.line(earlier)} gives `{name}`, unread",
                "To build on that value, write `+=`. Otherwise remove the earlier statement.",
            )


def _needed_tensors(program: Program) -> set[str]:
    needed, known = {output.name for output in program.outputs}, 0
    while known < len(needed):  # a step may read what a later statement of the step before has written
        known = len(needed)
        for statement in reversed(program.statements):
            if statement.target in needed:
                needed |= _names_in(_roots(statement))
    return needed


def _roots(statement: Comprehension) -> list[Expr]:
    bounds = [bound for each in statement.ranges for bound in (each.low, each.high)]
    bounds += [bound for each in statement.blocks for bound in (each.low, each.high)]
    return [*statement.subscripts, statement.value, *statement.exists, *bounds]


def _names_in(roots: Iterable[Expr]) -> set[str]:
    """Of tensors and of sizes."""
    nodes = (node for node in walk(*roots) if isinstance(node, Read | Extent | Size))
    return {node.name if isinstance(node, Size) else node.tensor for node in nodes}
