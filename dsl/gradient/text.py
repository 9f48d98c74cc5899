"""From nests to source: without what no output needs, with names for repeated values, and with few clauses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import NOWHERE, expr_text
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, indices_of, walk
from polyevo.dsl.formatter import formatted, with_bindings
from polyevo.dsl.gradient.body import Body, SymbolicLoop, SymbolicNest, SymbolicTensor, live_nests
from polyevo.dsl.gradient.ranges import is_fixed
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, total
from polyevo.dsl.program import Comprehension, ForBlock, Variable
from polyevo.dsl.sized import PLACES, Range
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.formula import ZERO, affine_formula, formula
from polyevo.dsl.sizes.linear import exact_nodes, index
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.unparse import Speller


def program_text(
    name: str,
    body: Body,
    parameters: Sequence[SymbolicTensor],
    outputs: Sequence[SymbolicTensor],
    constants: Sequence[Expr] = (),
    is_relaxed: bool = False,
) -> str:
    """Only what a range or a subscript names is a constant of the workload, so `constants` get a range of their own."""
    speller = Speller(map(_variable, parameters))
    shaped = {tensor.name for tensor in outputs}
    read = set(shaped)
    nests = list(_with_blocks(live_nests(body.nests, read), ()))
    statements: list[tree.Assignment] = []
    for nest, blocks in nests:
        statement = replace(_comprehension(nest, body, is_first=nest.target.name not in shaped), blocks=blocks)
        if len(statements) == len(nests) - 1:  # says that these inputs are left unread on purpose
            unread = [t for t in parameters if t.name not in read and (t.shape or not t.dtype.is_integer)]
            idle = [Range(body.local_name("unused", nest.ranges), ZERO.expr, total(constants))] if constants else []
            exists = tuple(tensor.read(ZERO.expr for _ in tensor.shape) for tensor in unread)
            exists += tuple(index(each.index) for each in idle if nest.reduction)  # which refuses an unused index
            statement = replace(statement, ranges=(*statement.ranges, *idle), exists=exists)
        target = _variable(nest.target)
        target = target if nest.target in outputs else replace(target, dimensions=None)
        assignment = speller.assignment(statement, target)
        statements.append(_with_bindings(assignment, nest, body))
        shaped.add(nest.target.name)
    given, returned = ([speller.declaration(_variable(t)) for t in group] for group in (parameters, outputs))
    return formatted(name, given, returned, statements, is_relaxed)


def _with_blocks(
    items: Sequence[SymbolicNest | SymbolicLoop], around: tuple[ForBlock, ...]
) -> Iterator[tuple[SymbolicNest, tuple[ForBlock, ...]]]:
    for item in items:
        if isinstance(item, SymbolicNest):
            yield item, around
        else:
            loop = ForBlock(item.step.number, item.step.name, item.bounds.low.expr, item.bounds.high.expr, (), NOWHERE)
            yield from _with_blocks(item.nests, (*around, loop))


def _variable(tensor: SymbolicTensor) -> Variable:
    return Variable(tensor.name, tensor.dtype, len(tensor.shape), tuple(each.expr for each in tensor.shape), NOWHERE)


def _comprehension(nest: SymbolicNest, body: Body, is_first: bool) -> Comprehension:
    value, dtype = nest.value, nest.target.dtype
    # An index that only clauses name would not be iterated.
    named = indices_of(value, *nest.subscripts)
    tests = [compare("ge", formula(index(name)), low) for name, (low, _) in nest.ranges.items() if name not in named]
    value = guarded(tests, value, neutral(nest.reduction, dtype))
    if is_first and nest.reduction not in PLACES:  # the value fixes the type
        is_exact = value in exact_nodes([value])
        value = Cast(dtype, value) if is_exact else cast(cast(value, dtype), dtype.computed)
    inferred = _plainly_inferred(replace(nest, value=value), body.tensors, has_shape=not is_first)
    ranges = tuple(
        Range(name, low.expr, high.expr) for name, (low, high) in nest.ranges.items() if name not in inferred
    )
    is_update = not nest.reduction or not nest.reset
    statement = Comprehension(
        nest.target.name, nest.subscripts, nest.reduction, not is_update, value, (), (), ranges, (), NOWHERE, {}
    )
    return replace(statement, is_recurrence=is_first and nest.is_recurrence)


def _plainly_inferred(nest: SymbolicNest, tensors: Mapping[str, SymbolicTensor], has_shape: bool) -> set[str]:
    """The indices that need no clause: each spans every dimension that it subscripts, and one of those unguarded."""
    if not all(map(is_fixed, nest.ranges.values())):
        return set()
    uses = [use for use in _reads(nest) if use[0] != nest.target.name]  # which inference may pass over
    if has_shape:
        uses.append((nest.target.name, nest.subscripts, frozenset()))
    bounded, irregular = set[str](), set[str]()
    for name, subscripts, tested in uses:
        for subscript, extent in zip(subscripts, tensors[name].shape, strict=True):
            if isinstance(subscript, Index) and nest.ranges[subscript.name] == Bounds(ZERO, extent):
                bounded.update({subscript.name} - tested)
            elif affine_formula(subscript) or subscript in exact_nodes([subscript]):
                irregular.update(indices_of(subscript))
    return bounded - irregular


def _reads(nest: SymbolicNest) -> Iterator[tuple[str, tuple[Expr, ...], frozenset[str]]]:
    """Each read, with the indices that the exact comparisons around it name."""
    stack = [(root, frozenset[str]()) for root in (nest.value, *nest.subscripts)]
    exact, seen = exact_nodes(root for root, _ in stack), set(stack)
    while stack:
        node, tested = stack.pop()
        if isinstance(node, Read):
            yield node.tensor, node.subscripts, tested
        inner = tested
        if isinstance(node, Apply) and node.op in ("select", "and", "or"):
            tests = [each for each in walk(node.operands[0]) if each.dtype is DType.BOOL and isinstance(each, Apply)]
            inner = tested.union(indices_of(*(each for each in tests if exact.issuperset(each.operands))))
        fresh = {(operand, inner if position else tested) for position, operand in enumerate(node.operands)} - seen
        seen |= fresh
        stack += fresh


def _with_bindings(assignment: tree.Assignment, nest: SymbolicNest, body: Body) -> tree.Assignment:
    """Each value that is written out more than once moves to a `where` clause."""
    labels = {expr_text(part): label for part, label in nest.labels.items()}
    taken = set(nest.ranges)

    def name_of(node: tree.Node, written: tree.Node, uses: int) -> str | None:
        if uses < 2 or _is_short(written):
            return None
        taken.add(name := body.local_name(labels.get(printer.expression_text(written), "t"), taken))
        return name

    return with_bindings(assignment, name_of)


def _is_short(node: tree.Node) -> bool:
    """A name, a number, or one call or prefix on those."""
    is_infix = isinstance(node, tree.Operation) and len(node.operands) > 1
    return not is_infix and not any(operand.operands for operand in node.operands)
