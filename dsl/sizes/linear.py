"""Integer expressions as sums of terms, and the intervals that they lie in."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import product
from typing import Generic, Self, TypeVar, cast

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import BIT_OPERATORS, Apply, Cast, Const, Expr, Index, OpenSize, Step, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.program import Extent, Size, StepName

Atom = TypeVar("Atom", bound=Hashable)
Fact = TypeVar("Fact")
Interval = tuple[int, int]  # both ends included

_ON_SIZES = frozenset({"neg", "add", "sub", "mul", "div", "mod", "min", "max"})


@dataclass(frozen=True)
class Linear(Generic[Atom]):
    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @classmethod
    def of(cls, atom: Atom) -> Self:
        return cls(((atom, 1),))

    def __add__(self, other: "Linear[Atom] | int") -> Self:
        if isinstance(other, int):
            return type(self)(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return type(self)(tuple(term for term in terms.items() if term[1]), self.constant + other.constant)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: "Linear[Atom] | int") -> Self:
        return self + other * -1

    def __mul__(self, scale: int) -> Self:
        return type(self)(tuple((atom, factor * scale) for atom, factor in self.terms if scale), self.constant * scale)

    def split(self, divisor: int) -> tuple[Self, Self]:
        """`whole` and `rest`, where this is `divisor * whole + rest`, and `whole` takes what the divisor divides."""
        terms = tuple((atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0)
        whole = type(self)(terms, self.constant // divisor)
        return whole, self - whole * divisor

    def divided(self, divisor: int) -> Self | None:
        """The floor of the quotient, where that is linear again."""
        if any(factor % divisor for _, factor in self.terms):
            return None
        return type(self)(tuple((atom, factor // divisor) for atom, factor in self.terms), self.constant // divisor)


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


def index(name: str) -> Index:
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


def exact_nodes(roots: Iterable[Expr]) -> set[Expr]:
    """Those that are arithmetic on indices, sizes and constants, which never wraps."""
    exact: set[Expr] = set()
    for node in walk(*roots):
        if node.dtype is DType.INT64 and is_exact(node, exact):
            exact.add(node)
    return exact


def is_exact(node: Expr, exact: set[Expr]) -> bool:
    if isinstance(node, Apply):
        operands = node.operands[node.op == "select" :]
        return node.op not in BIT_OPERATORS and all(operand in exact for operand in operands)
    return isinstance(node, Const | Index | OpenSize | Size | Extent | StepName)


def has_steps(*roots: Expr) -> bool:
    return any(isinstance(node, Step | StepName) for node in walk(*roots))


def keeps_affine(node: Expr, varying: Sequence[bool]) -> bool:
    """Whether an operation on affine operands is affine, given which of them name indices."""
    match node:
        case Apply(op="add" | "sub" | "neg"):
            return True
        case Apply(op="mul"):
            return not all(varying)
        case Apply(op="div" | "mod"):
            return not varying[1]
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
        plain = self.of(expression(form))[0]  # a step's own least may say more than the bounds of its block
        for each, ends in reversed(self._ends.items()):
            factor = dict(form.terms).get(each, 0)
            form += (ends[factor < 0] - Linear.of(each)) * factor
        return max(plain, self.of(expression(form))[0])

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
            case Apply(op=op, arguments=arguments) if op == "select" or (op in _ON_SIZES and node.dtype.is_integer):
                return _span_of(op, [self.of(each) for each in arguments[op == "select" :]])
            case Apply(op="bitand", arguments=arguments) if node.dtype.is_integer:
                if masks := [high for low, high in map(self.of, arguments) if low >= 0]:
                    return 0, min(masks)
            case Apply(op="shr", arguments=(shifted, count)):
                (low, high), places = self.of(shifted), max(self.of(count)[0], 0)
                return min(low >> places, 0), max(high >> places, -1 if high < 0 else 0)
        return node.dtype.limits


def spans(roots: Sequence[Expr], indices: Mapping[str, Interval]) -> Iterator[tuple[Expr, Interval]]:
    """Each exact node of a sized expression, operands first, with an interval that holds all its values.

    An index that has no interval counts as data.
    """
    known: dict[Expr, Interval] = {}
    for node in walk(*roots):
        match node:
            case Const(DType.INT64, int(value)):
                known[node] = (value, value)
            case OpenSize(least=least, greatest=greatest):
                known[node] = (least, greatest)
            case Index(name=name) if name in indices:
                known[node] = indices[name]
            case Apply(DType.INT64, op) if op not in BIT_OPERATORS and all(
                operand in known for operand in node.operands[op == "select" :]
            ):
                known[node] = _span_of(op, [known[operand] for operand in node.operands[op == "select" :]])
            case _:
                continue
        yield node, known[node]


def _span_of(op: str, operands: Sequence[Interval]) -> Interval:
    (low, high), (other_low, other_high) = operands[0], operands[-1]
    if op == "select":
        return min(low, other_low), max(high, other_high)
    if op == "abs":
        return max(low, -high, 0), max(-low, high)
    if op == "mod":
        greatest = max(other_high - 1, 0)
        return min(other_low + 1, 0), min(greatest, high) if low >= 0 else greatest
    if op == "div" and other_low <= 0 <= other_high:
        return -max(-low, high), max(-low, high)
    corners = [INTEGER_OPERATORS[op](*corner) for corner in product(*operands)]
    return min(corners), max(corners)
