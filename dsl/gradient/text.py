"""From steps to source: without what no output needs, with names for repeated values, and with few clauses."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import cast
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, indices_of, walk
from polyevo.dsl.gradient.body import NOWHERE, Body, Step, Tensor
from polyevo.dsl.gradient.substitution import compare, guarded, neutral, total
from polyevo.dsl.program import Comprehension, Variable
from polyevo.dsl.sized import Range
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.formula import ZERO, affine_formula, formula
from polyevo.dsl.sizes.linear import exact_nodes, index
from polyevo.dsl.syntax import printer, tree
from polyevo.dsl.unparse import Speller

_WIDTH = 112


def program_text(
    name: str, body: Body, parameters: Sequence[Tensor], outputs: Sequence[Tensor], constants: Sequence[Expr] = ()
) -> str:
    """Only what a range or a subscript names is a constant of the workload, so `constants` get a range of their own."""
    speller = Speller(map(_variable, parameters))
    shaped = {tensor.name for tensor in outputs}
    steps, read = _needed(body.steps, shaped)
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
        statements.append(_statement_text(_with_bindings(assignment, step, body)))
        shaped.add(step.target.name)
    given, returned = ([speller.declaration(_variable(t)) for t in group] for group in (parameters, outputs))
    signature, _, rest = printer.definition_text(name, given, returned, statements).partition("\n")
    return "\n".join([*_wrapped(re.split(r"(?<= )(?=->|(?:bool|u?int\d+|b?float\d+)\b)", signature), "        "), rest])


def _variable(tensor: Tensor) -> Variable:
    return Variable(tensor.name, tensor.dtype, len(tensor.shape), tuple(each.expr for each in tensor.shape), NOWHERE)


def _needed(steps: Sequence[Step], outputs: set[str]) -> tuple[list[Step], set[str]]:
    """The steps that lead to the outputs, and the tensors that those name."""
    live, kept = set(outputs), []
    for step in reversed(steps):
        if step.target.name in live:
            kept.append(step)
            live.update(node.tensor for node in walk(step.value, *step.subscripts) if isinstance(node, Read))
    return kept[::-1], live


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


def _plainly_inferred(step: Step, tensors: Mapping[str, Tensor], has_shape: bool) -> set[str]:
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
    order = _distinct([*assignment.subscripts, assignment.value])
    uses = Counter(order[operand] for node in set(order.values()) for operand in node.operands)
    labels = {expr_text(part): label for part, label in step.labels.items()}
    taken, bindings = set(step.ranges), []
    written: dict[tree.Node, tree.Node] = {}
    for node in dict.fromkeys(order.values()):
        new = replace(node, operands=tuple(written[order[operand]] for operand in node.operands))
        if uses[node] > 1 and not _is_short(new):
            name = body.local_name(labels.get(printer.expression_text(new), "t"), taken)
            taken.add(name)
            bindings.append(tree.Binding(NOWHERE, name, new))
            new = tree.Name(NOWHERE, (), 0, name)
        written[node] = new
    return replace(
        assignment,
        subscripts=tuple(written[order[subscript]] for subscript in assignment.subscripts),
        value=written[order[assignment.value]],
        clauses=(*bindings, *assignment.clauses),
    )


def _distinct(roots: Sequence[tree.Node]) -> dict[tree.Node, tree.Node]:
    """For each node, operands first, the first node with the same text."""
    first: dict[object, tree.Node] = {}
    found: dict[tree.Node, tree.Node] = {}
    stack = list(reversed(roots))
    while stack:
        node = stack[-1]
        if missing := [operand for operand in node.operands if operand not in found]:
            stack += reversed(missing)
            continue
        own = [repr(value) for name, value in vars(stack.pop()).items() if name not in ("position", "operands")]
        found[node] = first.setdefault((type(node), *own, *(found[operand] for operand in node.operands)), node)
    return found


def _is_short(node: tree.Node) -> bool:
    """A name, a number, or one call or prefix on those."""
    is_infix = isinstance(node, tree.Operation) and len(node.operands) > 1
    return not is_infix and not any(operand.operands for operand in node.operands)


def _statement_text(assignment: tree.Assignment) -> str:
    text = printer.statement_text(assignment, assignment.target)
    if len(text) <= _WIDTH:
        return text
    head, _, clauses = text.partition(" where ")
    lines = _wrapped(re.split(r"(?<= )(?=[-+*?:&|][&|]? )", head), "    ")
    if clauses:
        lines += _wrapped(re.split(r"(?<=, )(?=\w+ (?:=|in) |exists )", f"    where {clauses}"), "          ")
    return "\n    ".join(lines)


def _wrapped(pieces: Sequence[str], indent: str) -> list[str]:
    """Lines that break between pieces, and by preference outside all brackets."""
    lines, start = list[str](), 0
    depths = [0, *accumulate(piece.count("(") - piece.count(")") for piece in pieces)]
    ends = [0, *accumulate(map(len, pieces))]
    while start < len(pieces):
        prefix = indent if start else ""
        last = max(bisect_right(ends, ends[start] + _WIDTH - len(prefix)) - 1, start + 1)
        end = last if last == len(pieces) else min(range(last, (start + last) // 2, -1), key=depths.__getitem__)
        lines.append(prefix + "".join(pieces[start:end]).rstrip())
        start = end
    return lines
