"""The rules that a statement must keep at any size."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.promotion import (
    Value,
    ValueKind,
    element,
    first_value,
    is_narrow,
    later_value,
    stored,
    subscript,
)
from polyevo.dsl.check.scope import Resolver, Scope, check_rank, read_too_early
from polyevo.dsl.check.traps import idle_index, lossy_store
from polyevo.dsl.expr import Expr, Index, Read, indices_of, is_scattering, walk
from polyevo.dsl.limits import MAX_OPERATIONS
from polyevo.dsl.program import Comprehension, Variable
from polyevo.dsl.sized import Range
from polyevo.dsl.sizes.linear import exact_nodes, keeps_affine
from polyevo.dsl.syntax import tree

_GROWING = frozenset({"add", "mul"})


@dataclass
class OperationBudget:
    """Counts operations as if each `where` value were copied to its uses: a few of them can double a program."""

    left: int = MAX_OPERATIONS

    def spend(self, roots: Sequence[Expr], position: Position) -> None:
        sizes: dict[Expr, int] = {}
        for node in walk(*roots):
            sizes[node] = min(1 + sum(sizes[operand] for operand in node.operands), MAX_OPERATIONS + 1)
        self.left -= sum(sizes[root] for root in roots)
        if self.left < 0:
            raise ProgramError(
                f"with its `where` values substituted, the source passes the limit of {MAX_OPERATIONS:,} operations",
                position,
                "Store values that are used many times in temporaries.",
            )


def check_statement(
    assignment: tree.Assignment, scope: Scope, budget: OperationBudget
) -> tuple[Comprehension, Variable]:
    """The checked statement, and its target."""
    recurrent = _recurrent_target(assignment, scope)
    resolver = Resolver(scope, assignment.local_names)
    if recurrent:
        resolver.recurrent = recurrent, lambda read: element(read, recurrent, is_parameter=False)
    _bind_clauses(assignment, resolver)
    subscripts = tuple(subscript(resolver.value(node, in_subscript=True)) for node in assignment.subscripts)
    value = resolver.value(assignment.value)
    intervals = [clause for clause in assignment.clauses if isinstance(clause, tree.Interval)]
    for clause in intervals:
        resolver.index(clause.name, clause.position)
    ranges = [
        Range(clause.name, *(size_expression(bound, resolver, budget) for bound in (clause.low, clause.high)))
        for clause in intervals
    ]
    exists = tuple(resolver.value(c.value).expr for c in assignment.clauses if isinstance(c, tree.Exists))
    budget.spend([*subscripts, value.expr, *exists], assignment.position)
    _check_equivalent(assignment, resolver)
    _check_early_reads(assignment, resolver, [*subscripts, value.expr, *exists])

    name = assignment.target
    target = scope.defined.get(name) or scope.declared.get(name)
    if target:
        check_rank(target, len(subscripts), assignment.position)
    _check_left_side(assignment, subscripts, scope, has_shape=target is not None)
    target = target or recurrent
    target = later_value(target, value) if target else first_value(_undeclared(assignment, value, scope), value)
    if target.dtype is value.dtype is DType.BOOL and assignment.reduction in _GROWING:
        message = f"`{name}` is bool, and cannot hold a sum or a product"
        raise ProgramError(message, assignment.position, "Use `max=` for any and `min=` for all, or cast to `int`.")

    left = indices_of(*subscripts)
    statement = Comprehension(
        target=name,
        subscripts=subscripts,
        reduction=assignment.reduction,
        reset=assignment.reset,
        value=stored(value, name, target.dtype, assignment.reduction),
        left_indices=left,
        reduction_indices=tuple(index for index in indices_of(value.expr) if index not in left),
        ranges=_in_dependence_order(ranges, resolver),
        exists=exists,
        position=assignment.position,
        index_positions=resolver.indices,
        is_recurrence=recurrent is not None,
    )
    _check_indices(statement, scope)
    (_check_recurrence if recurrent else _check_own_reads)(statement)
    scope.refuse(lossy_store(value, target, assignment.position) or idle_index(statement))
    return statement, target


def _recurrent_target(assignment: tree.Assignment, scope: Scope) -> Variable | None:
    """The target of a recurrence. Without a declaration, its type comes from the rest of the right side."""
    name, at = assignment.target, assignment.position
    if name in scope.defined or name in BUILTINS or assignment.reduction or not _calls_target(assignment):
        return None
    if name in scope.declared:
        return scope.declared[name]

    def typed_with(dtype: DType, kind: ValueKind) -> Variable:
        trial = Resolver(replace(scope, traps=[], chains=[]), assignment.local_names)
        stand_in = Variable(name, dtype, len(assignment.subscripts), None, at)
        trial.recurrent = stand_in, lambda read: Value(read, DType.INT32 if kind is ValueKind.WEAK else dtype, kind, at)
        _bind_clauses(assignment, trial)
        value = trial.value(assignment.value)
        return replace(first_value(_undeclared(assignment, value, scope), value), quotient=None)

    try:
        return typed_with(DType.INT64, ValueKind.WEAK)
    except ProgramError as error:
        with suppress(ProgramError):
            return typed_with(DType.BOOL, ValueKind.DATA)
        raise error from None


def _calls_target(assignment: tree.Assignment) -> bool:
    stack = [assignment.value, *(clause.value for clause in assignment.clauses if isinstance(clause, tree.Binding))]
    while stack:
        node = stack.pop()
        if isinstance(node, tree.Invocation) and node.name == assignment.target:
            return True
        stack += node.operands
    return False


def _check_recurrence(statement: Comprehension) -> None:
    """Whether its elements can be put in order depends on the sizes, and is left to whoever runs it."""
    name = statement.target
    reads = [node for node in walk(statement.value) if isinstance(node, Read) and node.tensor == name]
    if not reads:
        raise read_too_early(name, statement.position)
    for read in reads:
        if read.subscripts == statement.subscripts:
            raise read_too_early(name, read.position)
        if not all(_is_affine(subscript) for subscript in read.subscripts):
            raise ProgramError(
                f"a recurrence reads its own target `{name}` only at affine subscripts",
                read.position,
                "Use indices and sizes under `+` and `-`, and under `*`, `/` and `%` by a constant.",
            )


def _is_affine(root: Expr) -> bool:
    exact, varying = exact_nodes([root]), set[Expr]()
    for node in walk(root):
        flags = [operand in varying for operand in node.operands]
        if isinstance(node, Read) or (any(flags) and not (node in exact and keeps_affine(node, flags))):
            return False
        if any(flags) or isinstance(node, Index):
            varying.add(node)
    return True


def _undeclared(assignment: tree.Assignment, value: Value, scope: Scope) -> Variable:
    """The tensor that a first statement defines. One that reductions write is wide enough to accumulate in."""
    name, dtype, promoted_as = assignment.target, value.dtype, None
    reductions = scope.assigned[name] - {None}
    if (dtype is DType.BOOL and assignment.reduction in _GROWING) or (is_narrow(dtype) and reductions & _GROWING):
        dtype = DType.INT32
    elif dtype is not dtype.computed and reductions and name not in scope.outputs:
        dtype, promoted_as = dtype.computed, dtype
    return Variable(name, dtype, len(assignment.subscripts), None, assignment.position, promoted_as=promoted_as)


def size_expression(node: tree.Node, resolver: Resolver, budget: OperationBudget) -> Expr:
    """A dimension or a bound: integers that need no data, and affine in any index that they name."""
    root = subscript(resolver.value(node, in_subscript=True))
    budget.spend([root], node.position)
    varying: set[Expr] = set()
    for part in walk(root):
        if isinstance(part, Read) or part.dtype.is_float:
            raise ProgramError(
                "a size or a bound can only be computed from sizes, integer scalars and integer literals",
                part.position if isinstance(part, Read) else node.position,
                "For a range that depends on data, guard the value instead: `j < Length(i) ? A(i, j) : 0`.",
            )
        flags = [operand in varying for operand in part.operands]
        if any(flags) and not keeps_affine(part, flags):
            unknown = indices_of(part)[0]
            cure = "Give the widest range, and guard the value: `j < i * i ? A(j) : 0`."
            message = f"this is not affine in `{unknown}`, which is not a size or an integer scalar"
            raise ProgramError(message, node.position, resolver.scope.near_name(unknown) or cure)
        if any(flags) or isinstance(part, Index):
            varying.add(part)
    return root


def _bind_clauses(assignment: tree.Assignment, resolver: Resolver) -> None:
    named = set()
    for clause in assignment.clauses:
        if isinstance(clause, tree.Exists):
            continue
        if clause.name in resolver.scope or clause.name in named:
            role = "has a clause" if clause.name in named else "names a tensor, a scalar or a size"
            raise ProgramError(f"`{clause.name}` already {role}", clause.position, "Choose another name.")
        named.add(clause.name)
        if isinstance(clause, tree.Binding):
            resolver.bind(clause)


def _check_equivalent(assignment: tree.Assignment, resolver: Resolver) -> None:
    # A resolver of their own, so that the arguments add no index to the statement.
    apart = Resolver(resolver.scope, resolver.local_names, {}, resolver.bindings, resolver.recurrent)
    for argument in assignment.equivalent:
        apart.value(argument)


def _check_early_reads(assignment: tree.Assignment, resolver: Resolver, roots: Sequence[Expr]) -> None:
    """The bare name of a rank-0 tensor that is not assigned yet would pass for an index."""
    suspects = [name for name in resolver.indices if name in resolver.scope.assigned]
    if suspects:
        subscripts = [part for node in walk(*roots) if isinstance(node, Read) for part in node.subscripts]
        true_indices = {*assignment.local_names, *indices_of(*subscripts)}
        for name in suspects:
            if name not in true_indices:
                raise read_too_early(name, resolver.indices[name])


def _check_left_side(assignment: tree.Assignment, subscripts: Sequence[Expr], scope: Scope, has_shape: bool) -> None:
    name = assignment.target
    declare = f"Declare it as an output with its shape, as in `-> (float({', '.join('N' * len(subscripts))}) {name})`"
    for axis, (node, expr) in enumerate(zip(assignment.subscripts, subscripts, strict=True)):
        if is_scattering(expr):
            if not has_shape or not assignment.reduction:
                cure = "Reduce with `+=!`, or move the arithmetic to the right side."
                message = (
                    f"a computed subscript on the left needs a reduction operator and a declared shape for `{name}`"
                )
                raise ProgramError(message, node.position, cure if has_shape else f"{declare}. {cure}")
        elif not has_shape and (not isinstance(expr, Index) or expr in subscripts[:axis]):
            sort = "repeated" if isinstance(expr, Index) else "constant"
            cure = f"{declare}, or define it in an earlier statement."
            if isinstance(node, tree.Name) and node.name in scope:
                cure = f"`{node.name}` is a size or a scalar, so an index needs another name."
            raise ProgramError(f"a {sort} subscript cannot give `{name}` its shape", node.position, cure)


def _in_dependence_order(ranges: Sequence[Range], resolver: Resolver) -> tuple[Range, ...]:
    by_index = {clause.index: clause for clause in ranges}
    try:
        order = TopologicalSorter({clause.index: indices_of(clause.low, clause.high) for clause in ranges})
        return tuple(by_index[index] for index in order.static_order() if index in by_index)
    except CycleError as cycle:
        index = cycle.args[1][0]
        message = f"the range of `{index}` depends on itself"
        raise ProgramError(message, resolver.indices[index], "Bound it by sizes, or by another index.") from None


def _check_indices(statement: Comprehension, scope: Scope) -> None:
    positions = statement.index_positions
    if statement.reduction is None and statement.reduction_indices:
        index = statement.reduction_indices[0]
        cure = f"To sum over `{index}`, write `+=!` for `=`. Otherwise add it to the left side."
        message = f"`{index}` is not on the left, so it is a reduction index, which `=` refuses"
        reads = (node for node in walk(statement.value) if isinstance(node, Read))
        is_subscript = any(Index(DType.INT64, index) in read.subscripts for read in reads)
        near = None if is_subscript else scope.near_name(index)
        raise ProgramError(message, positions[index], f"{near} {cure}" if near else cure)
    iterated = {*statement.left_indices, *statement.reduction_indices}
    for clause in statement.ranges:
        for other in indices_of(clause.low, clause.high) if clause.index in iterated else ():
            if other not in iterated:
                message = f"the range of `{clause.index}` names `{other}`, which is not a size or an iterated index"
                cure = scope.near_name(other) or f"Add the parameter `int {other}`, or use a size."
                raise ProgramError(message, positions[other], cure)
            if clause.index in statement.left_indices:
                message = f"`{clause.index}` is on the left, so its range cannot depend on the index `{other}`"
                cure = f"Give it the widest range, and guard the value: `{clause.index} <= {other} ? ... : 0`."
                raise ProgramError(message, positions[clause.index], cure)


def _check_own_reads(statement: Comprehension) -> None:
    name = statement.target
    for node in walk(*statement.subscripts, statement.value):
        if not isinstance(node, Read) or node.tensor != name:
            continue
        if node.subscripts != statement.subscripts or any(map(is_scattering, statement.subscripts)):
            reason = "at another element than the one it writes"
        elif statement.reset:
            reason = "which its `!` resets"
        elif statement.reduction_indices:
            reason = "while it reduces into it"
        else:
            continue
        message = f"this statement reads its own target `{name}`, {reason}"
        cure = "Write the result to a tensor of another name. Only a tensor's first statement can be a recurrence."
        raise ProgramError(message, node.position, cure)
