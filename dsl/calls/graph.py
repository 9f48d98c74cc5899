"""Which def uses which, from the syntax alone. So a text that would grow too large is refused before any of it has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from polyevo._core.errors import ProgramError
from polyevo.dsl.builtins import BEFORE_DEFS
from polyevo.dsl.limits import MAX_CALL_DEPTH, MAX_OPERATIONS, MAX_STATEMENTS, MAX_TOKENS
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import visible_targets
from polyevo.dsl.syntax.editing import all_nodes, nodes_in, signature_roots, statement_roots

_TOKENS_PER_NODE = 2  # about, with the brackets and commas


class Uses(NamedTuple):
    callees: Mapping[str, int]  # and the number of calls
    nodes: int  # once expanded, like the next
    statements: int
    depth: int
    why_no_function: str | None


def uses_of(definitions: Sequence[tree.Definition]) -> dict[str, Uses]:
    found: dict[str, Uses] = {}
    lines, total = dict[str, int](), 0
    for definition in definitions:
        name, at = definition.name, definition.position
        if name in found:
            raise ProgramError(f"`{name}` is defined twice, first on line {lines[name]}", at, "Rename one of them.")
        calls = Counter(called for called in _called_names(definition) if called in found) if found else Counter()
        nodes = sum(1 for _ in all_nodes(definition)) + sum(found[each].nodes * n for each, n in calls.items())
        statements = len(definition.statements)
        statements += sum((found[each].statements - 1) * n for each, n in calls.items() if found[each].why_no_function)
        depth = max((found[each].depth + 1 for each in calls), default=0)
        inherited = next((f"it calls `{each}`, which is none" for each in calls if found[each].why_no_function), None)
        found[name], lines[name] = (
            Uses(calls, nodes, statements, depth, _why_no_function(definition) or inherited),
            at.line,
        )
        total += nodes
        for count, limit, what in (
            (depth, MAX_CALL_DEPTH, "calls inside one another"),
            (statements, MAX_STATEMENTS, "statements"),
            (nodes * _TOKENS_PER_NODE, MAX_TOKENS, "tokens"),
            (total, MAX_OPERATIONS, "operations in a file"),
        ):
            if calls and count > limit:
                raise too_large(definition, f"passes the limit of {limit:,} {what}")
    return found


def too_large(definition: tree.Definition, fault: str) -> ProgramError:
    cure = "Each call is a copy of its def. Repeat statements with a `for` block, or call several kernels in turn."
    return ProgramError(f"with its calls expanded, `{definition.name}` {fault}", definition.position, cure)


def _called_names(definition: tree.Definition) -> Iterator[str]:
    """Those before brackets that are no tensor, and no builtin that hides a def."""
    parameters = {parameter.name for parameter in definition.parameters}

    def called(roots: Sequence[tree.Node]) -> Iterator[str]:
        names = (node.name for node in nodes_in(*roots) if isinstance(node, tree.Invocation))
        return (name for name in names if name not in BEFORE_DEFS and name not in parameters)

    yield from called(signature_roots(definition))
    for statement, visible in zip(definition.statements, visible_targets(definition), strict=True):
        recurrent = statement.target if statement.subscripts and not statement.reduction else None
        yield from (name for name in called(statement_roots(statement)) if name not in visible and name != recurrent)


def _why_no_function(definition: tree.Definition) -> str | None:
    def has_rank(nodes: Sequence[tree.Node]) -> bool:
        return not all(isinstance(node, tree.Dots) for node in nodes)

    if len(definition.outputs) != 1:
        return "it has several outputs"
    for declaration in (*definition.parameters, *definition.outputs):
        if has_rank(declaration.dimensions):
            return f"its `{declaration.name}` is a tensor"
    for statement in definition.statements:
        if statement.reduction or statement.blocks:
            return f"it has a {'reduction' if statement.reduction else 'block'}"
        if has_rank(statement.subscripts):
            return f"its `{statement.target}` is a tensor"
    return None
