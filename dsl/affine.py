"""Affine expressions in a normal form: a constant, plus multiples of indices and of floor divisions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Index, walk
from polyevo.dsl.limits import MAX_DIVISIONS


class TooManyDivisions(Exception):
    """An expression passes `MAX_DIVISIONS`."""


@dataclass(frozen=True)
class Floor:
    numerator: "Affine"
    divisor: int  # at least 2


Atom = str | Floor


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: frozenset[tuple[Atom, int]] = frozenset()  # no coefficient is 0

    @staticmethod
    def of(atom: Atom) -> "Affine":
        return Affine(0, frozenset({(atom, 1)}))

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return Affine(self.constant + other.constant, frozenset(term for term in terms.items() if term[1]))

    def __mul__(self, factor: int) -> "Affine":
        return Affine(self.constant * factor, frozenset((atom, own * factor) for atom, own in self.terms if factor))

    def __neg__(self) -> "Affine":
        return self * -1

    def __sub__(self, other: "Affine | int") -> "Affine":
        return self + -other

    def __floordiv__(self, divisor: int) -> "Affine":
        if divisor <= 0:
            return -self // -divisor if divisor else Affine()
        whole = frozenset((atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0)
        rest = frozenset((atom, factor) for atom, factor in self.terms if factor % divisor)
        quotient = Affine(self.constant // divisor, whole)
        return quotient + Affine.of(Floor(Affine(self.constant % divisor, rest), divisor)) if rest else quotient

    def __mod__(self, divisor: int) -> "Affine":
        return self - self // divisor * divisor if divisor else Affine()

    @cached_property
    def indices(self) -> frozenset[str]:
        return frozenset().union(*({a} if isinstance(a, str) else a.numerator.indices for a, _ in self.terms))

    @cached_property
    def divisions(self) -> int:
        return sum(1 + atom.numerator.divisions for atom, _ in self.terms if isinstance(atom, Floor))

    def substitute(self, index: str, value: "Affine") -> "Affine":
        if index not in self.indices:
            return self
        result = Affine(self.constant)
        for atom, factor in self.terms:
            if isinstance(atom, Floor):
                result += atom.numerator.substitute(index, value) // atom.divisor * factor
            else:
                result += (value if atom == index else Affine.of(atom)) * factor
        if result.divisions > MAX_DIVISIONS:
            raise TooManyDivisions
        return result

    def at(self, values: Mapping[str, int]) -> int:
        return self.constant + sum(
            factor * (values[atom] if isinstance(atom, str) else atom.numerator.at(values) // atom.divisor)
            for atom, factor in self.terms
        )

    def directions(self, index: str) -> set[int]:
        """The signs with which `index` enters. One sign means that the expression is monotonic in it."""
        signs = set()
        for atom, factor in self.terms:
            inner = atom.numerator.directions(index) if isinstance(atom, Floor) else {1} if atom == index else set()
            signs |= {sign if factor > 0 else -sign for sign in inner}
        return signs

    def period(self, index: str) -> int:
        """A step of `index` that changes the expression by the same amount wherever it is taken."""
        floors = (atom for atom, _ in self.terms if isinstance(atom, Floor) and index in atom.numerator.indices)
        return math.lcm(*(floor.divisor * floor.numerator.period(index) for floor in floors))


def affine_forms(roots: Iterable[Expr]) -> dict[Expr, Affine]:
    """The form of every affine node below the roots, which come from a sized program."""
    forms: dict[Expr, Affine] = {}
    for node in walk(*roots):
        if node.dtype is DType.INT64 and (form := _form(node, forms)) is not None:
            if form.divisions > MAX_DIVISIONS:
                raise TooManyDivisions
            forms[node] = form
    return forms


def _form(node: Expr, forms: Mapping[Expr, Affine]) -> Affine | None:
    match node, [forms.get(operand) for operand in node.operands]:
        case Const(value=int(value)), _:
            return Affine(value)
        case Index(name=name), _:
            return Affine.of(name)
        case Apply(op="neg"), [Affine() as a]:
            return -a
        case Apply(op="add" | "sub" as op), [Affine() as a, Affine() as b]:
            return a + b if op == "add" else a - b
        case Apply(op="mul", arguments=(Const(value=int(factor)), _)), [_, Affine() as b]:
            return b * factor
        case Apply(op="mul" | "div" | "mod" as op, arguments=(_, Const(value=int(number)))), [Affine() as a, _]:
            return a * number if op == "mul" else a // number if op == "div" else a % number
    return None
