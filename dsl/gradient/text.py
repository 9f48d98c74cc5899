"""From steps to source: without what no output needs, with names for repeated values, and with few clauses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import NOWHERE, expr_text
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, indices_of, walk
from polyevo.dsl.formatter import formatted, needed, with_bindings
from polyevo.dsl.gradient.body import Body, Step, SymbolicTensor
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, total
from polyevo.dsl.program import Comprehension, Variable
from polyevo.dsl.sized import Range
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
) -> str:
    """Only what a range or a subscript names is a constant of the workload, so `constants` get a range of their own."""
    speller = Speller(map(_variable, parameters))
    shaped = {tensor.name for tensor in outputs}
    steps, read = needed(body.steps, shaped, lambda step: step.target.name)
    statements = []
    for step in steps:
        is_first = step.target.name not in shaped
        statement = _comprehension(step, body, is_first)
        if step is steps[-1]:  # says that these inputs are left unread on purpose
            unread = [t for t in parameters if t.name not in read and (t.shape or not t.dtype.is_integer)]
            idle = [Range(body.local_name("unused", step.ranges), ZERO.expr, total(constants))] if constants else []
            exists = tuple(tensor.read(ZERO.expr for _ in tensor.shape) for tensor in unread)
            exists += tuple(index(each.index) for each in idle if step.reduction)  # which refuses an unused index
            statement = replace(statement, ranges=(*statement.ranges, *idle), exists=exists)
        target = _variable(step.target)
        target = target if step.target in outputs else replace(target, dimensions=None)
        assignment = speller.assignment(statement, target)
        statements.append(_with_bindings(assignment, step, body))
        shaped.add(step.target.name)
    given, returned = ([speller.declaration(_variable(t)) for t in group] for group in (parameters, outputs))
    return formatted(name, given, returned, statements)


def _variable(tensor: SymbolicTensor) -> Variable:
    return Variable(tensor.name, tensor.dtype, len(tensor.shape), tuple(each.expr for each in tensor.shape), NOWHERE)


def _comprehension(step: Step, body: Body, is_first: bool) -> Comprehension:
    value, dtype = step.value, step.target.dtype
    # An index that only clauses name would not be iterated.
    named = indices_of(value, *step.subscripts)
    tests = [compare("ge", formula(index(name)), low) for name, (low, _) in step.ranges.items() if name not in named]
    value = guarded(tests, value, neutral(step.reduction, dtype))
    if is_first:  # the value fixes the type
        is_exact = value in exact_nodes([value])
        value = Cast(dtype, value) if is_exact else cast(cast(value, dtype), dtype.computed)
    inferred = _plainly_inferred(replace(step, value=value), body.tensors, has_shape=not is_first)
    ranges = tuple(
        Range(name, low.expr, high.expr) for name, (low, high) in step.ranges.items() if name not in inferred
    )
    is_update = not step.reduction or not step.reset
    return Comprehension(
        step.target.name, step.subscripts, step.reduction, not is_update, value, (), (), ranges, (), NOWHERE, {}
    )


def _plainly_inferred(step: Step, tensors: Mapping[str, SymbolicTensor], has_shape: bool) -> set[str]:
    """The indices that need no clause: each spans every dimension that it subscripts, and one of those unguarded."""
    uses = list(_reads(step))
    if has_shape:
        uses.append((step.target.name, step.subscripts, frozenset()))
    bounded, irregular = set[str](), set[str]()
    for name, subscripts, tested in uses:
        for subscript, extent in zip(subscripts, tensors[name].shape, strict=True):
            if isinstance(subscript, Index) and step.ranges[subscript.name] == Bounds(ZERO, extent):
                bounded.update({subscript.name} - tested)
            elif affine_formula(subscript) or subscript in exact_nodes([subscript]):
                irregular.update(indices_of(subscript))
    return bounded - irregular


def _reads(step: Step) -> Iterator[tuple[str, tuple[Expr, ...], frozenset[str]]]:
    """Each read, with the indices that the exact comparisons around it name."""
    stack = [(root, frozenset[str]()) for root in (step.value, *step.subscripts)]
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


def _with_bindings(assignment: tree.Assignment, step: Step, body: Body) -> tree.Assignment:
    """Each value that is written out more than once moves to a `where` clause."""
    labels = {expr_text(part): label for part, label in step.labels.items()}
    taken = set(step.ranges)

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
