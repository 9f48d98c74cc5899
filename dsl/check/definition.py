"""From a def's syntax to a checked program: its signature and its blocks here, each statement in `statement.py`."""

from collections.abc import Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.bounds import size_expression
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.scope import OtherDefs, Resolver, Scope
from polyevo.dsl.check.statement import check_statement
from polyevo.dsl.check.traps import UnreadWrites
from polyevo.dsl.expr import Expr
from polyevo.dsl.program import Comprehension, ForBlock, Program, StepName, Variable, warning_at
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import shared_depth, written_by_outermost
from polyevo.dsl.syntax.canonical import canonical_text
from polyevo.dsl.syntax.editing import signature_roots
from polyevo.dsl.syntax.near_misses import suggestion


def check(definition: tree.Definition, source: str, budget: OperationBudget, defs: OtherDefs) -> Program:
    """The def has no calls, is not generic, and has been through `with_distinct_temporaries`."""
    body = BodyChecker(definition, budget, defs)
    for assignment in definition.statements:
        body.add(assignment)
    scope, outputs = body.scope, [output.name for output in definition.outputs]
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
        temporaries=tuple(variable for name, variable in body.targets.items() if name not in scope.outputs),
        size_names=tuple(scope.sizes),
        statements=body.statements(),
        position=definition.position,
        warnings=tuple(body.warnings),
        carried_warnings=body.carried_warnings,
        refusal=min(traps, key=lambda trap: (trap.line, trap.column), default=None),
        is_relaxed=definition.is_relaxed,
    )


class BodyChecker:
    """Takes a def's statements in order."""

    def __init__(self, definition: tree.Definition, budget: OperationBudget, defs: OtherDefs) -> None:
        _check_signature(definition)
        self.scope = _scope_of(definition, budget, defs)
        self.targets: dict[str, Variable] = {}  # by first definition
        self.warnings: list[str] = []
        self.carried_warnings: dict[str, str] = {}
        self._budget = budget
        self._inputs = frozenset(self.scope.defined)
        self._unread = UnreadWrites()
        self._statements: list[Comprehension] = []
        self._loops: dict[tree.ForHeader, ForBlock] = {}
        self._temporaries: dict[tree.ForHeader, list[str]] = {}
        self._written: dict[tree.ForHeader, list[str]] = {}
        self._around: tuple[tree.ForHeader, ...] = ()
        self.expect(definition.statements)
        for output in definition.outputs:
            self.declare(output)

    def expect(self, assignments: Sequence[tree.Assignment]) -> None:
        """What a statement means can depend on those that follow it, so announce them all before adding any."""
        for assignment in assignments:
            for target in assignment.targets:
                self.scope.assigned.setdefault(target, set()).add(assignment.reduction)
        self._written |= written_by_outermost(assignments)

    def declare(self, output: tree.Declaration) -> None:
        if output.name in self.scope.sizes:
            raise ProgramError(f"`{output.name}` is both a size and an output", output.position, "Rename one of them.")
        if output.dtype:
            shape = _sizes(output.dimensions, self.scope, self._budget)
            self.scope.declared[output.name] = Variable(output.name, output.dtype, len(shape), shape, output.position)

    def enter(self, blocks: tuple[tree.ForHeader, ...]) -> None:
        """End and begin blocks, until these are the ones around."""
        scope, shared = self.scope, shared_depth(self._around, blocks)
        for header in self._around[shared:]:
            del scope.steps[header.step]
            for name in self._temporaries[header]:
                del scope.defined[name]
                scope.expired[name] = header.position
        for header in blocks[shared:]:
            scope.defined |= {
                name: scope.declared[name] for name in self._written.get(header, ()) if name in scope.declared
            }
            self._begin(header)
        self._around = blocks

    def add(self, assignment: tree.Assignment) -> None:
        self.enter(assignment.blocks)
        scope, name = self.scope, assignment.target
        self.check_target(name, assignment)
        if name not in self.targets:
            self._note_first(assignment)
        statement, target = check_statement(assignment, scope, self._budget)
        scope.defined[name] = self.targets[name] = target
        statement = replace(statement, blocks=tuple(self._loops[header] for header in assignment.blocks))
        self._statements.append(statement)
        scope.refuse(self._unread.wiped_by(statement, target.dtype))

    def statements(self) -> tuple[Comprehension, ...]:
        loops = [replace(loop, temporaries=tuple(self._temporaries[header])) for header, loop in self._loops.items()]
        return tuple(replace(s, blocks=tuple(loops[loop.number] for loop in s.blocks)) for s in self._statements)

    def check_target(self, name: str, assignment: tree.Assignment) -> None:
        scope, at = self.scope, assignment.position
        if name in self._inputs or name in scope.sizes or name in scope.steps:
            kind = "a size" if name in scope.sizes else "a step"
            role = "an input, and inputs are read-only" if name in self._inputs else f"{kind}, and cannot be assigned"
            raise ProgramError(f"`{name}` is {role}", at, "Assign to a tensor of another name.")
        if name in scope.expired:
            raise scope.unavailable(name, at)
        if assignment.blocks and name in scope.outputs and name not in scope.defined:
            message = f"the output `{name}` is first assigned inside a block, where it would be new at each step"
            raise ProgramError(message, at, "Assign it before the block, or declare its type and shape after `->`.")

    def _begin(self, header: tree.ForHeader) -> None:
        scope, step = self.scope, header.step
        if step in scope or step in scope.outputs:
            message = f"`{step}` already names a tensor, a scalar, a size or a step"
            raise ProgramError(message, header.position, "Choose another name for this step.")
        low, high = _sizes((header.low, header.high), scope, self._budget)
        self._loops[header] = loop = ForBlock(len(self._loops), step, low, high, (), header.position)
        self._temporaries[header] = []
        scope.steps[step] = StepName(DType.INT64, loop.number, step)

    def _note_first(self, assignment: tree.Assignment) -> None:
        name, is_output = assignment.target, assignment.target in self.scope.outputs
        if assignment.blocks and not is_output:
            self._temporaries[assignment.blocks[-1]].append(name)
        if not assignment.reduction or assignment.reset:
            return
        if not is_output:
            self.warnings.append(_missing_reset(assignment, ""))
        else:  # in a block no `!` is missing, since one would reset the output at each step
            warning = "" if assignment.blocks else _missing_reset(assignment, " and no `out=` is given")
            self.carried_warnings[name] = warning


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
    for output in (each for each in definition.outputs if each.is_frozen):
        raise ProgramError(
            f"`{output.name}` is an output, and only a parameter can be frozen", output.position, "Remove `frozen`."
        )
    for parameter in definition.parameters:
        if parameter.dtype is None:
            cure = f"Write `float(N) {parameter.name}` for a vector, or `float {parameter.name}` for a scalar."
            raise ProgramError(f"the parameter `{parameter.name}` needs a type", parameter.position, cure)


