"""Exact integer expressions in a normal form: polynomials in indices, sizes, and operations that do not expand."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo.dsl.exact import exact_nodes
from polyevo.dsl.expr import Apply, Const, Expr, Index, Read, indices_of, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.program import Size
from polyevo.dsl.unparse import expr_text

Monomial = tuple[Expr, ...]  # atoms, those with indices last
_MAX_TERMS = 256  # a product with more is not expanded


@dataclass(frozen=True, eq=False)
class Constant(Size):
    """An integer scalar of the workload. Unlike a size, it may be negative."""


@dataclass(frozen=True)
class Formula:
    """Terms keep the order in which they were written, so that derived text is the same in every process."""

    terms: Mapping[Monomial, int]  # no factor is 0

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: "Formula | int") -> "Formula":
        return _sum([*self.terms.items(), *formula(other).terms.items()])

    def __mul__(self, other: "Formula | int") -> "Formula":
        other = formula(other)
        if min(len(self.terms), len(other.terms)) > 1 and len(self.terms) * len(other.terms) > _MAX_TERMS:
            return _operation("mul", self, other)
        pairs = product(self.terms.items(), other.terms.items())
        return _sum((tuple(sorted(a + b, key=_atom_order)) if a and b else a + b, m * n) for (a, m), (b, n) in pairs)

    def __neg__(self) -> "Formula":
        return self * -1

    def __sub__(self, other: "Formula | int") -> "Formula":
        return self + -formula(other)

    def __floordiv__(self, other: "Formula | int") -> "Formula":
        divisor = formula(other)
        if (d := divisor.number) and all(factor % d == 0 for atoms, factor in self.terms.items() if atoms):
            return _sum((atoms, factor // d) for atoms, factor in self.terms.items())
        return _operation("div", self, divisor) if self.terms else self

    def __mod__(self, other: "Formula | int") -> "Formula":
        divisor = formula(other)
        if (d := divisor.number) and all(factor % d == 0 for atoms, factor in self.terms.items() if atoms):
            return formula(self.terms.get((), 0) % d)
        return _operation("mod", self, divisor) if self.terms else self

    @property
    def number(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @cached_property
    def indices(self) -> tuple[str, ...]:
        return indices_of(*(atom for atoms in self.terms for atom in atoms))

    @cached_property
    def is_affine(self) -> bool:
        """Whether it will be, once its sizes are numbers."""
        return all(not indices_of(*atoms[:-1]) and _is_affine(atoms[-1]) for atoms in self.terms if atoms)

    def parts(self, *indices: str) -> tuple[dict[Expr, "Formula"], "Formula"]:
        """Of an affine formula: the coefficient of each atom that names one of the indices, and the rest."""
        coefficients: dict[Expr, Formula] = {}
        rest = ZERO
        for atoms, factor in self.terms.items():
            if atoms and not set(indices).isdisjoint(indices_of(atoms[-1])):
                coefficients[atoms[-1]] = coefficients.get(atoms[-1], ZERO) + Formula({atoms[:-1]: factor})
            else:
                rest += Formula({atoms: factor})
        return coefficients, rest

    def is_nonnegative(self, presuming: bool = False) -> bool:
        """Whether it provably is; if `presuming`, given that the constants are."""
        return all(
            factor > 0 and all(_is_nonnegative(atom, presuming) for atom in atoms)
            for atoms, factor in self.terms.items()
        )

    @cached_property
    def expr(self) -> Expr:
        """As a person would write it: a positive term first, and the number last."""
        terms = sorted(self.terms.items(), key=lambda term: not term[0])
        if first := next((term for term in terms if term[1] > 0), None):
            terms = [first, *(term for term in terms if term is not first)]
        result: Expr | None = None
        for atoms, factor in terms:
            shown = factor if result is None else abs(factor)
            factors = [*([Const(DType.INT64, shown)] if abs(shown) != 1 or not atoms else []), *atoms]
            term = reduce(lambda a, b: Apply(DType.INT64, "mul", (a, b)), factors)
            if result is None:
                result = Apply(DType.INT64, "neg", (term,)) if shown == -1 and atoms else term
            else:
                result = Apply(DType.INT64, "add" if factor > 0 else "sub", (result, term))
        return result or Const(DType.INT64, 0)


class Interval(NamedTuple):
    low: Formula
    high: Formula  # excluded


Ranges = Mapping[str, Interval]  # each index after those that its bounds name
ZERO = Formula({})
ONE = Formula({(): 1})


def index(name: str) -> Index:
    return Index(DType.INT64, name)


def formula(value: Formula | Expr | int) -> Formula:
    """An expression must be exact."""
    if isinstance(value, Formula):
        return value
    return _sum([((), value)]) if isinstance(value, int) else formulas_in(value)[value]


def affine_formula(expr: Expr) -> Formula | None:
    found = formulas_in(expr).get(expr)
    return found if found and found.is_affine else None


@lru_cache(maxsize=4096)
def formulas_in(*roots: Expr) -> Mapping[Expr, Formula]:
    """The formula of each exact node."""
    exact = exact_nodes(roots)
    found: dict[Expr, Formula] = {}
    for node in walk(*roots):
        match node:
            case _ if node not in exact:
                continue
            case Const(value=value):
                found[node] = formula(int(value))
            case Apply(op=op) if op != "select":
                found[node] = _apply(op, *(found[operand] for operand in node.operands))
            case _:
                found[node] = Formula({(node,): 1})
    return found


def _apply(op: str, first: Formula, second: Formula = ZERO) -> Formula:
    match op:
        case "add" | "sub":
            return first + second if op == "add" else first - second
        case "mul" | "neg":
            return first * second if op == "mul" else -first
        case "div" | "mod":
            return first // second if op == "div" else first % second
        case "min" | "max":
            return minimum([first, second]) if op == "min" else maximum([first, second])
    return _operation(op, first)


def minimum(formulas: Iterable[Formula]) -> Formula:
    return _extreme("min", 1, formulas)


def maximum(formulas: Iterable[Formula]) -> Formula:
    return _extreme("max", -1, formulas)


def _extreme(op: str, sign: int, formulas: Iterable[Formula]) -> Formula:
    kept: list[Formula] = []
    pending = list(formulas)
    while pending:
        each = pending.pop(0)
        if isinstance(each.expr, Apply) and each.expr.op == op:
            pending[:0] = map(formula, each.expr.operands)
        elif not any(((each - other) * sign).is_nonnegative() for other in kept):
            kept = [*(other for other in kept if not ((other - each) * sign).is_nonnegative()), each]
    return reduce(lambda a, b: _operation(op, a, b), kept)


def least(affine: Formula, ranges: Ranges, presuming: bool = False) -> Formula:
    """A lower bound over the ranges, which is reached where each index enters with one sign."""
    for name in reversed(list(ranges)):
        if name in affine.indices:
            affine = _least_over(affine, name, ranges[name], presuming)
    return affine


def greatest(affine: Formula, ranges: Ranges, presuming: bool = False) -> Formula:
    return -least(-affine, ranges, presuming)


def _least_over(affine: Formula, name: str, interval: Interval, presuming: bool) -> Formula:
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


def _ends(atom: Expr, name: str, interval: Interval, presuming: bool) -> tuple[Formula, Formula]:
    if not isinstance(atom, Apply):
        return interval.low, interval.high - 1
    numerator, divisor = map(formula, atom.operands)
    is_positive = divisor.is_nonnegative(presuming)
    if atom.op == "mod":
        return ZERO if is_positive else minimum([divisor + 1, ZERO]), maximum([divisor - 1, ZERO])
    low, high = (end(numerator, {name: interval}, presuming) for end in (least, greatest))
    if is_positive:
        return low // divisor, high // divisor
    up, down = maximum([divisor, ZERO]), minimum([divisor, ZERO])  # a division by 0 gives 0
    return low // up + high // down, high // up + low // down


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Formula:
    total: dict[Monomial, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    return Formula({atoms: factor for atoms, factor in total.items() if factor})


def _operation(op: str, *operands: Formula) -> Formula:
    numbers = [operand.number for operand in operands]
    if None not in numbers:
        return formula(INTEGER_OPERATORS[op](*numbers))
    if op in ("div", "mod") and numbers[1] == 0:
        return ZERO
    return Formula({(Apply(DType.INT64, op, tuple(operand.expr for operand in operands)),): 1})


def _atom_order(atom: Expr) -> tuple[bool, str]:
    return bool(indices_of(atom)), expr_text(atom)


def _is_affine(atom: Expr) -> bool:
    match atom:
        case Apply(op="div" | "mod", arguments=(numerator, divisor)):
            return formula(numerator).is_affine and not indices_of(divisor) and formula(divisor).is_affine
        case Apply():
            return not any(isinstance(node, Index | Read) for node in walk(atom))
    return True


def _is_nonnegative(atom: Expr, presuming: bool) -> bool:
    if not isinstance(atom, Apply):
        return isinstance(atom, Size) and (presuming or not isinstance(atom, Constant))
    signs = [formula(operand).is_nonnegative(presuming) for operand in atom.operands[atom.op == "select" :]]
    return {"abs": True, "max": any(signs), "mod": signs[-1]}.get(atom.op, all(signs))
