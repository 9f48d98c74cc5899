"""Computes a matrix product once where the gradients of several reads would each repeat it.

dE(s, t) +=! dY(s, d) * V(t, d) / Z(s)                    dY_product(s, t) +=! dY(s, d) * V(t, d)
dZ(s) +=! -dY(s, d) * V(t, d) * E(s, t) / ...      =>     dE(s, t) = dY_product(s, t) / Z(s)
                                                          dZ(s) +=! -dY_product(s, t) * E(s, t) / ...
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from polyevo.dsl.expr import Apply, Cast, Expr, Read, indices_of, walk
from polyevo.dsl.gradient.backward.transposition import Contribution, is_always_inside
from polyevo.dsl.gradient.body import Body, SymbolicNest
from polyevo.dsl.gradient.ranges import has_step, is_fixed
from polyevo.dsl.gradient.substitution import number
from polyevo.dsl.sizes.formula import ZERO
from polyevo.dsl.sizes.linear import index

_MOST_NODES = 100  # of a value that is taken apart


def with_shared_products(contributions: Sequence[Contribution], name: str, body: Body) -> list[Contribution]:
    """They are those of one nest. A product is no larger than the gradient of one of their reads."""
    result = list(contributions)
    for position in range(len(result)):
        first = result[position]
        inner = [each for each in first.ranges if each not in indices_of(*first.subscripts)]
        factors = _summed_factors(first, inner)
        kept = [each for each in first.ranges if each in indices_of(*factors) and each not in inner]
        if not _is_matrix_product(factors, kept, first, body):
            continue
        users = [at for at, each in enumerate(result) if Counter(_summed_factors(each, inner)) == Counter(factors)]
        if len(users) < 2:
            continue
        value = reduce(lambda left, right: Apply(left.dtype, "mul", (left, right)), factors)
        product = body.tensor(f"{name}_product", value.dtype, (first.ranges[each].high for each in kept))
        element, ranges = tuple(map(index, kept)), {each: first.ranges[each] for each in (*kept, *inner)}
        body.define(SymbolicNest(product, element, "add", value, ranges))
        for at in users:
            user = result[at]
            result[at] = replace(
                user,
                value=_with_sum(user.value, inner, product.read(element)),
                ranges={each: bounds for each, bounds in user.ranges.items() if each not in inner},
            )
    return result


def _summed_factors(contribution: Contribution, inner: Collection[str]) -> list[Expr]:
    """Those that name the inner indices, if nothing else does."""
    tests = (condition.test for condition in contribution.path)
    if _names(inner, *contribution.subscripts, *tests) or sum(1 for _ in walk(contribution.value)) > _MOST_NODES:
        return []
    factors, stack = list[Expr](), [contribution.value]
    while stack and len(factors) < _MOST_NODES:
        match node := stack.pop():
            case _ if not _names(inner, node):
                pass
            case Apply(op="mul" | "neg"):
                stack += reversed(node.operands)
            case Apply(op="div", arguments=(dividend, divisor)) if not _names(inner, divisor):
                stack.append(dividend)
            case _:
                factors.append(node)
    return [] if stack else factors


def _is_matrix_product(factors: Sequence[Expr], kept: Sequence[str], contribution: Contribution, body: Body) -> bool:
    ranges = contribution.ranges
    reads = [each.operand if isinstance(each, Cast) else each for each in factors]
    return (
        bool(kept)
        and all(map(is_fixed, ranges.values()))
        and all(
            low == ZERO and high.is_nonnegative() and not has_step(high) for low, high in map(ranges.__getitem__, kept)
        )
        and all(isinstance(each, Read) and is_always_inside(each, ranges, body) for each in reads)
        and not any(set(kept).issubset(indices_of(each)) for each in reads)
    )


def _with_sum(value: Expr, inner: Collection[str], total: Expr) -> Expr:
    """The total takes the first factor's place, so the other operations keep their order."""
    one = number(value.dtype, 1)

    def replaced(node: Expr, first: Expr) -> Expr:
        if not _names(inner, node):
            return node
        if not isinstance(node, Apply):
            return first
        left, *others = node.operands
        operands = (replaced(left, first), *(replaced(each, one if _names(inner, left) else first) for each in others))
        if node.op == "mul" and one in operands:
            return operands[operands[0] is one]
        return node.with_operands(operands)

    return replaced(value, total)


def _names(indices: Collection[str], *roots: Expr) -> bool:
    return any(each in indices for each in indices_of(*roots))
