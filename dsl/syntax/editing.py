"""Walking and rewriting syntax trees. Nothing recurses, since a long flat sum is a deep tree."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.tree import Node

Rule = Callable[[Node], Node]


def nodes_in(*roots: Node) -> Iterator[Node]:
    """Each node before its operands, in the order of the text."""
    stack = list(reversed(roots))
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.operands)


def rewritten(root: Node, rule: Rule) -> Node:
    """Apply `rule` to each node, after its operands have been rewritten."""
    done: list[Node] = []
    stack = [(root, False)]
    while stack:
        node, is_expanded = stack.pop()
        if node.operands and not is_expanded:
            stack += [(node, True), *((operand, False) for operand in reversed(node.operands))]
            continue
        first = len(done) - len(node.operands)
        operands = tuple(done[first:])
        done[first:] = [rule(node if operands == node.operands else replace(node, operands=operands))]
    return done[0]


def clause_roots(clause: tree.Clause) -> tuple[Node, ...]:
    return (clause.low, clause.high) if isinstance(clause, tree.Interval) else (clause.value,)


def statement_roots(statement: tree.Assignment) -> list[Node]:
    in_clauses = (root for clause in statement.clauses for root in clause_roots(clause))
    return [*statement.subscripts, statement.value, *in_clauses, *statement.equivalent]


def headers_of(definition: tree.Definition) -> list[tree.ForHeader]:
    return list(dict.fromkeys(header for statement in definition.statements for header in statement.blocks))


def signature_roots(definition: tree.Definition) -> list[Node]:
    """The dimensions of the declarations, and the bounds of the blocks."""
    dimensions = (node for each in (*definition.parameters, *definition.outputs) for node in each.dimensions)
    return [*dimensions, *(bound for header in headers_of(definition) for bound in (header.low, header.high))]


def all_nodes(definition: tree.Definition) -> Iterator[Node]:
    in_statements = (root for statement in definition.statements for root in statement_roots(statement))
    return nodes_in(*signature_roots(definition), *in_statements)


def edited_clause(clause: tree.Clause, rule: Rule) -> tree.Clause:
    if isinstance(clause, tree.Interval):
        return replace(clause, low=rewritten(clause.low, rule), high=rewritten(clause.high, rule))
    return replace(clause, value=rewritten(clause.value, rule))


def edited(statement: tree.Assignment, rule: Rule) -> tree.Assignment:
    """With `rule` applied throughout its expressions, but not to those of its blocks."""
    return replace(
        statement,
        subscripts=tuple(rewritten(node, rule) for node in statement.subscripts),
        value=rewritten(statement.value, rule),
        clauses=tuple(edited_clause(clause, rule) for clause in statement.clauses),
        equivalent=tuple(rewritten(node, rule) for node in statement.equivalent),
        matches=tuple(
            replace(each, actual=rewritten(each.actual, rule), wanted=rewritten(each.wanted, rule))
            for each in statement.matches
        ),
    )


def renamed(node: Node, names: Mapping[str, str]) -> Node:
    match node:
        case tree.BuiltinCall():
            return node
        case tree.Name(name=name) | tree.Invocation(name=name) if name in names:
            return replace(node, name=names[name])
        case tree.ExtentOf(tensor=name) if name in names:
            return replace(node, tensor=names[name])
    return node


def builtins_in(nodes: Iterable[Node]) -> set[str]:
    """The builtins, `inf` and `nan` among generated nodes. As text, a tensor of that name would hide one."""
    found = set()
    for node in nodes:
        if isinstance(node, tree.BuiltinCall):
            found.add(node.name)
        elif isinstance(node, tree.Number) and repr(node.value) in tree.NAMED_NUMBERS:
            found.add(repr(node.value))
    return found


class FreshNames:
    """Names that mean nothing yet in a def."""

    def __init__(self, definition: tree.Definition) -> None:
        declarations = (*definition.parameters, *definition.outputs)
        self._lasting = {*BUILTINS, *tree.NAMED_NUMBERS, *(header.step for header in headers_of(definition))}
        self._lasting.update(*(each.targets for each in definition.statements), (each.name for each in declarations))
        self._lasting.update(_names(nodes_in(*signature_roots(definition))))
        self._local = set(_names(all_nodes(definition))).union(*(each.local_names for each in definition.statements))
        self._renamed: dict[str, str] = {}
        self._given: set[str] = set()  # its values
        self._numbers: dict[str, Iterator[int]] = {}

    def take(self, wanted: str) -> str:
        """`wanted`, with a number if it needs one."""
        name = self._unused(wanted)
        self._lasting.add(name)
        return name

    def local(self, wanted: str) -> str:
        """For an index of a new statement, which may be that of other statements too."""
        if wanted not in self._renamed:
            is_free = wanted not in self._lasting and wanted not in self._given
            self._renamed[wanted] = name = wanted if is_free else self._unused(wanted)
            self._local.add(name)
            self._given.add(name)
        return self._renamed[wanted]

    def _unused(self, wanted: str) -> str:
        stem, _, number = wanted.rpartition("_")
        name, stem = wanted, stem if stem and number.isdigit() else wanted
        while name in self._lasting or name in self._local:
            name = f"{stem}_{next(self._numbers.setdefault(stem, count(2)))}"
        return name


def _names(nodes: Iterable[Node]) -> Iterator[str]:
    return (node.name for node in nodes if isinstance(node, tree.Name | tree.Invocation))
