"""Functions of values. A call becomes `where` values of the statement that it stands in."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.calls.callee import CallableDef, as_stored, called_from, check_argument, scalar_actual
from polyevo.dsl.check.promotion import Value, ValueKind
from polyevo.dsl.check.scope import Resolver
from polyevo.dsl.expr import Read, walk
from polyevo.dsl.limits import MAX_INLINED
from polyevo.dsl.program import Variable
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.editing import FreshNames, edited_clause, nodes_in, rewritten, statement_roots
from polyevo.dsl.syntax.tree import Node

_ADDRESS_TYPES = (DType.INT32, DType.INT64)
_STRIDES = range(1024)  # a larger factor belongs to a hash, which is meant to wrap


class _Local(NamedTuple):
    """A scalar of the callee."""

    node: Node
    exact: Node | None  # the same as arithmetic on indices and sizes, with which a comparison is an affine guard


class Inliner:
    """Expands the calls in one statement, or else in one size, which has no `where` values and takes copies."""

    def __init__(
        self, resolver: Resolver, callee_of: Callable[[tree.Invocation], CallableDef | None], fresh: FreshNames
    ) -> None:
        self._resolver, self._callee_of, self._fresh = resolver, callee_of, fresh
        self._bindings: list[tree.Binding] | None = None

    def size(self, node: Node) -> Node:
        return rewritten(node, self._expanded)

    def statement(self, assignment: tree.Assignment) -> tree.Assignment:
        self._bindings = []
        for clause in assignment.clauses:
            if isinstance(clause, tree.Binding):
                self._bind(replace(clause, value=rewritten(clause.value, self._expanded)))
        subscripts, (value,), equivalent = (
            tuple(rewritten(node, self._expanded) for node in nodes)
            for nodes in (assignment.subscripts, [assignment.value], assignment.equivalent)
        )
        others = [edited_clause(c, self._expanded) for c in assignment.clauses if not isinstance(c, tree.Binding)]
        new = replace(assignment, subscripts=subscripts, value=value, clauses=tuple(others), equivalent=equivalent)
        return replace(new, clauses=(*_needed(self._bindings, statement_roots(new), assignment.local_names), *others))

    def _expanded(self, node: Node) -> Node:
        if not isinstance(node, tree.Invocation) or not (callee := self._callee_of(node)):
            return node
        if callee.why_no_function:
            outputs = ", ".join(output.name for output in callee.definition.outputs)
            raise ProgramError(
                f"`{node.name}` is not a function of values, since {callee.why_no_function}",
                node.position,
                f"Call it in a statement of its own, on whole tensors and scalars: `{outputs} = {node.name}(...)`.",
            )
        callee.check_arity(node)
        values = [self._resolver.value(argument) for argument in node.operands]
        bound = callee.bound_at(node, [scalar_actual(value) for value in values])
        scalars: dict[str, _Local] = {}
        for parameter, argument, value in zip(bound.program.parameters, node.operands, values, strict=True):
            check_argument(value, parameter)
            exact = self._named(parameter.name, argument) if _is_exact(value, parameter.dtype) else None
            scalars[parameter.name] = self._stored(parameter, _Local(exact or argument, exact), value)
        for statement in bound.portable.statements:
            seen = dict(scalars)
            for clause in statement.clauses:
                if isinstance(clause, tree.Binding):
                    plain, exact = _substituted(clause.value, seen, node.position)
                    seen[clause.name] = _Local(self._named(clause.name, plain), exact and self._named("exact", exact))
            plain, exact = _substituted(statement.value, seen, node.position)
            target = bound.variables[statement.target]
            exact = self._named("exact", exact) if exact and target.dtype in _ADDRESS_TYPES else None
            scalars[target.name] = self._stored(target, _Local(plain, exact), self._resolver.value(plain))
        return replace(scalars[bound.program.outputs[0].name].node, position=node.position)

    def _stored(self, variable: Variable, local: _Local, value: Value) -> _Local:
        return _Local(self._named(variable.name, as_stored(local.node, value, variable)), local.exact)

    def _named(self, wanted: str, node: Node) -> Node:
        if self._bindings is None and next(islice(nodes_in(node), MAX_INLINED, None), None):
            message = f"with its calls expanded, this size passes the limit of {MAX_INLINED:,} operations"
            raise ProgramError(message, node.position, "Pass the size as a parameter.")
        if self._bindings is None or not node.operands:
            return node
        name = self._fresh.take(wanted)
        self._bind(tree.Binding(node.position, name, node))
        return tree.Name(node.position, (), 0, name)

    def _bind(self, binding: tree.Binding) -> None:
        assert self._bindings is not None
        self._bindings.append(binding)
        value = self._resolver.value(binding.value)
        self._resolver.bindings[binding.name] = value, value


def _is_exact(value: Value, dtype: DType) -> bool:
    fits = dtype in _ADDRESS_TYPES and value.dtype in (DType.INT32, dtype) and not value.wraps
    return fits and value.kind is not ValueKind.DATA and not any(isinstance(node, Read) for node in walk(value.expr))


def _substituted(root: Node, scalars: dict[str, _Local], call: Position) -> _Local:
    """An expression of the callee, in the caller's terms."""
    exact: dict[Node, Node] = {}

    def substituted(node: Node) -> Node:
        at = called_from(node.position, call)
        if isinstance(node, tree.Name | tree.Invocation) and not node.operands and node.name in scalars:
            local = scalars[node.name]
            new = replace(local.node, position=at) if isinstance(local.node, tree.Number) else replace(local.node)
            exact.update({new: local.exact} if local.exact else {})
            return new
        new = replace(node, position=at)
        if all(operand in exact for operand in new.operands):
            as_exact = replace(new, operands=tuple(exact[operand] for operand in new.operands))
            if tree.is_comparison(new):
                return as_exact
            if isinstance(new, tree.Conversion) and new.dtype in _ADDRESS_TYPES:
                exact[new] = as_exact.operands[0]
            elif _is_index_arithmetic(new):
                exact[new] = as_exact
        return new

    result = rewritten(root, substituted)
    return _Local(result, exact.get(result))


def _is_index_arithmetic(node: Node) -> bool:
    match node:
        case tree.Number(value=value):
            return isinstance(value, int)
        case tree.Operation(symbol="*", operands=operands):
            return any(isinstance(operand, tree.Number) and operand.value in _STRIDES for operand in operands)
    return isinstance(node, tree.Operation) and node.symbol in ("+", "-", "/", "%")


def _needed(bindings: list[tree.Binding], roots: list[Node], written: set[str]) -> list[tree.Binding]:
    """Those that the user wrote, and those that something uses."""
    used = written | {node.name for node in nodes_in(*roots) if isinstance(node, tree.Name)}
    for binding in reversed(bindings):
        if binding.name in used:
            used.update(node.name for node in nodes_in(binding.value) if isinstance(node, tree.Name))
    return [binding for binding in bindings if binding.name in used]
