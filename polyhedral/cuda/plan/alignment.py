"""Keeps vectors where the length of a row is open.

Vectors need rows that start on one. So the planner takes an open size to be a multiple of any vector's length, and a
plan that has relied on that becomes two kernels: one for the calls where it is so, and one for all others.
"""

import math
from collections.abc import Callable, Iterable, Mapping

from polyevo.dsl.expr import Apply, Expr, OpenSize, Step, walk
from polyevo.dsl.sizes.linear import Linear, is_size, linear
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES

Multiples = Mapping[OpenSize, int]  # what some open sizes are multiples of
Assumption = Callable[[OpenSize], int | None]


def hoped_for(size: OpenSize) -> int:
    is_long = not isinstance(size, Step) and size.least >= 0 and size.greatest - size.least >= VECTOR_BYTES
    return VECTOR_BYTES if is_long else 1


def divisor_of(form: Linear[Expr], assumed: Assumption = hoped_for) -> int:
    """A number that divides every value of a sum."""

    def of_atom(atom: Expr) -> int:
        match atom:
            case OpenSize():
                return assumed(atom) or 1
            case Apply(op="min" | "max" | "mul" as op, arguments=arguments):
                divisors = [divisor_of(linear(each), assumed) for each in arguments]
                return math.prod(divisors) if op == "mul" else math.gcd(*divisors)
        return 1

    return math.gcd(form.constant, *(factor * of_atom(atom) for atom, factor in form.terms))


def multiples_for(needs: Iterable[tuple[Linear[Expr], int]]) -> Multiples:
    """What makes each sum a multiple of its number, where anything can. A stride's innermost size is enough."""
    multiples: dict[OpenSize, int] = {}
    for form, lanes in sorted(needs, key=lambda need: (-need[1], len(_sizes_in(need[0])))):
        if divisor_of(form, multiples.get) % lanes and divisor_of(form) % lanes == 0:
            multiples = dict.fromkeys(_sizes_in(form), lanes) | multiples
    return multiples


def _sizes_in(form: Linear[Expr]) -> list[OpenSize]:
    """Of a subscript times a stride, those of the stride."""
    strides = (
        atom.arguments[1] if isinstance(atom, Apply) and atom.op == "mul" and not is_size(atom) else atom
        for atom, _ in form.terms
    )
    return [node for node in walk(*strides) if isinstance(node, OpenSize) and hoped_for(node) > 1]
