"""From typed expressions back to source text: for messages, and for programs that are derived from programs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, product
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError, ProgramError
from polyevo.dsl.check.promotion import (
    Value,
    ValueKind,
    cast,
    compared,
    element,
    explicit_cast,
    first_value,
    is_narrow,
    later_value,
    literal,
    operate,
    stored,
    subscript,
)
from polyevo.dsl.check.traps import floored_operand, lossy_store
from polyevo.dsl.display import NOWHERE, syntax_of
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read
from polyevo.dsl.formatter import Naming, with_bindings
from polyevo.dsl.program import Comprehension, ForBlock, Program, Size, Variable
from polyevo.dsl.sized import PLACES
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.syntax.editing import builtins_in, edited, nodes_in, renamed, statement_roots


def program_text(program: Program, name_of: Naming | None = None) -> str:
    """Source for the program's typed tree, whatever its `source` says, with only the casts that it needs."""
    speller = Speller(program.parameters)
    variables = {variable.name: variable for variable in (*program.outputs, *program.temporaries)}
    body = [speller.assignment(statement, variables[statement.target]) for statement in program.statements]
    # A def that it called may have used a builtin that a name of its own would hide.
    taken, hidden = {parameter.name for parameter in program.parameters}, set[str]()
    for assignment in body:
        hidden |= taken & builtins_in(nodes_in(*statement_roots(assignment)))
        taken.add(assignment.target)
    names = {name: next(new for n in count(2) if (new := f"{name}_{n}") not in taken) for name in hidden}
    body = [replace(edited(a, partial(renamed, names=names)), target=names.get(a.target, a.target)) for a in body]
    body = [with_bindings(assignment, name_of) for assignment in body] if name_of else body
    parameters, outputs = (
        [speller.declaration(replace(each, name=names.get(each.name, each.name))) for each in group]
        for group in (program.parameters, program.outputs)
    )
    lines = printer.in_blocks((each, printer.statement_text(each, each.target)) for each in body)
    return printer.definition_text(program.name, parameters, outputs, lines, program.is_relaxed)


class _Spelling(NamedTuple):
    """A way to write an expression, and what the checker would make of it."""

    text: tree.Node
    value: Value

    def cast(self, dtype: DType) -> "_Spelling":
        return _Spelling(tree.Conversion(NOWHERE, (self.text,), 0, dtype), explicit_cast(self.value, dtype, NOWHERE))


def _plainest(choices: Iterable[Sequence[_Spelling]], fits: Callable[..., bool]) -> tuple[_Spelling, ...]:
    """The first choice of spellings that the type rules turn into the wanted expression."""
    for choice in product(*choices):
        try:
            if fits(*(spelling.value for spelling in choice)):
                return choice
        except ProgramError:
            continue
    raise InternalError("a typed expression has no source text")


