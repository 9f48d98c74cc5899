"""Turns "each iteration adds this at these subscripts" into "each element sums these", which runs in parallel.

    dX(i + k) += dY(i) * K(k)       =>    dX(i2) +=! (i >= 0 && i < dY.0 ? dY(i) : 0) * K(k) where i = i2 - k

With a stride most of those terms would be missing, so each phase of the stride is summed apart:

    dX(2 * i + k) += dY(i) * K(k)   =>    Part(p, a) +=! (... ? dY(a - q) : 0) * (... ? K(2 * q + p) : 0)
                                          dX(i2) = Part(i2 % 2, i2 / 2)

Subscripts that are not affine stay a scatter, and so do ragged ranges.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Expr, Index, Read, indices_of, walk
from polyevo.dsl.gradient.backward.pullback import Path
from polyevo.dsl.gradient.body import Body, SymbolicNest, SymbolicTensor
from polyevo.dsl.gradient.ranges import affine_subscript, has_step, is_fixed
from polyevo.dsl.gradient.substitution import compare, guarded, normalized, substituted, undecided, within
from polyevo.dsl.sizes.bounding import Bounds, Ranges, greatest, least
from polyevo.dsl.sizes.formula import ONE, ZERO, Formula, formula, formulas_in, maximum, minimum
from polyevo.dsl.sizes.linear import index, integer

_LONGEST_RANGE = 2**48  # as many as a tensor may have elements


@dataclass(frozen=True)
class Contribution:
    """What the iterations of one nest add to the gradient of one of its reads."""

    tensor: SymbolicTensor  # that is read
    subscripts: tuple[Expr, ...]
    path: Path
    value: Expr
    ranges: Ranges  # rectangular, or ragged
    outer: tuple[str, ...]  # the indices on the left of the nest

    def changed(self, change: Callable[[Expr], Expr]) -> "Contribution":
        path = tuple(condition._replace(test=change(condition.test)) for condition in self.path)
        return replace(self, subscripts=tuple(map(change, self.subscripts)), path=path, value=change(self.value))


@dataclass(frozen=True)
class Stride:
    """A factor or divisor that a gather takes to be positive, unless the tensor that it steps through is empty."""

    value: Formula
    tensor: SymbolicTensor


def transpose(contribution: Contribution, target: SymbolicTensor, body: Body) -> tuple[SymbolicNest, list[Stride]]:
    """The nest that adds the contribution to `target`. It is an assignment where nothing is left to sum."""
    if can_gather(contribution):
        gather, subscripts = _Gather(contribution, body), contribution.subscripts
        plain_first = sorted(range(len(subscripts)), key=lambda axis: not isinstance(subscripts[axis], Index))
        if all(map(gather.solve_axis, plain_first)):
            return gather.nest(target), gather.strides
    return _scatter(contribution, target), []


def can_gather(contribution: Contribution) -> bool:
    return all(map(affine_subscript, contribution.subscripts)) and all(map(is_fixed, contribution.ranges.values()))


def is_always_inside(read: Read, ranges: Ranges, body: Body) -> bool:
    shape = body.tensors[read.tensor].shape
    return all(_is_inside(*pair, ranges) for pair in zip(read.subscripts, shape, strict=True))


def _scatter(contribution: Contribution, target: SymbolicTensor) -> SymbolicNest:
    ranges, path = dict(contribution.ranges), contribution.path
    protection = undecided([condition.test for condition in path if condition.protects], ranges)
    # The left side is evaluated whatever the conditions say, so where they fail it must name a harmless element.
    subscripts = tuple(
        subscript if _is_inside(subscript, extent, ranges) else guarded(protection, subscript)
        for subscript, extent in zip(contribution.subscripts, target.shape, strict=True)
    )
    for name in indices_of(*subscripts):
        is_whole = any(ranges[name] == Bounds(ZERO, extent) for extent in target.shape)
        if is_fixed(ranges[name]) and not is_whole:  # only a reduction index may have a negative extent
            ranges[name] = Bounds(ranges[name].low, maximum(reversed(ranges[name])))
    value = guarded(undecided([condition.test for condition in path], ranges), contribution.value)
    if subscripts != contribution.subscripts and ranges:  # an empty tensor has no such element
        redirected = zip(target.shape, subscripts, contribution.subscripts, strict=True)
        needs = undecided((compare("gt", extent, ZERO) for extent, new, old in redirected if new is not old), {})
        if last := next((name for name in reversed(ranges) if is_fixed(ranges[name])), None):
            ranges[last] = _empty_unless(needs, ranges[last])
    # Only an index that the subscripts compute with may have a ragged range.
    ragged = {index(name) for name, interval in ranges.items() if not is_fixed(interval)}
    subscripts = tuple(Cast(DType.INT64, each) if each in ragged else each for each in subscripts)
    return SymbolicNest(target, subscripts, "add", value, ranges)


def _empty_unless(needs: Sequence[Expr], interval: Bounds) -> Bounds:
    low, high = interval
    if needs and any(map(has_step, interval)):  # a bound may not choose between values of a step
        return Bounds(low, minimum([high, low + formula(guarded(needs, integer(_LONGEST_RANGE)))]))
    return Bounds(low, formula(guarded(needs, high.expr, low.expr)))


def _is_inside(subscript: Expr, extent: Formula, ranges: Ranges) -> bool:
    found = affine_subscript(subscript)
    return found is not None and not undecided(within(found, Bounds(ZERO, extent)), ranges)


class _Gather:
    """Solves "subscript = element" for one index on each axis. The indices that stay unsolved are summed over."""

    def __init__(self, contribution: Contribution, body: Body) -> None:
        self.strides: list[Stride] = []
        self._contribution, self._body = contribution, body
        self._free = dict(contribution.ranges)
        self._kept: dict[str, Bounds] = {}  # the indices on the left of the sum
        self._element = [""] * len(contribution.subscripts)
        self._lookup: dict[Expr, Formula] = {}  # each kept index, from the element's
        self._axes: dict[str, int] = {}  # of the element, that each kept index stands for
        self._pinned: list[tuple[str, Formula]] = []  # axes on which only one element gets anything
        self._solutions: list[dict[Expr, Formula]] = []  # to be substituted in turn
        self._tests: dict[str, list[Expr]] = {}  # for each index of the nest that no longer has its own range
        self._multiples: dict[Expr, Formula] = {}  # what each `c * (n / c)` is, where the tests hold
        self._needless: list[Expr] = []  # tests that only fail where no element looks
        self._names = set(contribution.ranges)

    def _fresh(self, wanted: str) -> str:
        name = self._body.local_name(wanted, self._names)
        self._names.add(name)
        return name

    def _solved(self, root: Expr) -> Expr:
        return self._whole_quotients(reduce(substituted, self._solutions, root))

    def _keep(self, name: str, extent: Formula, axis: int, lookup: Formula) -> Formula:
        self._axes[name] = axis
        self._kept[name], self._lookup[index(name)] = Bounds(ZERO, extent), lookup
        return formula(index(name))

    def _eliminate(self, name: str, value: Formula, *tests: Expr) -> None:
        self._tests[name] = [*tests, *within(formula(index(name)), self._free.pop(name))]
        self._solutions.append({index(name): value})

    def solve_axis(self, axis: int) -> bool:
        subscript = formula(self._solved(self._contribution.subscripts[axis]))
        extent = self._contribution.tensor.shape[axis]
        free = sorted((name for name in subscript.indices if name in self._free), key=lambda n: self._rank(n, extent))
        is_bare = bool(free) and isinstance(subscript.expr, Index)
        name = free[0] if is_bare else self._fresh(free[0] if free else "i")
        self._element[axis] = name
        if not free:
            self._pinned.append((name, subscript))
            return True
        if not is_bare and self._solve_by_phase(subscript, free, axis):
            return True
        element = self._keep(name, extent, axis, formula(index(name)))
        if is_bare:
            self._eliminate(name, element)
        return is_bare or self._solve(subscript, element, extent)

    def _rank(self, name: str, extent: Formula) -> tuple[bool, bool, bool]:
        """The longest index goes first, so that the sum is over short ones. Only its formula tells which it is."""
        low, high = self._free[name]
        sizes = {node for node in walk(extent.expr) if not node.operands and formula(node).number is None}
        follows_extent = not sizes.isdisjoint(walk(high.expr))
        length = (high - low).number
        if length is not None and extent.number is not None:
            return 2 * length < extent.number, False, name not in self._contribution.outer
        return not follows_extent, length is not None, name not in self._contribution.outer

    def _solve(self, subscript: Formula, goal: Formula, extent: Formula) -> bool:
        coefficients, rest = subscript.parts(*self._free)
        alone = [a for a in coefficients if isinstance(a, Index) and len(subscript.parts(a.name)[0]) == 1]
        original = [atom for atom in alone if atom.name in self._contribution.ranges]
        if original or len(alone) == len(coefficients) > 0:
            pivot = min(original or alone, key=lambda atom: self._rank(atom.name, extent))
            factor = coefficients[pivot]
            numerator = goal - subscript + factor * formula(pivot)
            if factor.number in (1, -1):
                self._eliminate(pivot.name, numerator * factor)
                return True
            if factor.number is None:
                self.strides.append(Stride(factor * factor, self._contribution.tensor))
            self._multiples[(factor * (numerator // factor)).expr] = numerator
            self._eliminate(pivot.name, numerator // factor, compare("eq", numerator % factor, ZERO))
            return True
        divisions = [atom for atom in coefficients if isinstance(atom, Apply) and coefficients[atom] == ONE]
        if len(coefficients) != 1 or not divisions:
            return False
        return self._solve_division(divisions[0], goal - rest, extent)

    def _solve_division(self, atom: Apply, goal: Formula, extent: Formula) -> bool:
        """`n / c` or `n % c` is known. The other of the two becomes an index, and together they give `n`."""
        numerator, divisor = map(formula, atom.arguments)
        if (-divisor).is_nonnegative():
            return False
        self.strides.append(Stride(divisor, self._contribution.tensor))
        name = self._fresh("r" if atom.op == "div" else "q")
        other = formula(index(name))
        if atom.op == "div":
            self._free[name] = Bounds(ZERO, divisor)
            quotient, remainder = goal, other
        else:
            ranges = self._kept | self._free
            self._free[name] = Bounds(least(numerator, ranges) // divisor, greatest(numerator, ranges) // divisor + 1)
            self._tests[self._fresh("r")] = within(goal, Bounds(ZERO, divisor))
            quotient, remainder = other, goal
        self._solutions.append({(numerator // divisor).expr: quotient, (numerator % divisor).expr: remainder})
        return self._solve(numerator - divisor * quotient - remainder, ZERO, extent)

    def _solve_by_phase(self, subscript: Formula, free: Sequence[str], axis: int) -> bool:
        coefficients, rest = subscript.parts(*free)
        if len(free) != 2 or set(coefficients) != set(map(index, free)) or rest.indices:
            return False
        major, minor = free
        element, extent = formula(index(self._element[axis])), self._contribution.tensor.shape[axis]
        stride, (low, high) = coefficients[index(major)], self._free[minor]
        if coefficients[index(minor)] != ONE or stride == ONE or not stride.is_nonnegative(presuming=True):
            return False
        self.strides.append(Stride(stride, self._contribution.tensor))
        phase = self._keep(self._fresh(f"{major}_phase"), stride, axis, element % stride)
        block = self._keep(self._fresh(f"{major}_block"), (extent + stride - 1) // stride, axis, element // stride)
        back = ZERO
        if Bounds(low + rest, high + rest) != Bounds(ZERO, stride):
            back = formula(index(extra := self._fresh(f"{major}_back")))
            self._free[extra] = Bounds((low + rest) // stride, (high - 1 + rest) // stride + 1)
        self._eliminate(major, block - back)
        self._eliminate(minor, stride * back + phase - rest)
        self._needless += within(stride * block + phase, Bounds(ZERO, extent))
        self._multiples[(stride * (element // stride)).expr] = element - element % stride
        return True

    def nest(self, target: SymbolicTensor) -> SymbolicNest:
        element, whole = tuple(map(index, self._element)), target.whole(self._element)
        pins = [compare("eq", formula(index(name)), at) for name, at in self._pinned]
        names = [name for name in self._tests if name in self._contribution.ranges and name not in self._kept]
        labels = {self._solved(index(name)): name for name in names}
        if not self._free:
            tests, value = self._tests_and_value()
            tests = undecided([self._whole_quotients(substituted(t, self._lookup)) for t in [*pins, *tests]], whole)
            value = self._whole_quotients(substituted(value, self._lookup))
            return SymbolicNest(target, element, None, guarded(tests, value), whole, labels=labels)
        value = self._guarded_factors() or guarded(*self._tests_and_value())
        if self._kept.keys() == whole.keys():
            return SymbolicNest(target, element, "add", value, whole | self._free, labels=labels)
        kept = sorted(self._kept, key=self._axes.__getitem__)
        part = self._body.tensor(f"{target.name}_part", value.dtype, (self._kept[name].high for name in kept))
        self._body.define(
            SymbolicNest(part, tuple(map(index, kept)), "add", value, part.whole(kept) | self._free, labels=labels)
        )
        found = part.read(self._lookup[index(name)].expr for name in kept)
        return SymbolicNest(
            target, element, None, guarded([substituted(pin, self._lookup) for pin in pins], found), whole
        )

    def _whole_quotients(self, root: Expr) -> Expr:
        """Reads of the tensor itself get the element's own subscripts back."""

        def restore(node: Expr) -> Expr:
            found = formulas_in(node).get(node)
            for multiple, numerator in self._multiples.items():
                if found and _holds_terms_of(found, formula(multiple)):
                    return (found - formula(multiple) + numerator).expr
            return node

        return normalized(root, restore) if self._multiples else root

    def _open(self, tests: Sequence[Expr], given: Sequence[Expr] = ()) -> list[Expr]:
        return undecided(map(self._solved, tests), self._kept | self._free, given)

    def _tests_and_value(self) -> tuple[list[Expr], Expr]:
        tests = [*(test for own in self._tests.values() for test in own), *(c.test for c in self._contribution.path)]
        return self._open(tests), self._solved(self._contribution.value)

    def _guarded_factors(self) -> Expr | None:
        """A product of plain reads with each test on the reads that need it: still a contraction, and as fast."""
        contribution = self._contribution
        factors = _factors(contribution.value)
        reads = [factor.operand if isinstance(factor, Cast) else factor for factor in factors]
        if self._open([condition.test for condition in contribution.path], self._needless):
            return None
        for read in reads:
            if indices_of(read) and not (
                isinstance(read, Read) and is_always_inside(read, contribution.ranges, self._body)
            ):
                return None
        if not self._tests.keys() <= set(indices_of(*reads)):
            return None
        guarded_factors = (
            guarded(self._open([t for name in indices_of(f) for t in self._tests.get(name, ())]), self._solved(f))
            for f in factors
        )
        return reduce(lambda a, b: Apply(a.dtype, "mul", (a, b)), guarded_factors)


def _holds_terms_of(whole: Formula, part: Formula) -> bool:
    return set(part.terms) <= set(whole.terms) and part.constant in (0, whole.constant)


def _factors(value: Expr) -> list[Expr]:
    factors: list[Expr] = []
    while isinstance(value, Apply) and value.op == "mul":
        factors.insert(0, value.arguments[1])
        value = value.arguments[0]
    return [value, *factors]
