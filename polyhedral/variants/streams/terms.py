"""Derives from a sum's term how a block's partial sum is corrected once the reductions that it needs are known.

Each factor of the term must be one of these, or need none of those reductions:

    exp(k * (A(t) - Top)), with Top the extreme of A    a block takes its own, and `exp(k * (Own - Top))` corrects that
    1 / Top                                             likewise, with `Own / Top`
    any other without t, such as 1 / Z                  it waits for the end
    X(t) - Mean, if all are of this kind                a block subtracts its own mean, as in Chan's merge of variances
"""

from dataclasses import dataclass, field
from functools import reduce

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, walk
from polyevo.polyhedral.ir.nodes import constant, indices_of, replace_nodes
from polyevo.polyhedral.variants.margins import is_number

_MOST_DEVIATIONS = 4
_DEEPEST = 40  # of a term's operators

Summand = tuple[int, frozenset[tuple[str, Expr]], Expr]  # its sign, what multiplies or divides it, and itself


@dataclass(frozen=True)
class TermContext:
    """What a term may depend on, in the names of its own statement."""

    reduced: frozenset[str]
    late: frozenset[str]  # the tensors that are known only after the pass
    shifting: frozenset[str]  # those of them that follow from an extreme alone, and so keep the terms in range
    extreme: Expr | None = None  # the read of it
    compared: Expr | None = None  # what it is the extreme of

    def is_late(self, node: Expr) -> bool:
        return _reads_any(node, self.late)

    def varies(self, node: Expr) -> bool:
        return not self.reduced.isdisjoint(indices_of(node))


@dataclass
class Derived:
    context: TermContext
    summed: Expr | None = None  # the term, without the factors that wait
    weights: list[Expr] = field(default_factory=list)  # its exponentials
    divisions: int = 0  # by the extreme
    waiting: list[tuple[str, Expr]] = field(default_factory=list)  # with "mul" or "div"
    deviations: list[tuple[Expr, Expr]] = field(default_factory=list)  # each value, and what is subtracted from it

    @property
    def is_exact(self) -> bool:
        """Whether the stream has an infinity or a NaN exactly where the program as written does."""
        difference = [self.context.compared, self.context.extreme]
        is_shifted = any(isinstance(n, Apply) and list(n.arguments) == difference for n in walk(*self.weights))
        return self.weights == [self.summed] and is_shifted and not self.waiting

    def corrections(self, old: Expr, new: Expr) -> list[Expr]:
        """The factors that turn a sum for one value of the extreme into the sum for another."""
        extreme, compared = self.context.extreme, self.context.compared
        shifts = [replace_nodes(each, {compared: old, extreme: new}) for each in self.weights if extreme and compared]
        return shifts + [Apply(old.dtype, "div", (old, new))] * self.divisions

    def finished(self, total: Expr) -> Expr:
        return reduce(lambda value, each: Apply(value.dtype, each[0], (value, each[1])), self.waiting, total)


class _Underivable(Exception):
    pass


def derived(term: Expr, context: TermContext) -> Derived | None:
    result = Derived(context)
    try:
        result.summed = _summed(term, result, 0) or constant(term.dtype, 1)
    except _Underivable:
        return None
    if result.deviations:
        is_pure = _factor_count(result.summed) == len(result.deviations)
        return result if is_pure and 1 < len(result.deviations) <= _MOST_DEVIATIONS else None
    return result


