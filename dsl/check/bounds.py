"""What may stand in a dimension, and in the bounds of a range or a block."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from polyevo._core.errors import ProgramError
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.promotion import subscript
from polyevo.dsl.check.scope import Resolver
from polyevo.dsl.expr import BIT_OPERATORS, Apply, Cast, Expr, Index, Read, indices_of, walk
from polyevo.dsl.program import StepName
from polyevo.dsl.sized import Range
from polyevo.dsl.sizes.linear import keeps_affine
from polyevo.dsl.syntax import tree


def size_expression(node: tree.Node, resolver: Resolver, budget: OperationBudget) -> Expr:
    """A dimension, or a bound of a block: one that needs no data."""
    root = _integer(node, resolver, budget)
    for part in walk(root):
        if isinstance(part, Read) or part.dtype.is_float:
            raise ProgramError(
                "a size, or a bound of a block, can only be computed from sizes, integer scalars and integer literals",
                part.position if isinstance(part, Read) else node.position,
                "For a number that depends on data, take the greatest, and guard the values: `t < Count ? A(t) : 0`.",
            )
    _check_affine(root, node, resolver, allows_data=False)
    return root


def range_bound(node: tree.Node, resolver: Resolver, budget: OperationBudget) -> Expr:
    """A bound in a `where` clause, which may also read integer tensors."""
    root = _integer(node, resolver, budget)
    for part in walk(root):
        if part.dtype.is_float or (isinstance(part, Read) and not part.dtype.is_integer):
            raise ProgramError(
                "a bound can only be computed from indices, sizes, integer literals and integer tensors",
                part.position if isinstance(part, Read) else node.position,
                "Store it in a temporary first: `Length(i) = int(...)`.",
            )
    _check_affine(root, node, resolver, allows_data=True)
    return root


def is_data(*bounds: Expr) -> bool:
    """Whether a range is known only as the kernel runs."""
    nodes = list(walk(*bounds))
    wrapped = walk(*filter(_wraps, nodes))
    return any(isinstance(node, Read) for node in nodes) or any(isinstance(node, Index | StepName) for node in wrapped)


def _wraps(node: Expr) -> bool:
    return isinstance(node, Cast) or (isinstance(node, Apply) and node.op in BIT_OPERATORS)


def ragged_indices(ranges: Sequence[Range]) -> set[str]:
    """Those whose bounds are data, or name an index whose bounds are. The ranges are in dependence order."""
    found: set[str] = set()
    for each in ranges:
        if is_data(each.low, each.high) or found.intersection(indices_of(each.low, each.high)):
            found.add(each.index)
    return found


def in_dependence_order(ranges: Sequence[Range], resolver: Resolver) -> tuple[Range, ...]:
    by_index = {clause.index: clause for clause in ranges}
    try:
        order = TopologicalSorter({clause.index: indices_of(clause.low, clause.high) for clause in ranges})
        return tuple(by_index[index] for index in order.static_order() if index in by_index)
    except CycleError as cycle:
        index = cycle.args[1][0]
        message = f"the range of `{index}` depends on itself"
        raise ProgramError(message, resolver.indices[index], "Bound it by sizes, or by another index.") from None


def _integer(node: tree.Node, resolver: Resolver, budget: OperationBudget) -> Expr:
    root = subscript(resolver.value(node, in_subscript=True))
    budget.spend([root], node.position)
    return root


def _check_affine(root: Expr, node: tree.Node, resolver: Resolver, allows_data: bool) -> None:
    """Whatever is not data must be affine in indices and steps, but for `min` and `max`."""
    varying: dict[Expr, str] = {}  # and a name that each varies with
    faults: dict[Expr, str] = {}
    data: set[Expr] = set()
    for part in walk(root):
        names = [varying[operand] for operand in part.operands if operand in varying]
        if isinstance(part, Read) or data.intersection(part.operands) or (allows_data and names and _wraps(part)):
            data.add(part)
        elif isinstance(part, Index | StepName):
            varying[part] = part.name
        elif names:
            varying[part] = names[0]
            is_extreme = isinstance(part, Apply) and part.op in ("min", "max")
            is_affine = is_extreme or keeps_affine(part, [operand in varying for operand in part.operands])
            if not is_affine or any(operand in faults for operand in part.operands):
                faults[part] = names[0]
    if name := faults.get(root):
        cure = "Give the widest range, and guard the value: `j < i * i ? A(j) : 0`."
        message = f"this is not affine in `{name}`, which is not a size or an integer scalar"
        raise ProgramError(message, node.position, resolver.scope.near_name(name) or cure)
