"""Type parameters and `...`: what binds them, and the def that a binding gives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import Error, ProgramError
from polyevo.dsl.check.promotion import Value, ValueKind, common_type
from polyevo.dsl.expr import Const
from polyevo.dsl.limits import MAX_RANK
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import edited_headers
from polyevo.dsl.syntax.editing import FreshNames, all_nodes, edited, nodes_in, rewritten, statement_roots


class TypeBinding(NamedTuple):
    types: tuple[DType, ...] = ()  # of the type parameters, in their order
    leading: int = 0  # the number of dimensions that `...` stands for


class Actual(NamedTuple):
    """As much of an argument as a binding depends on."""

    dtype: DType
    rank: int
    is_literal: bool = False


def has_dots(nodes: Sequence[tree.Node]) -> bool:
    return bool(nodes) and isinstance(nodes[0], tree.Dots)


def has_leading(definition: tree.Definition) -> bool:
    return any(has_dots(parameter.dimensions) for parameter in definition.parameters)


def check_generics(definition: tree.Definition) -> None:
    """The rules that no binding changes."""
    for count, name in enumerate(definition.type_parameters):
        if name in definition.type_parameters[:count]:
            raise ProgramError(f"the type parameter `{name}` is declared twice", definition.position, "Remove one.")
        if all(parameter.type_parameter != name for parameter in definition.parameters):
            message = f"no parameter of `{definition.name}` has the type `{name}`, so nothing binds it"
            raise ProgramError(message, definition.position, f"Give a parameter that type, or remove `{name}`.")
    tensors = {each.name for each in definition.parameters}.union(*(each.targets for each in definition.statements))
    for node in all_nodes(definition):
        if isinstance(node, tree.Dots) and not has_leading(definition):
            message = "no parameter has `...` in its shape, so this stands for nothing"
            raise ProgramError(message, node.position, "Begin an input's shape with it: `float(..., N) X`.")
        if isinstance(node, tree.Invocation) and has_dots(node.operands) and node.name not in tensors:
            message = f"`...` stands for subscripts, but `{node.name}` is not a tensor"
            raise ProgramError(message, node.position, "Read a tensor with it, as in `X(..., i)`.")


def binding_for(
    definition: tree.Definition, actuals: Sequence[Actual], fault: Callable[[int, str], Error]
) -> TypeBinding:
    """Checks each argument's rank, and each tensor's type. `fault` makes the error for the argument at a position."""
    leading: tuple[int, str] | None = None  # and the parameter that says so
    by_tensors: dict[str, tuple[DType, str]] = {}
    for at, (parameter, actual) in enumerate(zip(definition.parameters, actuals, strict=True)):
        subject, rank, origin = f"`{parameter.name}` of `{definition.name}`", len(parameter.dimensions), ""
        if has_dots(parameter.dimensions):
            leading = leading or (max(actual.rank - rank + 1, 0), parameter.name)
            rank += leading[0] - 1
            origin = " or more" if leading[1] == parameter.name else f", since `{leading[1]}` fixes `...`"
        if actual.rank != rank:
            raise fault(at, f"{subject} must have rank {rank}{origin}, but has rank {actual.rank}")
        if not rank:
            continue
        dtype, origin = parameter.dtype, ""
        if parameter.type_parameter:
            dtype, binder = by_tensors.setdefault(parameter.type_parameter, (actual.dtype, parameter.name))
            origin = f", since `{binder}` fixes `{parameter.type_parameter}`"
        if actual.dtype is not dtype:
            raise fault(at, f"{subject} must have the type {dtype}{origin}, but has {actual.dtype}")
    types = (
        by_tensors[name][0] if name in by_tensors else _of_scalars(name, definition, actuals)
        for name in definition.type_parameters
    )
    return TypeBinding(tuple(types), leading[0] if leading else 0)


def _of_scalars(name: str, definition: tree.Definition, actuals: Sequence[Actual]) -> DType:
    """They are promoted like operands."""
    at, kinds = definition.position, (ValueKind.DATA, ValueKind.WEAK)
    given = (a for parameter, a in zip(definition.parameters, actuals, strict=True) if parameter.type_parameter == name)
    values = [Value(Const(actual.dtype, 0), actual.dtype, kinds[actual.is_literal], at) for actual in given]
    return common_type(values, at, counts_bools=False)


def with_binding(definition: tree.Definition, binding: TypeBinding) -> tuple[tree.Definition, tuple[str, ...]]:
    """The def without type parameters and `...`, and the names of its leading sizes."""
    types = dict(zip(definition.type_parameters, binding.types, strict=True))
    fresh = FreshNames(definition)
    sizes, indices = (tuple(fresh.take(f"{stem}{axis}") for axis in range(binding.leading)) for stem in "Ll")

    def spliced(nodes: tuple[tree.Node, ...], names: tuple[str, ...]) -> tuple[tree.Node, ...]:
        if not has_dots(nodes):
            return nodes
        if (rank := len(names) + len(nodes) - 1) > MAX_RANK:
            message = f"with {len(names)} leading dimensions this has rank {rank}, above the limit of {MAX_RANK}"
            raise ProgramError(message, nodes[0].position, "Merge dimensions that are always used together.")
        return (*(tree.Name(nodes[0].position, (), 0, name) for name in names), *nodes[1:])

    def bound(node: tree.Node) -> tree.Node:
        if isinstance(node, tree.GenericConversion):
            return tree.Conversion(node.position, node.operands, node.nesting, types[node.type_parameter])
        return replace(node, operands=spliced(node.operands, indices)) if has_dots(node.operands) else node

    def declaration(each: tree.Declaration) -> tree.Declaration:
        dimensions = spliced(tuple(rewritten(node, bound) for node in each.dimensions), sizes)
        dtype = types[each.type_parameter] if each.type_parameter else each.dtype
        return replace(each, dtype=dtype, dimensions=dimensions, type_parameter=None)

    def statement(each: tree.Assignment) -> tree.Assignment:
        new, at = edited(each, bound), each.position
        reads = (node for node in nodes_in(*statement_roots(each)) if isinstance(node, tree.Invocation))
        if has_dots(each.subscripts) and not any(has_dots(r.operands) and r.name != each.target for r in reads):
            zero = tree.Number(at, (), 0, 0)
            ranges = (tree.Interval(at, i, zero, tree.Name(at, (), 0, n)) for i, n in zip(indices, sizes, strict=True))
            new = replace(new, clauses=(*new.clauses, *ranges))
        return replace(new, subscripts=spliced(new.subscripts, indices), equivalent=spliced(new.equivalent, indices))

    plain = replace(
        definition,
        parameters=tuple(map(declaration, definition.parameters)),
        outputs=tuple(map(declaration, definition.outputs)),
        statements=tuple(edited_headers(map(statement, definition.statements), bound)),
        type_parameters=(),
    )
    return plain, sizes
