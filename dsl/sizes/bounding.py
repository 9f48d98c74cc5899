"""The least value of an affine formula over ranges, and the range of an index in which a formula is not negative.

A formula is monotonic in an index that enters it with one sign, so one end of the range decides. Otherwise it repeats
with a period, and one period is tried point by point. Each answer says whether it is exact or only safe.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.sizes.formula import ZERO, Formula, applied, formula, maximum, minimum
from polyevo.dsl.sizes.linear import index

MAX_POINTS = 1 << 14  # tried for a formula that is not monotonic; with more, it bounds nothing
_MAX_FORMULAS = 16  # the same where the points give formulas of sizes, since each becomes an operand of a `min`


class Bounds(NamedTuple):
    low: Formula
    high: Formula  # excluded


Ranges = Mapping[str, Bounds]  # each index after those that its bounds name


class Minimum(NamedTuple):
    candidates: Sequence[Formula]  # free of the ranges' indices; none where there would be too many
    is_exact: bool = True  # whether numbers for the sizes would give the same


class HalfLine(NamedTuple):
    low: Formula | None = None
    high: Formula | None = None  # excluded
    is_exact: bool = True


def minimum_over(affine: Formula, ranges: Ranges) -> Minimum:
    """Constants that are known by their names alone are presumed positive."""
    form, wavering = affine.floored, dict[str, Sequence[int]]()
    for name, (low, high) in reversed(list(ranges.items())):
        if name not in form.indices:
            continue
        if all(isinstance(atoms[0], Index) for atoms, _ in form.terms):  # the common case, made quick
            plain = next(term for term in form.terms if term[0] == (index(name),))
            form = (form - Formula((plain,)) + (low if plain[1] > 0 else high - 1) * plain[1]).floored
        elif len(directions := _directions(form, name)) <= 1:
            form = form.substituted({index(name): low if directions == {1} else high - 1}).floored
        elif _extreme_in(form, name) and (choices := form.choices):
            parts = [minimum_over(each, ranges) for each in choices]
            candidates = [each for part in parts for each in part.candidates]
            return Minimum(candidates * all(part.candidates for part in parts), all(part.is_exact for part in parts))
        elif low.number is not None and high.number is not None and _period(form, name):
            wavering[name] = range(low.number, max(high.number, low.number + 1))
        elif all(each.is_numeric for each in (form, low, high)) and not _extreme_in(form, name):
            return Minimum([])
        else:
            return Minimum([least(affine, ranges, presuming=True)], is_exact=False)
    if not wavering:
        return Minimum([form])
    for name, values in wavering.items():
        # The extremes lie in the first or the last period.
        period = min(_period(form, name), MAX_POINTS + 1)
        wavering[name] = sorted({*values[:period], *values[-period:]})
    if math.prod(map(len, wavering.values())) > MAX_POINTS:
        return Minimum([])
    varying = Formula(tuple(term for term in form.terms if not wavering.keys().isdisjoint(Formula((term,)).indices)))
    points = [dict(zip(wavering, point, strict=True)) for point in product(*wavering.values())]
    if varying.is_numeric and wavering.keys() >= set(varying.indices):  # numbers are far cheaper than substitutions
        return Minimum([form - varying + min(map(varying.at, points))])
    forms = [form]
    for name, values in wavering.items():
        pairs = product(forms, values)
        forms = list(dict.fromkeys(each.substituted({index(name): formula(value)}).floored for each, value in pairs))
    if len(forms) > _MAX_FORMULAS and not form.is_numeric:
        return Minimum([least(affine, ranges, presuming=True)], is_exact=False)
    return Minimum(forms)


def half_line(limit: Formula, name: str, points: int) -> HalfLine:
    """The values of an index, the only one in `limit`, from which on or up to which `limit >= 0` holds throughout."""
    coefficients, rest = limit.parts(name)
    if len(coefficients) == 1:
        ((atom, coefficient),) = coefficients.items()
        if sign := _sign(coefficient):
            end = -(rest // coefficient) if sign > 0 else rest // -coefficient
            if isinstance(atom, Index):
                return HalfLine(low=end) if sign > 0 else HalfLine(high=end + 1)
            if quotient := _quotient(atom):
                numerator, divisor = quotient
                inner = numerator - divisor * end if sign > 0 else divisor * (end + 1) - 1 - numerator
                return half_line(inner, name, points)
    return _periodic_half_line(limit.floored, name, points)


def _periodic_half_line(limit: Formula, name: str, points: int) -> HalfLine:
    def at(value: int) -> Formula:
        return formula(limit.at({name: value})) if limit.is_numeric else limit.substituted({index(name): ZERO + value})

    period = _period(limit, name)
    here = formula(index(name))
    rise = (limit.substituted({index(name): here + period}).floored - limit).number if period else None
    if not rise:
        return HalfLine(is_exact=rise == 0)
    if rise < 0:
        mirrored = _periodic_half_line(limit.substituted({index(name): -here}).floored, name, points)
        return HalfLine(None, mirrored.low and -mirrored.low + 1, mirrored.is_exact)
    if limit.is_numeric and _directions(limit, name) == {1}:
        # Find the period in which it reaches 0, and search that.
        fails = -(at(0).constant // rise + 1) * period
        holds = fails + period
        while holds - fails > 1:
            middle = (fails + holds) // 2
            fails, holds = (fails, middle) if at(middle).constant >= 0 else (middle, holds)
        return HalfLine(low=formula(holds))
    if period > (points if limit.is_numeric else _MAX_FORMULAS):
        return HalfLine(is_exact=limit.is_numeric)
    return HalfLine(low=maximum((-at(start) - 1) // rise * period + start + 1 for start in range(period)))


def _sign(size: Formula) -> int:
    """0 where it may be either."""
    return 1 if size.is_nonnegative(presuming=True) else -(-size).is_nonnegative(presuming=True)


def _quotient(atom: Expr) -> tuple[Formula, Formula] | None:
    """The numerator and a positive divisor."""
    if not isinstance(atom, Apply) or atom.op != "div":
        return None
    numerator, divisor = map(formula, atom.arguments)
    sign = _sign(divisor)
    return (numerator * sign, divisor * sign) if sign else None


def _extreme_in(affine: Formula, name: str) -> Apply | None:
    """A `min` or a `max` of an index, which the bounds of another have brought in."""
    atoms = affine.parts(name)[0]
    return next((atom for atom in atoms if isinstance(atom, Apply) and atom.op in ("min", "max")), None)


def _directions(affine: Formula, name: str) -> set[int]:
    """The signs with which an index enters."""
    if extreme := _extreme_in(affine, name):  # it is continuous, so it runs as its pieces do
        pieces = (affine.substituted({extreme: formula(each)}) for each in extreme.arguments)
        return set[int]().union(*(_directions(each, name) for each in pieces))
    signs = set[int]()
    for atom, coefficient in affine.parts(name)[0].items():
        quotient, sign = _quotient(atom), _sign(coefficient)
        inner = {1} if isinstance(atom, Index) else _directions(quotient[0], name) if quotient else {1, -1}
        signs |= {each * sign for each in inner} if sign else {1, -1}
    return signs


def _period(affine: Formula, name: str) -> int:
    """A step of an index that changes the formula alike wherever it is taken, or 0 if that depends on a size."""
    periods = []
    for atom, coefficient in affine.parts(name)[0].items():
        if coefficient.number is None or (isinstance(atom, Apply) and atom.op in ("min", "max")):
            return 0
        if isinstance(atom, Apply):
            numerator, divisor = map(formula, atom.arguments)
            periods.append((divisor.number or 0) * _period(numerator, name))
    return math.lcm(*periods)


def least(affine: Formula, ranges: Ranges, presuming: bool = False) -> Formula:
    """A lower bound over the ranges, term by term. It is reached where each index enters with one sign."""
    for name in reversed(list(ranges)):
        if name in affine.indices:
            affine = _least_over(affine, name, ranges[name], presuming)
    return affine


def greatest(affine: Formula, ranges: Ranges, presuming: bool = False) -> Formula:
    return -least(-affine, ranges, presuming)


def _least_over(affine: Formula, name: str, interval: Bounds, presuming: bool) -> Formula:
    coefficients, result = affine.parts(name)
    for atom, coefficient in coefficients.items():
        low, high = _ends(atom, name, interval, presuming)
        if coefficient.is_nonnegative(presuming):
            result += coefficient * low
        elif (-coefficient).is_nonnegative(presuming):
            result += coefficient * high
        else:  # each product is 0 but for the end that counts, and the sum stays affine
            result += maximum([coefficient, ZERO]) * low + minimum([coefficient, ZERO]) * high
    return result


def _ends(atom: Expr, name: str, interval: Bounds, presuming: bool) -> tuple[Formula, Formula]:
    if not isinstance(atom, Apply):
        return interval.low, interval.high - 1
    if atom.op in ("min", "max"):
        low, high = (
            applied(atom.op, *(end(formula(each), {name: interval}, presuming) for each in atom.operands))
            for end in (least, greatest)
        )
        return low, high
    numerator, divisor = map(formula, atom.operands)
    is_positive = divisor.is_nonnegative(presuming)
    if atom.op == "mod":
        return ZERO if is_positive else minimum([divisor + 1, ZERO]), maximum([divisor - 1, ZERO])
    low, high = (end(numerator, {name: interval}, presuming) for end in (least, greatest))
    if is_positive:
        return low // divisor, high // divisor
    up, down = maximum([divisor, ZERO]), minimum([divisor, ZERO])  # a division by 0 gives 0
    return low // up + high // down, high // up + low // down
