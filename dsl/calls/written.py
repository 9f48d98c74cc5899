"""A def as it is written, and the checked programs that it stands for."""

from collections.abc import Mapping
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo.dsl.calls.callee import BoundDef, CallableDef
from polyevo.dsl.calls.expansion import expand_calls
from polyevo.dsl.calls.generics import TypeBinding, has_leading, with_binding
from polyevo.dsl.calls.graph import too_large
from polyevo.dsl.check.budget import OperationBudget
from polyevo.dsl.check.definition import check
from polyevo.dsl.check.scope import OtherDefs
from polyevo.dsl.formatter import formatted
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.syntax.blocks import with_distinct_temporaries
from polyevo.dsl.syntax.editing import all_nodes, builtins_in
from polyevo.dsl.syntax.parser import parse

# Pairs of bindings that differ in type and in rank. A fault that both of a pair show alike is one at every binding.
_TRIALS = (((DType.FLOAT32, 1), (DType.FLOAT64, 2)), ((DType.INT32, 1), (DType.INT64, 2)))


class WrittenDef:
    def __init__(
        self, definition: tree.Definition, source: str, callees: Mapping[str, CallableDef], others: OtherDefs
    ) -> None:
        """`callees` are the defs that it uses."""
        self.definition, self.name, self.source = definition, definition.name, source
        self._callees, self._others = callees, others
        self._bound: dict[TypeBinding, BoundDef] = {}

    def bound(self, binding: TypeBinding, budget: OperationBudget | None = None) -> BoundDef:
        if binding not in self._bound:
            self._bound.setdefault(binding, self._checked(binding, budget or OperationBudget()))
        return self._bound[binding]

    def _checked(self, binding: TypeBinding, budget: OperationBudget) -> BoundDef:
        plain, sizes = with_binding(self.definition, binding) if is_generic(self.definition) else (self.definition, ())
        if self._callees:
            plain = expand_calls(plain, self._callees, self._others)
        is_as_written, plain = plain is self.definition, with_distinct_temporaries(plain)
        program = check(plain, self.source, budget, self._others)
        return BoundDef(
            plain, program if is_as_written else replace(program, source=_source(plain, program.canonical)), sizes
        )


class GenericDef(WrittenDef):
    """One with type parameters or `...`. Each binding of them gives a program of its own."""

    @property
    def type_parameters(self) -> tuple[str, ...]:
        return self.definition.type_parameters

    @property
    def has_leading(self) -> bool:
        return has_leading(self.definition)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.definition.parameters)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.definition.outputs)

    def check_any_binding(self) -> None:
        """Raise now what every use would, such as a misspelt name."""
        for pair in _TRIALS:
            faults = []
            for dtype, leading in pair:
                try:
                    self.bound(TypeBinding((dtype,) * len(self.type_parameters), leading * self.has_leading))
                    return
                except ProgramError as fault:
                    faults.append(fault)
            if str(faults[0]) == str(faults[1]):
                raise faults[0]


def is_generic(definition: tree.Definition) -> bool:
    return bool(definition.type_parameters) or has_leading(definition)


def _source(plain: tree.Definition, canonical: str) -> str:
    """One def that loads to the same program, as whatever stores a kernel needs."""
    if _hides_a_builtin(plain):
        source = canonical.replace("def f(", f"def {plain.name}(", 1)
    else:
        parameters, outputs = (
            [printer.declaration_text(each, each.name) for each in group] for group in (plain.parameters, plain.outputs)
        )
        source = formatted(plain.name, parameters, outputs, plain.statements, plain.is_relaxed)
    try:
        parse(source, None)
    except ProgramError as error:
        raise too_large(plain, f"is past a limit: {error.message}") from None
    return source.rstrip()


def _hides_a_builtin(plain: tree.Definition) -> bool:
    """Whether a name of the caller's is that of a builtin, `inf` or `nan`, which a callee uses."""
    own = {each.name for each in plain.parameters} | {each.target for each in plain.statements}
    own.update(node.name for node in all_nodes(plain) if isinstance(node, tree.Name))
    return not own.isdisjoint(builtins_in(all_nodes(plain)))
