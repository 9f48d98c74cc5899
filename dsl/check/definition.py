"""From a def's syntax to a checked program: its signature here, its statements in `check_statement.py`."""

from collections.abc import Sequence

from polyevo._core.errors import ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.scope import Resolver, Scope
from polyevo.dsl.check.statement import OperationBudget, check_statement, size_expression
from polyevo.dsl.check.traps import UnreadWrites
from polyevo.dsl.expr import Expr
from polyevo.dsl.program import Program, Variable, warning_at
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.canonical import canonical_text
from polyevo.dsl.syntax.near_misses import suggestion


def check(definition: tree.Definition, source: str, budget: OperationBudget) -> Program:
    _check_signature(definition)
    scope = _scope_of(definition, budget)
    unread = UnreadWrites()
    outputs = dict.fromkeys(output.name for output in definition.outputs)
    statements, warnings, carried_warnings = [], [], {}
    inputs = {parameter.name for parameter in definition.parameters}
    for assignment in definition.statements:
        target = assignment.target
        if target in inputs or target in scope.sizes:
            role = "an input, and inputs are read-only" if target in inputs else "a size, and cannot be assigned"
            raise ProgramError(f"`{target}` is {role}", assignment.position, "Assign to a tensor of another name.")
        if assignment.reduction and not assignment.reset and target not in scope.defined:
            if target in outputs:
                carried_warnings[target] = _missing_reset(assignment, " and no `out=` is given")
            else:
                warnings.append(_missing_reset(assignment, ""))
        statement, scope.defined[target] = check_statement(assignment, scope, budget)
        statements.append(statement)
        scope.refuse(unread.wiped_by(statement, scope.defined[target].dtype))
    for output in definition.outputs:
        if output.name not in scope.defined:
            cure = suggestion(output.name, scope.assigned) or "Assign it, or remove it from the outputs."
            raise ProgramError(f"no statement assigns the output `{output.name}`", output.position, cure)
    canonical = canonical_text(definition, scope.sizes)
    # The canonical form has lost the brackets that tell `(a < b) < c` from `a < b < c`.
    traps = scope.traps if source == canonical.rstrip() else scope.traps + scope.chains
    return Program(
        name=definition.name,
        source=source,
        canonical=canonical,
        parameters=tuple(scope.defined[parameter.name] for parameter in definition.parameters),
        outputs=tuple(scope.defined[name] for name in outputs),
        temporaries=tuple(v for name, v in scope.defined.items() if name not in inputs and name not in outputs),
        size_names=tuple(scope.sizes),
        statements=tuple(statements),
        position=definition.position,
        warnings=tuple(warnings),
        carried_warnings=carried_warnings,
        refusal=min(traps, key=lambda trap: (trap.line, trap.column), default=None),
    )


def _missing_reset(assignment: tree.Assignment, besides: str) -> str:
    assert assignment.reduction
    symbol = tree.REDUCTION_SYMBOLS[assignment.reduction]
    return warning_at(
        assignment.position,
        f"nothing has defined `{assignment.target}`{besides}, so `{symbol}` starts from the identity. "
        f"Add the missing `!`: `{symbol}!`.",
    )


def _check_signature(definition: tree.Definition) -> None:
    if not definition.outputs:
        raise ProgramError(f"`{definition.name}` has no output", definition.position, "Name one after `->`.")
    seen = set()
    for declaration in (*definition.parameters, *definition.outputs):
        if declaration.name in seen:
            cure = "Give each parameter and output a name of its own. Inputs are read-only."
            raise ProgramError(f"`{declaration.name}` is declared twice", declaration.position, cure)
        seen.add(declaration.name)
    for parameter in definition.parameters:
        if parameter.dtype is None:
            cure = f"Write `float(N) {parameter.name}` for a vector, or `float {parameter.name}` for a scalar."
            raise ProgramError(f"the parameter `{parameter.name}` needs a type", parameter.position, cure)


def _scope_of(definition: tree.Definition, budget: OperationBudget) -> Scope:
    parameter_names = {parameter.name for parameter in definition.parameters}
    sizes = dict.fromkeys(
        dimension.name
        for parameter in definition.parameters
        for dimension in parameter.dimensions
        if isinstance(dimension, tree.Name) and dimension.name not in parameter_names
    )
    scope = Scope(sizes, {}, {}, {}, frozenset(output.name for output in definition.outputs))
    for statement in definition.statements:
        scope.assigned.setdefault(statement.target, set()).add(statement.reduction)
    in_addresses = _names_in_addresses(definition)
    # Scalars first: a dimension may name one that comes later.
    for parameter in sorted(definition.parameters, key=lambda parameter: bool(parameter.dimensions)):
        assert parameter.dtype
        rank = len(parameter.dimensions)
        is_constant = not rank and parameter.dtype.is_integer and parameter.name in in_addresses
        dimensions = _dimensions(parameter.dimensions, scope, budget)
        scope.defined[parameter.name] = Variable(
            parameter.name, parameter.dtype, rank, dimensions, parameter.position, is_constant
        )
    for output in definition.outputs:
        if output.name in sizes:
            raise ProgramError(f"`{output.name}` is both a size and an output", output.position, "Rename one of them.")
        if output.dtype:
            dimensions = _dimensions(output.dimensions, scope, budget)
            scope.declared[output.name] = Variable(
                output.name, output.dtype, len(dimensions), dimensions, output.position
            )
    return scope


def _dimensions(nodes: Sequence[tree.Node], scope: Scope, budget: OperationBudget) -> tuple[Expr, ...]:
    resolver = Resolver(scope)
    dimensions = tuple(size_expression(node, resolver, budget) for node in nodes)
    for name, position in resolver.indices.items():
        cure = scope.near_name(name) or f"Use it alone as a dimension of an input, or add the parameter `int {name}`."
        raise ProgramError(f"nothing gives the size `{name}` a value", position, cure)
    return dimensions


def _names_in_addresses(definition: tree.Definition) -> set[str]:
    """The names that dimensions, ranges and subscripts use, also through `where` values."""
    declarations = (*definition.parameters, *definition.outputs)
    tensors = {parameter.name for parameter in definition.parameters}
    names = _addressing([(node, True) for declaration in declarations for node in declaration.dimensions], tensors)
    for statement in definition.statements:
        if statement.target not in BUILTINS:  # a recurrence reads it already
            tensors.add(statement.target)
        roots = [(statement.value, False), *((node, True) for node in statement.subscripts)]
        for clause in statement.clauses:
            if isinstance(clause, tree.Interval):
                roots += [(clause.low, True), (clause.high, True)]
            elif isinstance(clause, tree.Exists):
                roots.append((clause.value, False))
        found = _addressing(roots, tensors)
        for clause in reversed(statement.clauses):
            if isinstance(clause, tree.Binding):
                found |= _addressing([(clause.value, clause.name in found)], tensors)
        names |= found
        tensors.add(statement.target)
    return names


def _addressing(stack: list[tuple[tree.Node, bool]], tensors: set[str]) -> set[str]:
    """The names inside subscripts. Each node comes with whether it lies in one already."""
    names = set()
    while stack:
        node, inside = stack.pop()
        if inside and isinstance(node, tree.Name | tree.Invocation):
            names.add(node.name)
        inside = inside or (isinstance(node, tree.Invocation) and node.name in tensors)
        stack.extend((operand, inside) for operand in node.operands)
    return names
