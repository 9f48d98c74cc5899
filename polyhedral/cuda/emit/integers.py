"""Index arithmetic in the loop IR, with each variable's range and alignment.

The ranges remove tests that cannot fail and keep most arithmetic in 32 bits; the alignments allow vectors.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import INDEX, Local, Offset, Operand, Type

TRUTH = Type(DType.BOOL)
ZERO: Offset = Linear()
WHOLLY = -1  # as a loop's `unroll`

_LEAST, _GREATEST = DType.INT64.limits


@dataclass(frozen=True)
class KnownRange:
    least: int = _LEAST
    greatest: int = _GREATEST
    multiple: int = 1  # 0 only for the number 0

    @property
    def wraps(self) -> bool:
        return self.least < _LEAST or self.greatest > _GREATEST

    @property
    def magnitude(self) -> int:
        return max(-self.least, self.greatest)


def number(value: int) -> Offset:
    return Linear((), value)


def range_of(offset: Offset, ranges: Mapping[Local, KnownRange]) -> KnownRange:
    """Before any wrapping."""
    least = greatest = multiple = offset.constant
    for variable, factor in offset.terms:
        known = ranges[variable]
        ends = known.least * factor, known.greatest * factor
        least, greatest = least + min(ends), greatest + max(ends)
        multiple = math.gcd(multiple, known.multiple * factor)
    return KnownRange(least, greatest, abs(multiple))


class Integers:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.ranges: dict[Local, KnownRange] = {}

    def range(self, offset: Offset) -> KnownRange:
        return range_of(offset, self.ranges)

    def define(self, op: str, known: KnownRange, *operands: Operand) -> Offset:
        variable = self.builder.define(op, INDEX, *operands)
        self.ranges[variable] = KnownRange() if known.wraps else known
        return Linear.of(variable)

    def digits(self, source: Offset, radices: Sequence[Offset]) -> list[Offset]:
        """The digits of a number that is not negative, the least first, and then what remains of it."""
        digits, greatest = [], self.range(source).greatest
        for position, radix in enumerate(map(self.range, [*radices, number(greatest + 1)])):
            most = min(radix.greatest - 1, greatest)
            if not any(each.terms for each in (source, *radices)):
                digits.append(number(greatest % radix.least))
            else:
                digits.append(self.define("digit", KnownRange(0, most), source, position, *radices) if most else ZERO)
            greatest //= max(radix.least, 1)
        return digits

    def times(self, left: Offset, right: Offset) -> Offset:
        if not left.terms or not right.terms:
            return left * right.constant if left.terms else right * left.constant
        one, other = self.range(left), self.range(right)
        corners = [a * b for a in (one.least, one.greatest) for b in (other.least, other.greatest)]
        return self.define("mul", KnownRange(min(corners), max(corners), one.multiple * other.multiple), left, right)

    def divided(self, op: str, dividend: Offset, divisor: int) -> Offset:
        """The language's "div" or "mod", by a divisor other than 0."""
        known = self.range(dividend)
        if not known.wraps and (quotient := dividend.divided(divisor)) is not None:
            return quotient if op == "div" else dividend - quotient * divisor
        known = KnownRange() if known.wraps else known
        remainders = 0, divisor - 1 if divisor > 0 else divisor + 1
        ends = (known.least // divisor, known.greatest // divisor) if op == "div" else remainders
        multiple = known.multiple // abs(divisor) if op == "div" and known.multiple % divisor == 0 else 1
        return self.define(op, KnownRange(min(ends), max(ends), multiple), dividend, divisor)

    def extreme(self, op: str, left: Offset, right: Offset) -> Offset:
        """The language's "min" or "max" of two indices."""
        ranges = [KnownRange() if each.wraps else each for each in (self.range(left), self.range(right))]
        if KnownRange() not in ranges:
            gap = self.range(right - left)
            if gap.least >= 0 or gap.greatest <= 0:
                return left if (gap.least >= 0) == (op == "min") else right
        pick = min if op == "min" else max
        least, greatest = pick(each.least for each in ranges), pick(each.greatest for each in ranges)
        return self.define(op, KnownRange(least, greatest, math.gcd(*(each.multiple for each in ranges))), left, right)

    def either(self, value: Operand, *choices: Offset) -> Offset:
        """A value that is known to be one of some indices."""
        ranges = [self.range(each) for each in choices]
        known = KnownRange(min(each.least for each in ranges), max(each.greatest for each in ranges))
        return self.define("convert", known, value)

    def at_most(self, offset: Offset, greatest: int) -> Offset:
        """For code that runs only where the index is no greater."""
        known = self.range(offset)
        is_news = offset.terms and greatest < known.greatest
        return self.define("convert", KnownRange(known.least, greatest), offset) if is_news else offset

    def less(self, left: Offset, right: Offset) -> list[Local]:
        """The test, or none where it always holds."""
        return [] if self.range(right - left).least > 0 else [self.builder.define("below", TRUTH, left, right)]

    @contextmanager
    def counter(self, stem: str, count: int | Offset, unroll: int = WHOLLY) -> Iterator[Offset]:
        """Runs from 0 to just below `count`."""
        count = number(count) if isinstance(count, int) else count
        if count == number(1):
            yield ZERO
            return
        known = self.range(count)
        with self.builder.loop(stem, ZERO, count, unroll=unroll) as counter:
            self.ranges[counter.terms[0][0]] = KnownRange(0, max(known.greatest - 1, 0))
            with self.builder.fence() if known.least < 1 else nullcontext():
                yield counter

    @contextmanager
    def stride(self, stem: str, start: Offset, stop: Offset, step: int, unroll: int) -> Iterator[Offset]:
        """A loop that may not run at all."""
        first = self.range(start)
        greatest = max(first.greatest, self.range(stop).greatest - 1)
        with self.builder.loop(stem, start, stop, step, unroll=unroll) as counter, self.builder.fence():
            known = KnownRange(first.least, greatest, math.gcd(first.multiple, step))
            self.ranges[counter.terms[0][0]] = KnownRange() if known.wraps else known
            yield counter
