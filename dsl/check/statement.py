"""The rules that a statement must keep at any size."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.check.bounds import in_dependence_order, is_data, ragged_indices, range_bound
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.promotion import (
    Value,
    ValueKind,
    compared,
    element,
    first_value,
    is_narrow,
    later_value,
    stored,
    subscript,
)
from polyevo.dsl.check.scope import Resolver, Scope, check_rank, read_too_early
from polyevo.dsl.check.traps import idle_index, lossy_store
from polyevo.dsl.expr import Cast, Expr, Index, Read, indices_of, is_scattering, walk
from polyevo.dsl.program import Agreement, Comprehension, StepName, Variable
from polyevo.dsl.sized import PLACES, Range, bounds_of
from polyevo.dsl.sizes.linear import exact_nodes, keeps_affine
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.editing import nodes_in

_GROWING = frozenset({"add", "mul"})


def check_statement(
    assignment: tree.Assignment, scope: Scope, budget: OperationBudget
) -> tuple[Comprehension, Variable]:
    """The checked statement, and its target."""
    if assignment.more_targets:
        assert isinstance(assignment.value, tree.Invocation)
        Resolver(scope).is_read(assignment.value)  # which knows what to say of a name that means nothing
        message = "only a call of a def can have several targets"
        raise ProgramError(message, assignment.position, "Write one statement for each.")
    recurrent = recurrent_target(assignment, scope)
    resolver = Resolver(scope, assignment.local_names)
    if recurrent:
        resolver.recurrent = recurrent, lambda read: element(read, recurrent, is_parameter=False)
    _bind_clauses(assignment, resolver)
    subscripts = tuple(subscript(resolver.value(node, in_subscript=True)) for node in assignment.subscripts)
    value = resolver.value(assignment.value)
    intervals = [clause for clause in assignment.clauses if isinstance(clause, tree.Interval)]
    for clause in intervals:
        resolver.index(clause.name, clause.position)
    ranges = in_dependence_order(
        [Range(c.name, range_bound(c.low, resolver, budget), range_bound(c.high, resolver, budget)) for c in intervals],
        resolver,
    )
    data = ragged_indices(ranges) if assignment.reduction else set()
    # An index whose range is data is reduced over wherever it stands, so on the left it scatters.
    subscripts = tuple(Cast(DType.INT64, s) if isinstance(s, Index) and s.name in data else s for s in subscripts)
    exists = tuple(resolver.value(c.value).expr for c in assignment.clauses if isinstance(c, tree.Exists))
    budget.spend([*subscripts, value.expr, *exists], assignment.position)
    _check_equivalent(assignment, resolver)
    bounds = bounds_of(ranges)
    _check_early_reads(assignment, resolver, [*subscripts, value.expr, *exists, *bounds])

    name = assignment.target
    target = scope.defined.get(name) or scope.declared.get(name)
    if target:
        check_rank(target, len(subscripts), assignment.position)
    _check_left_side(assignment, subscripts, scope, has_shape=target is not None)
    finds_place = assignment.reduction in PLACES
    if finds_place:
        target = target or Variable(name, DType.INT64, len(subscripts), None, assignment.position)
    else:
        target = _value_target(assignment, target or recurrent, value, scope)

    dependent = {each.index for each in ranges if indices_of(each.low, each.high)}
    ragged = data | dependent.difference(s.name for s in subscripts if isinstance(s, Index))
    left = tuple(index for index in indices_of(*subscripts) if index not in ragged)
    statement = Comprehension(
        target=name,
        subscripts=subscripts,
        reduction=assignment.reduction,
        reset=assignment.reset,
        value=compared(value) if finds_place else stored(value, name, target.dtype, assignment.reduction),
        left_indices=left,
        reduction_indices=tuple(index for index in indices_of(value.expr, *subscripts) if index not in left),
        ranges=ranges,
        exists=exists,
        position=assignment.position,
        index_positions=resolver.indices,
        is_recurrence=recurrent is not None,
        agreements=tuple(_agreement(each, scope) for each in assignment.matches),
    )
    _check_indices(statement, scope)
    if recurrent:
        _check_recurrence(statement)
    else:
        _check_own_reads(statement, is_in_block=bool(assignment.blocks))
    if finds_place:
        _check_place(statement, target)
    scope.refuse((None if finds_place else lossy_store(value, target, assignment.position)) or idle_index(statement))
    return statement, target


def _agreement(match: tree.SizeMatch, scope: Scope) -> Agreement:
    actual, wanted = (subscript(Resolver(scope).value(node, True)) for node in (match.actual, match.wanted))
    return Agreement(actual, wanted, match.subject, match.origin, match.position)


def _value_target(assignment: tree.Assignment, known: Variable | None, value: Value, scope: Scope) -> Variable:
    target = later_value(known, value) if known else first_value(_undeclared(assignment, value, scope), value)
    if target.dtype is value.dtype is DType.BOOL and assignment.reduction in _GROWING:
        message = f"`{target.name}` is bool, and cannot hold a sum or a product"
        raise ProgramError(message, assignment.position, "Use `max=` for any and `min=` for all, or cast to `int`.")
    return target


def _check_place(statement: Comprehension, target: Variable) -> None:
    symbol, at, indices = f"`{statement.reduction}=!`", statement.position, statement.reduction_indices
    if not target.dtype.is_integer or target.dtype.is_unsigned:
        message = f"`{target.name}` is {target.dtype}, but {symbol} gives a signed integer, -1 for an empty range"
        raise ProgramError(message, at, "Make it an int64, or leave it undeclared.")
    if any(map(is_scattering, statement.subscripts)):
        raise ProgramError(f"{symbol} cannot scatter", at, "Find the places in a temporary, and scatter that.")
    if len(indices) != 1:
        found = " and ".join(f"`{index}`" for index in indices) or "none"
        cure = "Run one index over all, as in `A(k / N, k % N)`." if indices else "Leave one index off the left side."
        raise ProgramError(f"{symbol} takes exactly one reduction index, but has {found}", at, cure)


def recurrent_target(assignment: tree.Assignment, scope: Scope) -> Variable | None:
    """The target of a recurrence. Without a declaration, its type comes from the rest of the right side."""
    name, at = assignment.target, assignment.position
    if name in scope.defined or name in BUILTINS or assignment.reduction or not _calls_target(assignment):
        return None
    if name in scope.declared:
        return scope.declared[name]

    def typed_with(dtype: DType, kind: ValueKind) -> Variable:
        trial = Resolver(replace(scope, traps=[], chains=[]), assignment.local_names)
        trial.recurrent = stand_in(Variable(name, dtype, len(assignment.subscripts), None, at), kind)
        _bind_clauses(assignment, trial)
        value = trial.value(assignment.value)
        return replace(first_value(_undeclared(assignment, value, scope), value), quotient=None)

    try:
        return typed_with(DType.INT64, ValueKind.WEAK)
    except ProgramError as error:
        with suppress(ProgramError):
            return typed_with(DType.BOOL, ValueKind.DATA)
        raise error from None


def stand_in(target: Variable, kind: ValueKind) -> tuple[Variable, Callable[[Read], Value]]:
    """For `Resolver.recurrent`, while the target's type is not known."""
    dtype = DType.INT32 if kind is ValueKind.WEAK else target.dtype
    return target, lambda read: Value(read, dtype, kind, target.position)


