"""Says which elements of a tensor are needed: by the guards themselves where it can, and otherwise by stored counts.

A guard that stays in the text takes no memory, and the optimizer can turn an affine one into a range.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr, Read, indices_of, walk
from polyevo.dsl.gradient.backward.pullback import Condition
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.substitution import TRUE, conjuncts, guarded, normalized, substituted, undecided, within
from polyevo.dsl.sizes.bounding import Bounds, Ranges
from polyevo.dsl.sizes.formula import Formula, affine_formula
from polyevo.dsl.sizes.linear import index

ONE_READ, NO_READ = Const(DType.FLOAT32, 1.0), Const(DType.FLOAT32, 0.0)
_MOST_NODES = 64  # of a guard that is repeated
_MOST_TRIES = 32  # of values for which a guard may hold


@dataclass(frozen=True)
class Mask:
    counts: SymbolicTensor  # of the needed reads of each element, whether or not they are stored
    has_unread: bool  # otherwise each element is read, and is left out only by losing a `min` or a `max`
    guard: tuple[tuple[Expr, ...], Expr] | None = None  # an element's indices, and the test that spares the counts

    def condition(self, subscripts: Sequence[Expr]) -> Condition:
        if not self.guard:
            return Condition(Apply(DType.BOOL, "gt", (self.counts.read(subscripts), NO_READ)), protects=False)
        values = dict(zip(self.guard[0], subscripts, strict=True))
        return Condition(normalized(self.guard[1], lambda node: values.get(node, node)), protects=False)

    def defined(self, terms: Sequence[SymbolicNest], body: Body) -> "Mask | None":
        """The terms add up to the counts. None if they leave no element out."""
        if len(terms) == 1 and not terms[0].reduction and _is_cheap(terms[0]) and (test := _positive(terms[0].value)):
            return None if test is TRUE else replace(self, guard=(terms[0].subscripts, test))
        body.add_up(self.counts, terms)
        return self

    def projected(self, nest: SymbolicNest, named: Container[str], body: Body) -> Condition:
        """Whether it holds for any value of the indices that are not `named`, at the elements that the nest writes."""
        whole = self.condition(nest.subscripts)
        tested = [name for name in indices_of(*nest.subscripts) if name in indices_of(whole.test)]
        kept, others = ([name for name in tested if (name in named) is side] for side in (True, False))
        if not nest.covers or not others:
            return whole
        ranges = {name: nest.ranges[name] for name in tested}
        if _has_witness(whole.test, others, ranges):
            return Condition(TRUE, protects=False)
        sums = body.tensor(f"{self.counts.name}_sum", self.counts.dtype, (ranges[name].high for name in kept))
        element = tuple(map(index, kept))
        body.define(SymbolicNest(sums, element, "add", guarded([whole.test], ONE_READ), ranges))
        return Mask(sums, self.has_unread).condition(element)


def _is_cheap(counting: SymbolicNest) -> bool:
    """It is short, and compares no floats that are as many as the counts."""
    nodes = list(walk(counting.value))
    ranks = (len(each.subscripts) for each in nodes if isinstance(each, Read) and each.dtype.is_float)
    return len(nodes) <= _MOST_NODES and all(rank < len(counting.subscripts) for rank in ranks)


def _positive(count: Expr) -> Expr | None:
    """The condition under which a sum of guarded ones is not 0."""
    match count:
        case Const(value=value) if value > 0:
            return TRUE
        case Apply(op="select", arguments=(test, Const(value=1.0), Const(value=0.0))):
            return test
        case Apply(op="mul", arguments=(Const(), term)):
            return _positive(term)
        case Apply(op="add", arguments=(left, right)) if (first := _positive(left)) and (second := _positive(right)):
            return _either(first, second)
    return None


def _either(first: Expr, second: Expr) -> Expr:
    for weaker, other in (first, second), (second, first):
        if {TRUE, *conjuncts([other])}.issuperset(conjuncts([weaker])):
            return weaker
    return Apply(DType.BOOL, "or", (first, second))


def _has_witness(test: Expr, names: Sequence[str], ranges: Ranges) -> bool:
    """Whether the test provably holds for some value of these indices, whatever the others are."""
    for choice in islice(product(*(_candidates(test, name, ranges[name]) for name in names)), _MOST_TRIES):
        values: dict[Expr, Formula] = {index(name): value for name, (value, _) in zip(names, choice, strict=True)}
        tests = [substituted(test, values), *(each for _, needs in choice for each in needs)]
        if set(names).isdisjoint(indices_of(*tests)) and not undecided(tests, ranges):
            return True
    return False


def _candidates(test: Expr, name: str, interval: Bounds) -> Iterator[tuple[Formula, list[Expr]]]:
    """The ends of its range, and the values at which a comparison's sides meet, with what keeps those in range."""
    yield from ((end, []) for end in (interval.low, interval.high - 1))
    for each in conjuncts([test]):
        sides = [affine_formula(side) for side in each.operands] if isinstance(each, Apply) else []
        if isinstance(each, Apply) and each.op in COMPARISONS and sides[0] and sides[1]:
            coefficients, rest = (sides[0] - sides[1]).parts(name)
            if list(coefficients) == [index(name)] and (sign := coefficients[index(name)].number) in (1, -1):
                value = -rest if sign == 1 else rest
                yield value, within(value, interval)
