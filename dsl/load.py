"""From a file's content to its checked programs."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo.dsl.calls.callee import CallableDef
from polyevo.dsl.calls.generics import TypeBinding, check_generics
from polyevo.dsl.calls.graph import uses_of
from polyevo.dsl.calls.written import GenericDef, WrittenDef, is_generic
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.scope import OtherDefs
from polyevo.dsl.limits import MAX_RANK
from polyevo.dsl.program import Program
from polyevo.dsl.syntax.near_misses import suggestion
from polyevo.dsl.syntax.parser import parse
from polyevo.dsl.syntax.source import decode
from polyevo.dsl.syntax.tree import TYPE_NAMES

__all__ = [
    "GenericDef",
    "bind_definition",
    "leading_count",
    "load_definitions",
    "load_programs",
    "type_binding",
    "type_named",
]

_Size = TypeVar("_Size")


def load_definitions(
    source: str | bytes, filename: str | None = None, stored: bool = False
) -> dict[str, Program | GenericDef]:
    """Each def by name, in the order of the text. Raises `ProgramError` for the first fault.

    A `stored` text may be older than a rule that refuses it. It loads, and `specialize` raises the refusal.
    """
    text = decode(source, filename, stored)
    definitions = parse(text, filename)
    uses, budget = uses_of(definitions), OperationBudget()
    order = {name: number for number, name in enumerate(uses)}
    callable_defs: dict[str, CallableDef] = {}
    loaded: dict[str, Program | GenericDef] = {}
    for definition in definitions:
        check_generics(definition)
        name, kind = definition.name, GenericDef if is_generic(definition) else WrittenDef
        callees = {callee: callable_defs[callee] for callee in uses[name].callees}
        written = kind(definition, text[slice(*definition.span)], callees, OtherDefs(order, order[name]))
        if isinstance(written, GenericDef):
            if not stored:
                written.check_any_binding()
            loaded[name] = written
        else:
            loaded[name] = program = written.bound(TypeBinding(), budget).program
            if program.refusal and not stored:
                raise program.refusal
        callable_defs[name] = CallableDef(definition, written.bound, uses[name].why_no_function)
    return loaded


def load_programs(source: str | bytes, filename: str | None = None, stored: bool = False) -> dict[str, Program]:
    """The defs that are not generic."""
    loaded = load_definitions(source, filename, stored)
    return {name: program for name, program in loaded.items() if isinstance(program, Program)}


def bind_definition(
    definition: Program | GenericDef, types: Mapping[str, object] | None = None, leading: Sequence[_Size] | None = None
) -> tuple[Program, dict[str, _Size]]:
    """The program for these types and these leading sizes, and those sizes by name."""
    if isinstance(definition, Program):
        if types or leading:
            raise ArgumentError(f"{definition.name} is not generic, so it takes neither types nor leading sizes")
        return definition, {}
    bound = definition.bound(type_binding(definition, types, leading))
    if bound.program.refusal:
        raise bound.program.refusal
    return bound.program, dict(zip(bound.leading_sizes, leading or (), strict=True))


def type_binding(definition: GenericDef, types: object, leading: object) -> TypeBinding:
    """Raises `ArgumentError` for what is missing or unknown."""
    name, parameters = definition.name, definition.type_parameters
    types = {} if types is None else types
    if not isinstance(types, Mapping):
        raise ArgumentError(f'types must be a dict such as {{"T": "float32"}}, but it is a {type(types).__name__}')
    for given in types:
        if given not in parameters:
            raise ArgumentError(f"{name} has no type parameter {given}; it has: {', '.join(parameters) or 'none'}")
    if missing := [parameter for parameter in parameters if parameter not in types]:
        raise ArgumentError(
            f"{name} is generic, and needs `types` to give {', '.join(missing)} a type, such as float32"
        )
    count = leading_count(name, definition.has_leading, leading)
    return TypeBinding(tuple(type_named(types[parameter], parameter) for parameter in parameters), count)


def leading_count(name: str, has_leading: bool, leading: object) -> int:
    if leading is None and has_leading:
        raise ArgumentError(f"{name} needs `leading`: the sizes that `...` stands for, none or more")
    leading = () if leading is None else leading
    if not isinstance(leading, tuple | list) or len(leading) > MAX_RANK:
        raise ArgumentError(
            f"leading must be a list of at most {MAX_RANK} sizes, such as [8, 16], but it is {leading!r:.60}"
        )
    if leading and not has_leading:
        raise ArgumentError(f"{name} has no `...`, so it takes no leading sizes")
    return len(leading)


def type_named(given: object, subject: str) -> DType:
    """From a name in the language, or from a type of NumPy's, PyTorch's or another library's."""
    name = given.__name__ if isinstance(given, type) else str(getattr(given, "name", given)).rpartition(".")[2]
    if isinstance(given, DType) or name in TYPE_NAMES:
        return given if isinstance(given, DType) else TYPE_NAMES[name]
    hint = suggestion(name, TYPE_NAMES) or f"The types are {', '.join(DType)}."
    raise ArgumentError(f"the type of {subject} is {name:.60}, which the language does not have. {hint}")
