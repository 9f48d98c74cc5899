"""A traced program as source: names for its tensors, indices and long values, and the clauses that it needs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from polyevo._core.dtypes import DType
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.display import NOWHERE, as_syntax
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, OpenSize, Read, rewrite, walk
from polyevo.dsl.formatter import formatted, with_bindings
from polyevo.dsl.program import Size
from polyevo.dsl.sized import Statement
from polyevo.dsl.sizes.formula import formula
from polyevo.dsl.sizes.linear import index, integer, is_affine, is_size
from polyevo.dsl.syntax import printer, tree
from polyevo.torch._lowering.program import CallStatement, TracedProgram
from polyevo.torch._lowering.subscripts import Digit, digits_in
from polyevo.torch._lowering.symbols.lengths import SymbolicFloat, SymbolicSize, exact, sizes_in
from polyevo.torch._lowering.terms import DeclaredTensor, ShapedRead, declared, typed

_WIDEST_VALUE = 50
_INDEX_NAMES = "ijklmnpq"
_ALIASES = {"float16": "half", "float32": "float", "float64": "double", "int32": "int"}


@dataclass(frozen=True)
class ProgramText:
    source: str
    sizes: dict[str, SymbolicSize]  # by their names in it
    scalars: list[SymbolicSize | SymbolicFloat]  # the parameters after the tensors: sizes that none gives, and floats


def program_text(
    program: TracedProgram,
    inputs: Sequence[DeclaredTensor],
    floats: Iterable[SymbolicFloat],
    name: str,
    frozen: Collection[DeclaredTensor],
    is_relaxed: bool,
) -> ProgramText:
    outputs = [*program.outputs.values(), *program.refusals]
    roots = [exact(extent).expr for tensor in (*inputs, *outputs) for extent in tensor.shape]
    for statement in program.statements:
        roots += [*statement.subscripts, statement.value, *(each.high for each in statement.ranges)]
    read = {node.tensor for node in walk(*roots) if isinstance(node, Read)}
    used_floats = [each for each in floats if each.name in read]
    stems = {size: f"N.{size.number}" for size in sizes_in(*roots)}
    tensors = [each.name for each in inputs] + [each.name for each in used_floats] + [each.name for each in outputs]
    calls = {each.targets: each for each in reversed(program.statements) if isinstance(each, CallStatement)}
    tensors += [each.target for each in program.statements] + [name for targets in calls for name in targets]
    names = _distinct_names([*stems.values(), *tensors])
    sizes = {size: names[stem] for size, stem in stems.items()}
    given = {exact(extent).expr for tensor in inputs for extent in tensor.shape}
    passed = [size for size in sizes if size not in given]

    def declaration(tensor: DeclaredTensor) -> str:
        shape = tuple(_syntax(exact(extent).expr, sizes) for extent in tensor.shape)
        written = tree.Declaration(NOWHERE, "", tensor.dtype, shape, is_frozen=tensor in frozen)
        return printer.declaration_text(written, names[tensor.name])

    scalars = [declared(stems[size], DType.INT64, ()) for size in passed]
    scalars += [declared(each.name, DType.FLOAT64, ()) for each in used_floats]
    texts = {call.callee.source: call.callee.name for call in reversed(calls.values())}
    callees = {text: f"called{n}_{own}" for n, (text, own) in enumerate(texts.items(), 1)}
    body = [
        _call(each, callees[each.callee.source], names, sizes)
        if isinstance(each, CallStatement)
        else _assignment(each, names, sizes)
        for each in program.statements
        if not isinstance(each, CallStatement) or calls[each.targets] is each
    ]
    source = formatted(name, map(declaration, [*inputs, *scalars]), map(declaration, outputs), body, is_relaxed)
    by_name = {own: SymbolicSize(formula(size)) for size, own in sizes.items()}
    defs = [re.sub(r"\bdef\s+\w+", f"def {own}", text, count=1) for text, own in callees.items()]
    source = "\n\n".join(each.rstrip() for each in (*defs, _with_aliases(source)))
    return ProgramText(source, by_name, [*(by_name[sizes[s]] for s in passed), *used_floats])


def _with_aliases(text: str) -> str:
    return re.sub(rf"(?<!def )\b({'|'.join(_ALIASES)})\b", lambda found: _ALIASES[found[0]], text)


def _distinct_names(tensors: Iterable[str]) -> dict[str, str]:
    counts, names = Counter[str](), {}
    for tensor in dict.fromkeys(tensors):
        counts[stem := tensor.partition(".")[0]] += 1
        names[tensor] = stem + (str(counts[stem]) if counts[stem] > 1 else "")
    return names


def _call(
    call: CallStatement, callee: str, tensors: Mapping[str, str], sizes: Mapping[OpenSize, str]
) -> tree.Assignment:
    arguments = tuple(
        tree.Name(NOWHERE, (), 0, tensors[each.tensor]) if isinstance(each, Read) else _syntax(each, sizes)
        for each in call.value.operands
    )
    targets = ", ".join(tensors[each] for each in call.targets)
    return tree.Assignment(NOWHERE, targets, (), None, False, tree.Invocation(NOWHERE, arguments, 0, callee))


def _assignment(statement: Statement, tensors: Mapping[str, str], sizes: Mapping[OpenSize, str]) -> tree.Assignment:
    """Values that repeat or are long go into its `where` clauses."""
    by_name = {each.name: each for each in digits_in(*statement.subscripts, statement.value)}
    digits = (by_name[each.index] for each in statement.ranges)
    indices = {each: _INDEX_NAMES[n] if n < len(_INDEX_NAMES) else f"i{n}" for n, each in enumerate(digits)}

    def named(node: Expr) -> Expr:
        if isinstance(node, Read):
            return Read(node.dtype, tensors[node.tensor], node.subscripts, NOWHERE)
        return index(indices[node]) if isinstance(node, Digit) else _checked_if_not_affine(node)

    *left, value = (_syntax(rewrite(root, named), sizes) for root in (*statement.subscripts, typed(statement.value)))
    clauses = tuple(
        tree.Interval(NOWHERE, name, as_syntax(integer(0)), _syntax(exact(digit.extent).expr, sizes))
        for digit, name in indices.items()
        if not _is_inferred(digit, statement)
    )
    serials = count()

    def name_of(node: tree.Node, written: tree.Node, uses: int) -> str | None:
        if node is value or _is_on_indices(node) or not node.operands:
            return None
        if isinstance(node, tree.Invocation) and node.name not in BUILTINS:
            return None
        width = len(_with_aliases(printer.expression_text(written)))
        is_short_cast = isinstance(node, tree.Conversion) and width < _WIDEST_VALUE // 2
        return f"t{next(serials)}" if not is_short_cast and (uses > 1 or width > _WIDEST_VALUE) else None

    target, reduction = tensors[statement.target], statement.reduction
    assignment = tree.Assignment(NOWHERE, target, tuple(left), reduction, statement.reset, value, clauses)
    return with_bindings(assignment, name_of)


def _syntax(root: Expr, sizes: Mapping[OpenSize, str]) -> tree.Node:
    return as_syntax(rewrite(root, lambda node: Size(DType.INT64, sizes[node]) if isinstance(node, OpenSize) else node))


def _checked_if_not_affine(node: Expr) -> Expr:
    """An open size may multiply or divide an index only through a cast. The kernel then checks such a subscript."""
    is_scaling = isinstance(node, Apply) and node.op in ("mul", "div", "mod") and all(map(is_affine, node.operands))
    if is_scaling and not is_affine(node) and sizes_in(node):
        return node.with_operands(tuple(each if is_size(each) else Cast(DType.INT64, each) for each in node.operands))
    return node


def _is_on_indices(node: tree.Node) -> bool:
    """Whether it is arithmetic on indices and numbers alone."""
    if isinstance(node, tree.Operation):
        return node.symbol in ("+", "-", "*", "/", "%") and all(map(_is_on_indices, node.operands))
    return isinstance(node, tree.Name | tree.Number)


def _is_inferred(digit: Digit, statement: Statement) -> bool:
    """Whether its reads all run through whole dimensions, and no guard on subscripts makes that doubtful."""
    nodes = walk(*statement.subscripts, statement.value)
    tested = (each for node in nodes if isinstance(node, Apply) and node.op in COMPARISONS for each in node.operands)
    if any(is_affine(each) and not isinstance(each, Const) for each in tested):
        return False
    reads = (node for node in walk(statement.value) if isinstance(node, ShapedRead))
    uses = {use for each in reads for use in zip(each.subscripts, each.shape, strict=True) if _steps_by(use[0], digit)}
    return uses == {(digit, digit.extent)}


def _steps_by(subscript: Expr, digit: Index) -> bool:
    """Other than through a value that is read or cast."""
    if isinstance(subscript, Apply) and subscript.op != "select":
        return any(_steps_by(each, digit) for each in subscript.operands)
    return subscript is digit