class Speller:
    """Each node gets its spellings, the plainest first: those that leave a conversion implicit, then the cast."""

    def __init__(self, parameters: Iterable[Variable]) -> None:
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._assigned: dict[str, Variable] = {}  # as the checker would know them from the statements spelt so far
        self._spellings: dict[tuple[Expr, bool], list[_Spelling]] = {}
        self._headers: dict[ForBlock, tree.ForHeader] = {}

    def declaration(self, variable: Variable) -> str:
        if variable.dimensions is None:
            return variable.name
        declaration = tree.Declaration(NOWHERE, variable.name, variable.dtype, self._addresses(variable.dimensions))
        return printer.declaration_text(replace(declaration, is_frozen=variable.is_frozen), variable.name)

    def assignment(self, statement: Comprehension, target: Variable) -> tree.Assignment:
        """Give it the statements in order."""
        name, known = target.name, self._assigned.get(target.name)
        fixes_type = not known and target.dimensions is None
        dtype = (target.promoted_as if fixes_type else None) or target.dtype

        finds_place = statement.reduction in PLACES

        def after(value: Value) -> Variable:
            if finds_place:
                return known or target
            return first_value(target, value) if fixes_type else later_value(known or target, value)

        def fits(value: Value) -> bool:
            if finds_place:
                return compared(value) is statement.value
            counts = value.dtype is DType.BOOL and statement.reduction in ("add", "mul")
            has_type = not fixes_type or (DType.INT32 if counts else value.dtype) is dtype
            is_same = has_type and stored(value, name, dtype, statement.reduction) is statement.value
            return is_same and not lossy_store(value, after(value), NOWHERE)

        if statement.is_recurrence:
            self._assigned[name] = replace(target, quotient=None)
        spellings = self._spell(statement.value, False)
        choices = [*spellings, spellings[-1].cast(statement.value.dtype if finds_place else dtype)]
        if statement.is_recurrence and fixes_type and dtype is dtype.computed:
            choices = [each.cast(dtype) for each in spellings]  # its own reads say nothing of its type
        (value,) = _plainest([choices], fits)
        clauses: list[tree.Clause] = [
            *(tree.Interval(NOWHERE, r.index, *self._addresses([r.low, r.high])) for r in statement.ranges),
            *(tree.Exists(self._spell(read, False)[0].text) for read in statement.exists),
        ]
        left = self._addresses(statement.subscripts)
        self._assigned[name] = after(value.value)
        blocks = tuple(map(self._header, statement.blocks))
        return tree.Assignment(
            NOWHERE, name, left, statement.reduction, statement.reset, value.text, tuple(clauses), blocks=blocks
        )

    def _header(self, loop: ForBlock) -> tree.ForHeader:
        if loop not in self._headers:
            self._headers[loop] = tree.ForHeader(NOWHERE, loop.step, *self._addresses([loop.low, loop.high]))
        return self._headers[loop]

    def _addresses(self, roots: Sequence[Expr]) -> tuple[tree.Node, ...]:
        return tuple(map(self._address, roots))

    def _address(self, root: Expr) -> tree.Node:
        return _plainest([self._spell(root, True)], lambda value: subscript(value) is root)[0].text

    def _spell(self, root: Expr, inside: bool) -> list[_Spelling]:
        stack = [(root, inside)]
        while stack:
            node, within = key = stack[-1]
            operands = [(operand, within or isinstance(node, Read)) for operand in node.operands]
            if missing := [operand for operand in operands if operand not in self._spellings]:
                stack += missing
            elif stack.pop() not in self._spellings:
                self._spellings[key] = self._combine(node, [self._spellings[o] for o in operands], within)
        return self._spellings[root, inside]

    def _combine(self, node: Expr, operands: list[list[_Spelling]], inside: bool) -> list[_Spelling]:
        match node:
            case Const(dtype, number):
                number = int(number) if dtype is DType.BOOL else number
                bare = _Spelling(syntax_of(Const(DType.INT64, number), ()), literal(number, NOWHERE))
                return [bare, bare.cast(dtype)]
            case Read(tensor=name):
                # A block may read a declared output before any statement has assigned it.
                declared = Variable(name, node.dtype, len(node.subscripts), (), NOWHERE)
                tensor = self._parameters.get(name) or self._assigned.get(name, declared)
                value = element(node, tensor, name in self._parameters)
                return [_Spelling(syntax_of(node, self._addresses(node.subscripts)), value)]
            case Cast(dtype):
                whole = cast(node, dtype.computed)
                (inner,) = _plainest(operands, lambda value: explicit_cast(value, dtype, NOWHERE).expr is whole)
                return [*operands[0][-2:], inner.cast(dtype)] if dtype is dtype.computed else [inner.cast(dtype)]
            case Apply(dtype, op):
                chosen = _plainest(operands, lambda *values: _gives(op, values, inside, node))
                value = operate(op, [spelling.value for spelling in chosen], NOWHERE, inside)
                plain = _Spelling(syntax_of(node, tuple(spelling.text for spelling in chosen)), value)
                return [plain] if value.kind is ValueKind.EXACT else [plain, plain.cast(dtype)]
        constant = self._parameters.get(node.name) if isinstance(node, Size) else None
        dtype = constant.dtype if constant else DType.INT32
        return [_Spelling(syntax_of(node, ()), Value(node, dtype, ValueKind.EXACT, NOWHERE))]


def _gives(op: str, values: Sequence[Value], inside: bool, node: Expr) -> bool:
    result = operate(op, values, NOWHERE, inside)
    if floored_operand(op, values) or (is_narrow(result.dtype) and result.dtype is not node.dtype):
        return False
    # The `min` of two bools is computed in int32, and comes with its cast.
    return result.expr is node or result.expr is Cast(DType.BOOL, node)
