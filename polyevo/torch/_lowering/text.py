"""A traced program as source: names for its tensors, indices and long values, and the clauses that it needs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.display import NOWHERE, as_syntax
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr, Index, Read, rewrite, walk
from polyevo.dsl.formatter import formatted, with_bindings
from polyevo.dsl.sized import Statement, Tensor
from polyevo.dsl.sizes.linear import index, integer, is_affine
from polyevo.dsl.syntax import printer, tree
from polyevo.torch._lowering.program import TracedProgram
from polyevo.torch._lowering.subscripts import Digit, digits_in
from polyevo.torch._lowering.terms import ShapedRead, typed

_WIDEST_VALUE = 50
_INDEX_NAMES = "ijklmnpq"
_ALIASES = {"float16": "half", "float32": "float", "float64": "double", "int32": "int"}


def program_text(program: TracedProgram, inputs: Sequence[Tensor], name: str) -> str:
    outputs = [*program.outputs.values(), *program.refusals]
    names = _distinct_names(
        [*(each.name for each in (*inputs, *outputs)), *(each.target for each in program.statements)]
    )

    def declaration(tensor: Tensor) -> str:
        shape = tuple(as_syntax(integer(extent)) for extent in tensor.shape)
        return printer.declaration_text(tree.Declaration(NOWHERE, "", tensor.dtype, shape), names[tensor.name])

    body = [_assignment(statement, names) for statement in program.statements]
    return _with_aliases(formatted(name, map(declaration, inputs), map(declaration, outputs), body)).rstrip()


def _with_aliases(text: str) -> str:
    return re.sub(rf"(?<!def )\b({'|'.join(_ALIASES)})\b", lambda found: _ALIASES[found[0]], text)


def _distinct_names(tensors: Iterable[str]) -> dict[str, str]:
    counts, names = Counter[str](), {}
    for tensor in dict.fromkeys(tensors):
        counts[stem := tensor.partition(".")[0]] += 1
        names[tensor] = stem + (str(counts[stem]) if counts[stem] > 1 else "")
    return names


def _assignment(statement: Statement, tensors: Mapping[str, str]) -> tree.Assignment:
    """Values that repeat or are long go into its `where` clauses."""
    by_name = {each.name: each for each in digits_in(*statement.subscripts, statement.value)}
    digits = (by_name[each.index] for each in statement.ranges)
    indices = {each: _INDEX_NAMES[n] if n < len(_INDEX_NAMES) else f"i{n}" for n, each in enumerate(digits)}

    def named(node: Expr) -> Expr:
        if isinstance(node, Read):
            return Read(node.dtype, tensors[node.tensor], node.subscripts, NOWHERE)
        return index(indices[node]) if isinstance(node, Digit) else node

    *left, value = (as_syntax(rewrite(root, named)) for root in (*statement.subscripts, typed(statement.value)))
    clauses = tuple(
        tree.Interval(NOWHERE, name, as_syntax(integer(0)), as_syntax(integer(digit.extent)))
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
