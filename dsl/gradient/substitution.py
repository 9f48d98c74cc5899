"""Builds and edits typed expressions, so that each is again one that the checker could have made from text."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, rewrite
from polyevo.dsl.folding import INTEGER_OPERATORS, to_integer
from polyevo.dsl.gradient.ranges import is_affine_bound, pieces
from polyevo.dsl.sized import Reduction, identity
from polyevo.dsl.sizes.bounding import Bounds, Ranges, least
from polyevo.dsl.sizes.formula import Formula, affine_formula, formulas_in

TRUE = Const(DType.BOOL, True)
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


def normalized(root: Expr, rule: Callable[[Expr], Expr] = lambda node: node) -> Expr:
    """`rule` applied to each node, with exact arithmetic in its normal form and conditions on numbers decided."""

    def tidy(node: Expr) -> Expr:
        node = _folded(rule(node))
        found = formulas_in(node).get(node) if node.dtype is DType.INT64 else None
        return found.expr if found else node

    return rewrite(root, tidy)


def substituted(root: Expr, values: Mapping[Expr, Formula]) -> Expr:
    """All the atoms replaced at once."""
    return normalized(root, lambda node: values[node].expr if node in values else node) if values else root


def _folded(node: Expr) -> Expr:
    match node:
        case Cast(dtype, Const(DType.INT64, value)) if dtype.is_float:
            return Const(dtype, float(value))
        case Cast(dtype, Const(DType.INT64, value)) if dtype is not DType.INT64:
            number = to_integer(value, dtype)
            return Const(dtype, bool(number) if dtype is DType.BOOL else number)
        case Apply(op=op, arguments=(Const(DType.INT64, a), Const(DType.INT64, b))) if op in COMPARISONS:
            return Const(DType.BOOL, INTEGER_OPERATORS[op](a, b))
    return node


def compare(op: str, left: Formula, right: Formula) -> Expr:
    return _folded(Apply(DType.BOOL, op, (left.expr, right.expr)))


def within(value: Formula, interval: Bounds) -> list[Expr]:
    lows, highs = pieces(interval.low, "max"), pieces(interval.high, "min")
    return [*(compare("ge", value, low) for low in lows), *(compare("lt", value, high) for high in highs)]


def negation(condition: Expr) -> Expr:
    match condition:
        case Apply(op="not", arguments=(operand,)):
            return operand
        case Apply(op=op, arguments=arguments) if op in _OPPOSITES and not arguments[0].dtype.is_float:
            return Apply(DType.BOOL, _OPPOSITES[op], arguments)
    return Apply(DType.BOOL, "not", (condition,))


def conjuncts(conditions: Iterable[Expr]) -> Iterator[Expr]:
    """The terms of `&&`, in the order of their evaluation."""
    stack = list(conditions)[::-1]
    while stack:
        condition = stack.pop()
        if isinstance(condition, Apply) and condition.op == "and":
            stack += reversed(condition.arguments)
        else:
            yield condition


def undecided(conditions: Iterable[Expr], ranges: Ranges, given: Sequence[Expr] = ()) -> list[Expr]:
    """The terms that do not provably hold all over the ranges, or wherever a `given` inequality does."""
    known = [margin for margin in map(_margin, given) if margin]
    ranges = {name: interval for name, interval in ranges.items() if all(map(is_affine_bound, interval))}

    def holds(condition: Expr) -> bool:
        if (margin := _margin(condition)) is None:
            return condition is TRUE
        return least(margin, ranges).is_nonnegative() or any((margin - each).is_nonnegative() for each in known)

    terms = [condition for condition in dict.fromkeys(conjuncts(conditions)) if not holds(condition)]
    margins = {margin: term for term in terms if (margin := _margin(term))}
    if len(margins) < len(terms):
        return terms  # their order may protect a read
    return [term for own, term in margins.items() if not any(_is_weaker(own, other) for other in margins)]


def _is_weaker(margin: Formula, other: Formula) -> bool:
    return margin != other and (margin - other).is_nonnegative()


def _margin(condition: Expr) -> Formula | None:
    """What is at least 0 exactly where an affine inequality holds."""
    if not isinstance(condition, Apply) or condition.op not in ("lt", "le", "gt", "ge"):
        return None
    left, right = map(affine_formula, condition.arguments)
    if left is None or right is None:
        return None
    return (left - right if condition.op in ("gt", "ge") else right - left) - (condition.op in ("lt", "gt"))


def number(dtype: DType, value: float) -> Expr:
    return Const(dtype, float(value) if dtype.is_float else bool(value) if dtype is DType.BOOL else int(value))


def neutral(reduction: Reduction | None, dtype: DType) -> Expr:
    return number(dtype.computed, identity(reduction or "add", dtype))


def guarded(conditions: Sequence[Expr], value: Expr, otherwise: Expr | None = None) -> Expr:
    """`value` where all the conditions hold, and 0 or `otherwise` elsewhere."""
    if not conditions:
        return value
    condition = reduce(lambda a, b: Apply(DType.BOOL, "and", (a, b)), conditions)
    return Apply(value.dtype, "select", (condition, value, otherwise or number(value.dtype, 0)))


def total(values: Iterable[Expr]) -> Expr:
    def add(left: Expr, right: Expr) -> Expr:
        if isinstance(right, Apply) and right.op == "neg":
            return Apply(left.dtype, "sub", (left, *right.arguments))
        return Apply(left.dtype, "add", (left, right))

    counted = Counter(values).items()
    return reduce(add, (v if n == 1 else Apply(v.dtype, "mul", (number(v.dtype, n), v)) for v, n in counted))