def _summed(node: Expr, result: Derived, depth: int) -> Expr | None:
    """What stays in the sum of one factor. None stands for 1."""
    context = result.context
    if depth > _DEEPEST:
        raise _Underivable
    if not context.varies(node) and not _reads_any(node, context.shifting):
        if context.is_late(node) or result.deviations:
            result.waiting.append(("mul", node))
            return None
        return node
    match node:
        case Apply(op="sub", arguments=(value, center)) if _is_deviation(value, center, context):
            result.deviations.append((value, center))
        case Apply(op="sub", arguments=(center, value)) if _is_deviation(value, center, context):
            result.deviations.append((value, center))
            result.waiting.append(("mul", constant(node.dtype, -1)))
        case Apply(op="mul", arguments=(left, right)):
            kept = [each for side in (left, right) if (each := _summed(side, result, depth + 1))]
            return node.with_operands(tuple(kept)) if len(kept) == 2 else next(iter(kept), None)
        case _ if not context.is_late(node):
            pass
        case Apply(op="pow", arguments=(base, Const(value=2 | 3 | 4 as power))):
            product = reduce(lambda left, right: Apply(node.dtype, "mul", (left, right)), [base] * int(power))
            return _summed(product, result, depth + 1)
        case Apply(op="neg", arguments=(operand,)):
            result.waiting.append(("mul", constant(node.dtype, -1)))
            return _summed(operand, result, depth + 1)
        case Apply(op="div", arguments=(left, right)):
            return _quotient(_summed(left, result, depth + 1), right, result)
        case Apply(op="select", arguments=(test, then, other)) if not context.is_late(test) and is_number(other, 0):
            return node.with_operands((test, _summed(then, result, depth + 1) or constant(node.dtype, 1), other))
        case _:
            result.weights.append(_weight(node, context))
    return node


def _quotient(dividend: Expr | None, divisor: Expr, result: Derived) -> Expr | None:
    context = result.context
    if not context.varies(divisor) and not _reads_any(divisor, context.shifting):
        result.waiting.append(("div", divisor))
        return dividend
    if divisor is context.extreme:
        result.divisions += 1
    elif context.is_late(divisor):
        raise _Underivable
    return Apply(divisor.dtype, "div", (dividend or constant(divisor.dtype, 1), divisor))


def _is_deviation(value: Expr, center: Expr, context: TermContext) -> bool:
    return not context.is_late(value) and context.is_late(center) and not context.varies(center)


def _factor_count(node: Expr) -> int:
    """Of a product of differences, and 0 for anything else."""
    match node:
        case Apply(op="mul", arguments=(left, right)):
            counts = _factor_count(left), _factor_count(right)
            return sum(counts) if all(counts) else 0
    return isinstance(node, Apply) and node.op == "sub"


def _weight(node: Expr, context: TermContext) -> Expr:
    """The exponential under a factor's roundings."""
    dtype = node.dtype
    while isinstance(node, Cast) and node.operand.dtype.is_float:
        node = node.operand
    if not isinstance(node, Apply) or node.op not in ("exp", "exp2") or node.dtype is not dtype:
        raise _Underivable
    match _summands(node.arguments[0], context, 0):
        case [(sign, scale, first), (other_sign, other_scale, second)] if sign != other_sign and scale == other_scale:
            if {first, second} == {context.compared, context.extreme}:
                return node
    raise _Underivable


def _summands(node: Expr, context: TermContext, depth: int) -> list[Summand]:
    def inner(operand: Expr, sign: int = 1, scale: tuple[str, Expr] | None = None) -> list[Summand]:
        found = _summands(operand, context, depth + 1)
        if len(found) > 2 or any(scale in each[1] for each in found):
            raise _Underivable
        return [(sign * own, scales | {scale} if scale else scales, each) for own, scales, each in found]

    def is_scale(operand: Expr) -> bool:
        return not context.varies(operand) and not context.is_late(operand)

    match None if node in (context.compared, context.extreme) or depth > _DEEPEST else node:
        case Apply(op="add" | "sub" as op, arguments=(left, right)):
            return inner(left) + inner(right, 1 if op == "add" else -1)
        case Apply(op="neg", arguments=(operand,)):
            return inner(operand, -1)
        case Apply(op="mul" | "div" as op, arguments=(operand, scale)) if is_scale(scale):
            return inner(operand, scale=(op, scale))
        case Apply(op="mul", arguments=(scale, operand)) if is_scale(scale):
            return inner(operand, scale=("mul", scale))
    return [(1, frozenset(), node)]


def _reads_any(node: Expr, tensors: frozenset[str]) -> bool:
    return any(isinstance(each, Read) and each.tensor in tensors for each in walk(node))