def _calls_target(assignment: tree.Assignment) -> bool:
    nodes = nodes_in(assignment.value, *(c.value for c in assignment.clauses if isinstance(c, tree.Binding)))
    return any(isinstance(node, tree.Invocation) and node.name == assignment.target for node in nodes)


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
        if any(flags) or isinstance(node, Index | StepName):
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


def _bind_clauses(assignment: tree.Assignment, resolver: Resolver) -> None:
    named = set()
    for clause in assignment.clauses:
        if isinstance(clause, tree.Exists):
            continue
        if clause.name in resolver.scope or clause.name in named:
            role = "has a clause" if clause.name in named else "names a tensor, a scalar, a size or a step"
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
                raise resolver.scope.unavailable(name, resolver.indices[name])


def _check_left_side(assignment: tree.Assignment, subscripts: Sequence[Expr], scope: Scope, has_shape: bool) -> None:
    name = assignment.target
    declare = f"Declare it as an output with its shape, as in `-> (float({', '.join('N' * len(subscripts))}) {name})`"
    for axis, (node, expr) in enumerate(zip(assignment.subscripts, subscripts, strict=True)):
        has_step = any(isinstance(part, StepName) for part in walk(expr))
        if has_step and not has_shape:
            message = f"`{name}` is a temporary of this block, new at each step, so no step can be its subscript"
            raise ProgramError(message, node.position, f"{declare}, or assign it before the block.")
        if has_step and assignment.reset:
            message = f"`!` resets the whole of `{name}`, and so would wipe what the other steps write"
            raise ProgramError(message, node.position, f"Reduce into a temporary, and then copy that into `{name}`.")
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
        if clause.index not in statement.reduction_indices and is_data(clause.low, clause.high):
            if statement.reduction and clause.index not in indices_of(*statement.exists):
                continue  # the trap of an idle index says it better
            message = f"the range of `{clause.index}` is data, which only that of a reduction's index may be"
            cure = "Give it the widest range, and guard the value: `j < Length(i) ? A(i, j) : 0`."
            raise ProgramError(message, positions[clause.index], cure)
        for other in indices_of(clause.low, clause.high) if clause.index in iterated else ():
            if other not in iterated:
                message = f"the range of `{clause.index}` names `{other}`, which is not a size or an iterated index"
                cure = scope.near_name(other) or f"Add the parameter `int {other}`, or use a size."
                raise ProgramError(message, positions[other], cure)
            if clause.index in statement.left_indices:
                message = f"`{clause.index}` is on the left, so its range cannot depend on the index `{other}`"
                cure = f"Give it the widest range, and guard the value: `{clause.index} <= {other} ? ... : 0`."
                raise ProgramError(message, positions[clause.index], cure)


def _check_own_reads(statement: Comprehension, is_in_block: bool) -> None:
    """In a block it may read elements that the step does not write. Proving that needs the sizes."""
    name = statement.target
    in_bounds = list(walk(*bounds_of(statement.ranges)))
    for node in (*walk(*statement.subscripts, statement.value), *in_bounds):
        if not isinstance(node, Read) or node.tensor != name:
            continue
        is_elsewhere = node.subscripts != statement.subscripts
        if node in in_bounds:
            reason = "in a bound"
        elif is_in_block and is_elsewhere:
            if not statement.reset:
                continue
            reason = "which its `!` resets"
        elif is_elsewhere or any(map(is_scattering, statement.subscripts)):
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