def _scope_of(definition: tree.Definition, budget: OperationBudget, defs: OtherDefs) -> Scope:
    parameter_names = {parameter.name for parameter in definition.parameters}
    sizes = dict.fromkeys(
        dimension.name
        for parameter in definition.parameters
        for dimension in parameter.dimensions
        if isinstance(dimension, tree.Name) and dimension.name not in parameter_names
    )
    scope = Scope(sizes, {}, {}, {}, frozenset(output.name for output in definition.outputs), defs)
    in_addresses = names_in_addresses(definition)
    # Scalars first: a dimension may name one that comes later.
    for parameter in sorted(definition.parameters, key=lambda parameter: bool(parameter.dimensions)):
        assert parameter.dtype
        rank = len(parameter.dimensions)
        is_constant = not rank and parameter.dtype.is_integer and parameter.name in in_addresses
        dimensions = _sizes(parameter.dimensions, scope, budget)
        is_frozen = parameter.is_frozen and rank > 0
        scope.defined[parameter.name] = Variable(
            parameter.name, parameter.dtype, rank, dimensions, parameter.position, is_constant, is_frozen
        )
    return scope


def _sizes(nodes: Sequence[tree.Node], scope: Scope, budget: OperationBudget) -> tuple[Expr, ...]:
    resolver = Resolver(scope)
    dimensions = tuple(size_expression(node, resolver, budget) for node in nodes)
    for name, position in resolver.indices.items():
        cure = scope.near_name(name) or f"Use it alone as a dimension of an input, or add the parameter `int {name}`."
        raise ProgramError(f"nothing gives the size `{name}` a value", position, cure)
    return dimensions


def names_in_addresses(definition: tree.Definition) -> set[str]:
    """The names that dimensions, ranges and subscripts use, also through `where` values."""
    tensors = {parameter.name for parameter in definition.parameters}
    names = _addressing([(node, True) for node in signature_roots(definition)], tensors)
    written = written_by_outermost(definition.statements)
    declared = {output.name for output in definition.outputs if output.dtype}
    for statement in definition.statements:
        for header in statement.blocks[:1]:
            tensors.update(declared.intersection(written.pop(header, ())))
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
        tensors.update(statement.targets)
    return names


def _addressing(stack: list[tuple[tree.Node, bool]], tensors: set[str]) -> set[str]:
    """The names inside subscripts. Each node comes with whether it lies in one already."""
    names = set()
    while stack:
        node, inside = stack.pop()
        if inside and isinstance(node, tree.Name | tree.Invocation) and not isinstance(node, tree.BuiltinCall):
            names.add(node.name)
        inside = inside or (type(node) is tree.Invocation and node.name in tensors)
        stack.extend((operand, inside) for operand in node.operands)
    return names
