"""Source that a person can read, for programs that polyevo writes: gradients, and traced PyTorch code."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Protocol, TypeVar

from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Expr, Read, walk
from polyevo.dsl.syntax import printer, tree

_WIDTH = 112

# The name that a value gets in a `where` clause, if any. It is given the value, the same with the names that its parts
# have got, and the number of its uses as an operand.
Naming = Callable[[tree.Node, tree.Node, int], str | None]


class _Assigning(Protocol):
    @property
    def subscripts(self) -> tuple[Expr, ...]: ...

    @property
    def value(self) -> Expr: ...


_Statement = TypeVar("_Statement", bound=_Assigning)


def needed(
    statements: Sequence[_Statement], outputs: Iterable[str], target_of: Callable[[_Statement], str]
) -> tuple[list[_Statement], set[str]]:
    """The statements that lead to the outputs, and the tensors that those name."""
    live, kept = set(outputs), []
    for statement in reversed(statements):
        if target_of(statement) in live:
            kept.append(statement)
            live.update(node.tensor for node in walk(statement.value, *statement.subscripts) if isinstance(node, Read))
    return kept[::-1], live


def with_bindings(assignment: tree.Assignment, name_of: Naming) -> tree.Assignment:
    """With a `where` clause for each value that gets a name, before its other clauses."""
    order = _distinct([*assignment.subscripts, assignment.value])
    uses = Counter(order[operand] for node in set(order.values()) for operand in node.operands)
    bindings = []
    written: dict[tree.Node, tree.Node] = {}
    for node in dict.fromkeys(order.values()):
        new = replace(node, operands=tuple(written[order[operand]] for operand in node.operands))
        if name := name_of(node, new, uses[node]):
            bindings.append(tree.Binding(NOWHERE, name, new))
            new = tree.Name(NOWHERE, (), 0, name)
        written[node] = new
    return replace(
        assignment,
        subscripts=tuple(written[order[subscript]] for subscript in assignment.subscripts),
        value=written[order[assignment.value]],
        clauses=(*bindings, *assignment.clauses),
    )


def formatted(
    name: str,
    parameters: Iterable[str],
    outputs: Iterable[str],
    body: Iterable[tree.Assignment],
    is_relaxed: bool = False,
) -> str:
    """A def, with its long lines broken."""
    lines = printer.in_blocks((statement, _statement_text(statement)) for statement in body)
    text = printer.definition_text(name, parameters, outputs, lines, is_relaxed)
    signature, _, rest = text.partition("\n")
    pieces = re.split(r"(?<= )(?<!frozen )(?=->|(?:frozen|bool|u?int\d+|b?float\d+)\b)", signature)
    return "\n".join([*_wrapped(pieces, "        "), rest])


def _distinct(roots: Sequence[tree.Node]) -> dict[tree.Node, tree.Node]:
    """For each node, operands first, the first node with the same text."""
    first: dict[object, tree.Node] = {}
    found: dict[tree.Node, tree.Node] = {}
    stack = list(reversed(roots))
    while stack:
        node = stack[-1]
        if missing := [operand for operand in node.operands if operand not in found]:
            stack += reversed(missing)
            continue
        own = [repr(value) for name, value in vars(stack.pop()).items() if name not in ("position", "operands")]
        found[node] = first.setdefault((type(node), *own, *(found[operand] for operand in node.operands)), node)
    return found


def _statement_text(assignment: tree.Assignment) -> str:
    text = printer.statement_text(assignment, assignment.target)
    if len(text) <= _WIDTH:
        return text
    head, _, clauses = text.partition(" where ")
    lines = _wrapped(re.split(r"(?<= )(?=[-+*?:&|^][&|]? )", head), "    ")
    if clauses:
        lines += _wrapped(re.split(r"(?<=, )(?=\w+ (?:=|in) |exists )", f"    where {clauses}"), "          ")
    return "\n".join(lines)


def _wrapped(pieces: Sequence[str], indent: str) -> list[str]:
    """Lines that break between pieces, and by preference outside all brackets."""
    lines, start = list[str](), 0
    depths = [0, *accumulate(piece.count("(") - piece.count(")") for piece in pieces)]
    ends = [0, *accumulate(map(len, pieces))]
    while start < len(pieces):
        prefix = indent if start else ""
        last = max(bisect_right(ends, ends[start] + _WIDTH - len(prefix)) - 1, start + 1)
        end = last if last == len(pieces) else min(range(last, (start + last) // 2, -1), key=depths.__getitem__)
        lines.append(prefix + "".join(pieces[start:end]).rstrip())
        start = end
    return lines
