"""Sums of products that temporaries make asymptotically cheaper.

Y(i) +=! A(i, j) * B(j, k) * X(k)       =>      YPart(j) +=! B(j, k) * X(k)
                                                Y(i) +=! A(i, j) * YPart(j)
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, walk
from polyevo.dsl.program import Comprehension, Variable
from polyevo.dsl.sized import Range, Statement, data_indices
from polyevo.dsl.sizes.linear import has_steps, index, integer
from polyevo.polyhedral.ir.guards import intervals_of
from polyevo.polyhedral.ir.nodes import cast, indices_of
from polyevo.tuner.advisor.finding import Finding
from polyevo.tuner.advisor.subject import Subject, factors_of, finding, over_a_common_divisor, reads_in

_LEAST_GAIN = 2
_MOST_SEARCHED = 8  # indices whose every order is tried; of more, the cheapest goes first
_MOST_FACTORS = 64

Scope = frozenset[str]  # the indices that a factor varies with


@dataclass(frozen=True)
class _ContractionOrder:
    steps: tuple[Scope, ...]  # the indices that each temporary sums over
    operations: int


def cheaper_orders(subject: Subject) -> Iterator[Finding]:
    for number in filter(subject.statements.__contains__, subject.facts.parallelism):
        written, statement, count = subject.written(number), subject.statements[number], subject.counts[number]
        value = written.value
        is_widened = isinstance(value, Cast) and (value.operand.dtype, value.dtype) == (DType.FLOAT32, DType.FLOAT64)
        product, divisor = over_a_common_divisor(value.operands[0] if is_widened else value, written)
        factors = [cast(value.dtype, factor) for factor in factors_of(product)]
        given = {clause.index for clause in written.ranges}
        # A temporary would change what is inferred for a range that moves with a step.
        is_moving = any(has_steps(each.low, each.high) for each in statement.ranges if each.index not in given)
        if written.reduction != "add" or not 2 <= len(factors) <= _MOST_FACTORS or is_moving:
            continue
        present = math.prod(count.extents.values()) * len(factors)
        plan = _best_plan(written, statement, count.extents, factors)
        if not plan.steps or plan.operations * _LEAST_GAIN > present:
            continue
        rewrite = _rewritten(subject, number, plan, factors, divisor)
        if rewrite or written.position.callers:
            yield finding(
                "product-order",
                "warning",
                written.position,
                f"{present * count.steps:,} operations",
                f"this product of {len(factors)} factors runs over all of ({', '.join(count.extents)}) at "
                f"once, in {present * count.steps:,} operations; "
                f"summing in steps takes {plan.operations * count.steps:,}",
                "Keep the partial sums in a temporary:"
                if len(plan.steps) == 1
                else "Keep the partial sums in temporaries:",
                rewrite,
            )


def _best_plan(
    written: Comprehension, statement: Statement, extents: Mapping[str, int], factors: Sequence[Expr]
) -> _ContractionOrder:
    """Sums out one index at a time, from the factors that vary with it, where that leaves out some other index."""
    spans = intervals_of(statement).indices
    unbounded = data_indices(statement.ranges) | {
        each.index for each in statement.ranges if has_steps(each.low, each.high)
    }
    varying = unbounded | {each.index for each in statement.ranges if indices_of(each.low) | indices_of(each.high)}
    bounding = {name for each in statement.ranges for name in indices_of(each.low) | indices_of(each.high)}
    to_the_end = frozenset({*written.left_indices, *varying, *bounding})
    # A temporary is a box from 0. It may hold more of a varying range than is read, if computing that is safe.
    subscripts = [indices_of(each) for read in reads_in(*factors) for each in read.subscripts]
    unstorable = unbounded | {name for name in extents if spans[name][0] != 0}
    unstorable |= {name for name in varying if any(name in each and len(each) > 1 for each in subscripts)}

    def points(scope: Scope) -> int:
        return math.prod(extents[name] for name in scope)

    @cache
    def best(scopes: tuple[Scope, ...]) -> _ContractionOrder:
        everything = to_the_end.union(*scopes)
        plans, options = [_ContractionOrder((), points(everything) * len(scopes))], []
        for name in sorted(everything - to_the_end):
            taken, rest = [each for each in scopes if name in each], [each for each in scopes if name not in each]
            spanned = frozenset().union(*taken)
            kept = spanned & to_the_end.union(*rest)
            if points(spanned) < points(everything) > points(everything - (spanned - kept)) and not kept & unstorable:
                options.append((points(spanned) * len(taken), spanned - kept, (*rest, kept)))
        options.sort(key=lambda option: option[0])
        for cost, summed, remaining in options if len(everything - to_the_end) <= _MOST_SEARCHED else options[:1]:
            after = best(tuple(sorted(remaining, key=sorted)))
            plans.append(_ContractionOrder((summed, *after.steps), cost + after.operations))
        return min(plans, key=lambda plan: plan.operations)

    return best(tuple(map(indices_of, factors)))


def _rewritten(
    subject: Subject, number: int, plan: _ContractionOrder, factors: Sequence[Expr], divisor: Expr | None
) -> str | None:
    """None where the language has no spelling for it."""
    program, written = subject.program, subject.written(number)
    target = next(each for each in (*program.outputs, *program.temporaries) if each.name == written.target)
    dtype = target.dtype.computed
    # Partial sums that count as 16-bit are for a target that takes its type from this statement.
    for promoted_as in dict.fromkeys((None, target.promoted_as or target.dtype)):
        statements = _statements(subject, number, plan, factors, dtype)
        if divisor is not None:
            quotient = Apply(dtype, "div", (statements[-1].value, cast(dtype, divisor)))
            statements[-1] = replace(statements[-1], value=quotient)
        partials = [
            Variable(each.target, dtype, len(each.subscripts), None, each.position, promoted_as=promoted_as)
            for each in statements[:-1]
        ]
        if text := subject.spelt(number, statements, partials):
            return text
    return None


def _statements(
    subject: Subject, number: int, plan: _ContractionOrder, factors: Sequence[Expr], dtype: DType
) -> list[Comprehension]:
    written, statement = subject.written(number), subject.statements[number]
    spans, names = intervals_of(statement).indices, subject.new_names(f"{written.target}Part")
    shapes = {name: tensor.shape for name, tensor in subject.sized.tensors.items()}
    statements = []
    for summed, name in zip(plan.steps, names, strict=False):
        taken = [factor for factor in factors if indices_of(factor) & summed]
        kept = [each for each in spans if each in frozenset().union(*map(indices_of, taken)) - summed]
        subscripts = tuple(map(index, kept))
        fixed = [clause for clause in written.ranges if not indices_of(clause.low) | indices_of(clause.high)]
        partial = replace(written, target=name, subscripts=subscripts, reset=True, ranges=tuple(fixed))
        statements.append(_of_factors(partial, taken, spans, shapes))
        shapes[name] = tuple(spans[each][1] + 1 for each in kept)
        read = Read(dtype, name, subscripts, written.position)
        at, rest = factors.index(taken[0]), [factor for factor in factors if factor not in taken]
        factors = [*rest[:at], read, *rest[at:]]
    return [*statements, _of_factors(written, factors, spans, shapes)]


def _of_factors(
    statement: Comprehension,
    factors: Sequence[Expr],
    spans: Mapping[str, tuple[int, int]],
    shapes: Mapping[str, tuple[int, ...]],
) -> Comprehension:
    """The statement with these factors, and with a clause for each index that inference might give another range."""
    value = reduce(lambda left, right: Apply(left.dtype, "mul", (left, right)), factors)
    used = indices_of(value).union(*map(indices_of, statement.subscripts))
    clauses = {clause.index: clause for clause in statement.ranges if clause.index in used}
    unguarded = [
        factor
        for factor in factors
        if not any(isinstance(node, Apply) and node.op in ("select", "and", "or") for node in walk(factor))
    ]
    inferred = {
        subscript.name
        for read in reads_in(*unguarded)
        for subscript, extent in zip(read.subscripts, shapes[read.tensor], strict=True)
        if isinstance(subscript, Index) and spans[subscript.name] == (0, extent - 1)
    }
    used = used.union(*(indices_of(clause.low) | indices_of(clause.high) for clause in clauses.values()))
    for name, (low, high) in spans.items():
        if name in used and name not in inferred:
            clauses.setdefault(name, Range(name, integer(low), integer(high + 1)))
    return replace(statement, value=value, ranges=tuple(clauses.values()), exists=())
