"""A def as its callers see it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.calls.generics import Actual, TypeBinding, binding_for
from polyevo.dsl.check.promotion import Value, ValueKind, is_narrow, stored
from polyevo.dsl.check.traps import lossy_store
from polyevo.dsl.program import Program, Variable
from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import edited_headers, visible_targets
from polyevo.dsl.syntax.editing import edited, rewritten

_INNER_CALLS_KEPT = 7  # besides the outermost: more would not be shown, and every read is hashed with them


@dataclass(frozen=True, eq=False)
class BoundDef:
    """A def at one binding, expanded and checked."""

    definition: tree.Definition
    program: Program
    leading_sizes: tuple[str, ...] = ()

    @cached_property
    def variables(self) -> dict[str, Variable]:
        program = self.program
        return {each.name: each for each in (*program.parameters, *program.outputs, *program.temporaries)}

    @cached_property
    def portable(self) -> tree.Definition:
        """With its builtins, `inf` and `nan` as nodes that no name of a caller's can hide."""
        definition = self.definition
        inputs, sizes = {parameter.name for parameter in definition.parameters}, set(self.program.size_names)
        statements = []
        for statement, visible in zip(definition.statements, visible_targets(definition), strict=True):
            others = sizes | statement.local_names | {header.step for header in statement.blocks}
            statements.append(edited(statement, partial(_fixed, tensors=(inputs, visible), others=others)))
        in_sizes = partial(_fixed, tensors=(inputs,), others=sizes)
        parameters, outputs = (
            tuple(replace(each, dimensions=tuple(rewritten(d, in_sizes) for d in each.dimensions)) for each in group)
            for group in (definition.parameters, definition.outputs)
        )
        body = tuple(edited_headers(statements, in_sizes))
        return replace(definition, parameters=parameters, outputs=outputs, statements=body)


@dataclass(frozen=True, eq=False)
class CallableDef:
    definition: tree.Definition  # as written
    bound: Callable[[TypeBinding], BoundDef]
    why_no_function: str | None  # None for a function of values

    def check_arity(self, call: tree.Invocation) -> None:
        names = [parameter.name for parameter in self.definition.parameters]
        if len(call.operands) != len(names):
            wanted = f"{len(names)} argument{'s' * (len(names) != 1)}"
            message = f"`{call.name}` takes {wanted}, but is given {len(call.operands)}"
            raise ProgramError(message, call.position, f"Write `{call.name}({', '.join(names)})`.")

    def bound_at(self, call: tree.Invocation, actuals: Sequence[Actual]) -> BoundDef:
        def fault(at: int, message: str) -> ProgramError:
            cure = "Tensors must match in type, rank and sizes. Make one that does in an earlier statement."
            return ProgramError(message, call.operands[at].position, cure)

        try:
            binding = binding_for(self.definition, actuals, fault)
        except ProgramError as error:
            if error.position is not self.definition.position:
                raise
            raise ProgramError(error.message, call.position, error.cure) from None
        try:
            return self.bound(binding)
        except ProgramError as error:
            raise ProgramError(error.message, called_from(error.position, call.position), error.cure) from None


def _fixed(node: tree.Node, tensors: Sequence[Container[str]], others: Container[str]) -> tree.Node:
    match node:
        case tree.Invocation(name=name) | tree.Name(name=name) if any(name in group for group in tensors):
            return node
        case tree.Invocation(name=name) if name in BUILTINS:
            return tree.BuiltinCall(node.position, node.operands, node.nesting, name)
        case tree.Name(name=name) if name in tree.NAMED_NUMBERS and name not in others:
            return tree.Number(node.position, (), 0, float(name))
    return node


def called_from(position: Position, call: Position) -> Position:
    callers = (*position.callers[:_INNER_CALLS_KEPT], call)
    return Position(position.line, position.column, position.text, position.filename, callers)


def scalar_actual(value: Value) -> Actual:
    return Actual(value.dtype, 0, value.kind is ValueKind.WEAK)


def check_argument(value: Value, parameter: Variable) -> None:
    """A scalar converts as in a store."""
    try:
        stored(value, parameter.name, parameter.dtype, None)
    except ProgramError as error:
        cure = f"Cast the argument, if that is meant: `{parameter.dtype}(...)`."
        raise ProgramError(error.message, error.position, cure) from None
    if trap := lossy_store(value, parameter, value.position):
        raise trap


def as_stored(node: tree.Node, value: Value, variable: Variable) -> tree.Node:
    """What a read of `variable` would give, once `node` were stored in it."""
    dtype = variable.dtype
    is_plain = value.kind is ValueKind.DATA and not value.in_double and not value.quotient
    if is_plain and value.dtype is dtype is dtype.computed and not is_narrow(dtype):
        return node
    return tree.Conversion(node.position, (node,), 0, dtype)
