"""Proofs about formulas that are at least 0. A proof may fail on what is true, but never succeeds on what is false."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Step
from polyevo.dsl.sizes.formula import Formula, Monomial, formula, term_order
from polyevo.dsl.sizes.linear import Intervals, has_steps, is_size

MAX_INEQUALITIES = 128  # past this many, a proof gives up


@dataclass(frozen=True, eq=False)
class BoundedStep(Step):
    """A step that knows its block, so that what holds inside the block can be proved."""

    bounds: tuple[Expr, ...] = ()  # low and high
    name: str = ""


def is_never_negative(size: Formula) -> bool:
    """Throughout the ranges of its open sizes."""
    if size.number is not None:
        return size.number >= 0
    if are_contradictory([-size - 1]):
        return True
    # The facts of a minimum bound it from above. From below, each of its operands has to do.
    return bool(choices := size.choices) and all(map(is_never_negative, choices))


def are_contradictory(inequalities: Iterable[Formula]) -> bool:
    """Whether they cannot all be at least 0."""
    return any(row.constant < 0 and not row.terms for row in _eliminated(inequalities, lambda atoms: True) or ())


def are_satisfiable(inequalities: Iterable[Formula]) -> bool:
    """Whether `are_contradictory` finds nothing, at whichever values the open sizes are fixed."""
    rows = _eliminated(inequalities, lambda atoms: bool(Formula.of(atoms).indices))
    return rows is None or all(map(is_never_negative, rows))


def conditions_on_sizes(inequalities: Iterable[Formula]) -> set[Formula] | None:
    """What is at least 0 wherever some values of the indices and steps satisfy them. None if that is too much work."""
    return _eliminated(inequalities, lambda atoms: bool(Formula.of(atoms).indices) or has_steps(*atoms))


def _eliminated(inequalities: Iterable[Formula], is_unknown: Callable[[Monomial], bool]) -> set[Formula] | None:
    """Fourier-Motzkin elimination of some of the terms. It stops at a contradiction, and gives None past its limit."""
    rows, unknowns = set[Formula](), set[Monomial]()
    pending = list(inequalities)
    while pending:
        rows.add(row := _tightened(pending.pop()))
        for atoms, _ in row.terms:
            if atoms not in unknowns and is_unknown(atoms):
                unknowns.add(atoms)
                pending += _facts(atoms)
    while not any(row.constant < 0 and not row.terms for row in rows):
        sides: dict[Monomial, tuple[list[tuple[Formula, int]], list[tuple[Formula, int]]]] = {}
        for row in rows:
            for atoms, factor in row.terms:
                if atoms in unknowns:
                    sides.setdefault(atoms, ([], []))[factor < 0].append((row, abs(factor)))
        if not sides:
            break
        lower, upper = sides[min(sides, key=lambda atoms: (math.prod(map(len, sides[atoms])), term_order(atoms)))]
        if len(lower) * len(upper) > MAX_INEQUALITIES:
            return None
        rows -= {row for row, _ in lower + upper}
        rows |= {_tightened(a * m + b * n) for (a, n), (b, m) in product(lower, upper)}
    return rows


def _facts(atoms: Monomial) -> Iterator[Formula]:
    """What is at least 0 by the meaning of a term. A constant that is known by its name alone is presumed positive."""
    term = Formula(((atoms, 1),))
    if is_size(term.expr):
        low, high = Intervals({}).of(term.expr)
        yield from (term - low, -term + high) if (low, high) != DType.INT64.limits else ()
    elif term.is_nonnegative(presuming=True):
        yield term
    if isinstance(step := term.expr, BoundedStep):
        yield from (term - formula(step.bounds[0]), formula(step.bounds[1]) - 1 - term)
    if len(atoms) > 1 or not isinstance(atom := atoms[0], Apply) or atom.op not in ("div", "mod", "min", "max"):
        return
    left, right = map(formula, atom.arguments)
    if atom.op in ("min", "max"):
        yield from ((each - term) * (1 if atom.op == "min" else -1) for each in (left, right))
    elif (divisor := right.number or 0) > 0:
        rest = left - (term if atom.op == "div" else left // divisor) * divisor
        yield from (rest, -rest + (divisor - 1)) if atom.op == "div" else (rest - term, term - rest)


def _tightened(row: Formula) -> Formula:
    """Unknowns are integers, so 2 x - 1 >= 0 means x - 1 >= 0."""
    return row.divided(math.gcd(*(factor for _, factor in row.terms)) or 1) or row
