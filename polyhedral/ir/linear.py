"""Integer expressions as sums of terms, and the intervals that they lie in."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Generic, TypeVar, cast

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize

Atom = TypeVar("Atom", bound=Hashable)
Fact = TypeVar("Fact")
Interval = tuple[int, int]  # both ends included

_ON_SIZES = frozenset({"neg", "add", "sub", "mul", "div", "mod", "min", "max"})


@dataclass(frozen=True)
class Linear(Generic[Atom]):
    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(atom: Atom) -> "Linear[Atom]":
        return Linear(((atom, 1),))

    def __add__(self, other: "Linear[Atom] | int") -> "Linear[Atom]":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return Linear(tuple(term for term in terms.items() if term[1]), self.constant + other.constant)

    def __sub__(self, other: "Linear[Atom]") -> "Linear[Atom]":
        return self + other * -1

    def __mul__(self, scale: int) -> "Linear[Atom]":
        return Linear(tuple((atom, factor * scale) for atom, factor in self.terms if scale), self.constant * scale)

    def divided(self, divisor: int) -> "Linear[Atom] | None":
        """The floor of the quotient, where that is linear again."""
        if any(factor % divisor for _, factor in self.terms):
            return None
        return Linear(tuple((atom, factor // divisor) for atom, factor in self.terms), self.constant // divisor)


def remembered(analysis: Callable[[Expr], Fact]) -> Callable[[Expr], Fact]:
    """Keep a fact on its node, so that a shared node is analysed once and the fact dies with it."""

    @wraps(analysis)
    def recall(node: Expr) -> Fact:
        facts = node.__dict__
        if analysis.__name__ not in facts:
            facts[analysis.__name__] = analysis(node)
        return cast(Fact, facts[analysis.__name__])

    return recall


def integer(value: int) -> Expr:
    return Const(DType.INT64, value)


def index(name: str) -> Expr:
    return Index(DType.INT64, name)


@remembered
def linear(node: Expr) -> Linear[Expr]:
    """An int64 expression as a sum whose atoms are indices, or whatever else is not linear."""
    match node:
        case Const(value=value):
            return Linear((), int(value))
        case Apply(op="neg", arguments=(operand,)):
            return linear(operand) * -1
        case Apply(op="add" | "sub" as op, arguments=(left, right)):
            return linear(left) + linear(right) * (1 if op == "add" else -1)
        case Apply(op="mul", arguments=(left, right)):
            for scale, scaled in (linear(left), linear(right)), (linear(right), linear(left)):
                if not scale.terms:
                    return scaled * scale.constant
        case Apply(op="div" | "mod" as op, arguments=(left, right)) if not linear(right).terms:
            dividend, divisor = linear(left), linear(right).constant
            if is_affine(left):
                quotient = dividend.divided(divisor) if divisor else dividend * 0
                if quotient is not None:
                    return quotient if op == "div" or not divisor else dividend - quotient * divisor
    return Linear.of(node)


@remembered
def is_size(node: Expr) -> bool:
    """Whether this is a formula of constants and open sizes, and so has one value throughout a call."""
    if isinstance(node, Apply):
        return node.op in _ON_SIZES and is_size(node.arguments[0]) and is_size(node.arguments[-1])
    return isinstance(node, Const | OpenSize) and node.dtype is DType.INT64


@remembered
def is_affine(node: Expr) -> bool:
    """Whether this is indices and sizes under + and -, and under *, / and % by a constant."""
    match node:
        case Index():
            return True
        case _ if is_size(node):
            return True
        case Apply(dtype=DType.INT64, op="neg" | "add" | "sub" | "mul" | "div" | "mod" as op, arguments=arguments):
            if not (is_affine(arguments[0]) and is_affine(arguments[-1])):
                return False
            constants = [not linear(argument).terms for argument in arguments]
            return any(constants) if op == "mul" else constants[1] if op in ("div", "mod") else True
    return False


def is_division(atom: Expr) -> bool:
    """Whether this is a quotient or a remainder of something affine, by a constant."""
    if not isinstance(atom, Apply) or atom.op not in ("div", "mod"):
        return False
    return is_affine(atom) and not linear(atom.arguments[1]).terms


def expression(form: Linear[Expr]) -> Expr:
    parts = [atom if k == 1 else Apply(DType.INT64, "mul", (atom, integer(k))) for atom, k in form.terms]
    if form.constant or not parts:
        parts.append(integer(form.constant))
    total = parts[0]
    for part in parts[1:]:
        total = Apply(DType.INT64, "add", (total, part))
    return total


class Intervals:
    """Bounds integer expressions, given bounds on their indices."""

    def __init__(self, indices: Mapping[str, Interval]) -> None:
        self.indices = dict(indices)
        self._ends: dict[Expr, tuple[Linear[Expr], Linear[Expr]]] = {}  # of each index, in those before it
        self._known: dict[Expr, Interval] = {}

    def bind(self, name: str, low: Expr, high: Expr) -> None:
        """Add an index that runs from `low` to just below `high`."""
        least = self.of(low)[0]
        self.indices[name] = least, max(least, self.of(high)[1] - 1)
        self._ends[index(name)] = linear(low), linear(high) + -1
        self._known.clear()

    def is_inside(self, node: Expr, size: Expr) -> bool:
        """Whether a subscript surely lies in `0:size`. An open size cancels against the same one in a range."""
        if self.within(node, 0, self.of(size)[0] - 1):
            return True
        if isinstance(size, Const) or not is_affine(node):
            return False
        return all(self._least(form) >= 0 for form in (linear(node), linear(size) - linear(node) + -1))

    def _least(self, form: Linear[Expr]) -> int:
        for each, ends in reversed(self._ends.items()):
            factor = dict(form.terms).get(each, 0)
            form += (ends[factor < 0] - Linear.of(each)) * factor
        return self.of(expression(form))[0]

    def within(self, node: Expr, least: int, greatest: int) -> bool:
        low, high = self.of(node)
        return least <= low and high <= greatest

    def of(self, node: Expr) -> Interval:
        if node not in self._known:
            least, greatest = node.dtype.limits
            low, high = self._exact(node)
            self._known[node] = (low, high) if least <= low and high <= greatest else (least, greatest)
        return self._known[node]

    def _exact(self, node: Expr) -> Interval:
        """The interval before any wrapping."""
        match node:
            case Const(value=value):
                return int(value), int(value)
            case Index(name=name):
                return self.indices[name]
            case OpenSize(least=least, greatest=greatest):
                return least, greatest
            case Cast(operand=operand) if operand.dtype.is_integer and node.dtype.is_integer:
                return self.of(operand)
            case Apply(op="select", arguments=(_, then, otherwise)):
                ends = self.of(then) + self.of(otherwise)
                return min(ends), max(ends)
            case Apply(op=op, arguments=(left, right)) if node.dtype.is_integer:
                return _combined(op, self.of(left), self.of(right)) or node.dtype.limits
            case Apply(op="neg", arguments=(operand,)):
                low, high = self.of(operand)
                return -high, -low
        return node.dtype.limits


def _combined(op: str, left: Interval, right: Interval) -> Interval | None:
    match op:
        case "add":
            return left[0] + right[0], left[1] + right[1]
        case "sub":
            return left[0] - right[1], left[1] - right[0]
        case "min":
            return min(left[0], right[0]), min(left[1], right[1])
        case "max":
            return max(left[0], right[0]), max(left[1], right[1])
        case "mod" if right[0] > 0:
            return 0, min(right[1] - 1, left[1]) if left[0] >= 0 else right[1] - 1
        case "mul":
            corners = [a * b for a in left for b in right]
            return min(corners), max(corners)
        case "div" if right[0] > 0:
            corners = [a // b for a in left for b in right]
            return min(corners), max(corners)
    return None
