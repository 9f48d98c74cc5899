"""Turns a value at neighbouring steps of a loop into one word, computing on all its parts at once where it can.

    X[k] - Zero, for k in 2 * j and 2 * j + 1   =>   sub(widen(word(X[2 * j], X[2 * j + 1])), word(Zero, Zero))

A part holds its value modulo its width. Only an operator that looks beyond those bits needs a proof that it fits.
"""

import math
from collections.abc import Sequence

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, rewrite
from polyevo.dsl.folding import INTEGER_OPERATORS, to_integer
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, is_division, is_size, linear
from polyevo.polyhedral.cpu.dots.bounds import ValueBounds
from polyevo.polyhedral.ir.nodes import TRUE, Load, both, constant, folded, load, substitute
from polyevo.polyhedral.ir.word_nodes import InParts, Joined, Widened

_WORD = DType.INT32
_PARTS = {2: (DType.INT16, DType.UINT16), 4: (DType.INT8, DType.UINT8)}  # by their number in a word


def at_step(node: Expr, loop: str, step: Expr, guard: Expr) -> Expr:
    """The value at one step. Nothing is read unless the guard holds."""

    def guarded(each: Expr) -> Expr:
        return load(each.buffer, each.subscripts, both(guard, each.guard)) if isinstance(each, Load) else _folded(each)

    return rewrite(substitute(node, {loop: step}), guarded)


def _folded(node: Expr) -> Expr:
    if is_division(node) and not is_size(node) and (divisor := linear(node.operands[1]).constant) > 1:
        dividend = linear(node.operands[0])
        unit = math.gcd(divisor, *(factor for _, factor in dividend.terms))
        whole, rest = dividend.split(unit)
        if 1 < unit < divisor:  # as (2 * j + 1) / 64, which is j / 32
            coarse = node.with_operands((expression(whole), integer(divisor // unit)))
            return expression(linear(coarse) * unit + rest) if isinstance(node, Apply) and node.op == "mod" else coarse
    if is_affine(node):
        return expression(linear(node))
    numbers = [each.value for each in node.operands if isinstance(each, Const) and not each.dtype.is_float]
    if len(numbers) == len(node.operands) and not node.dtype.is_float:
        if isinstance(node, Cast):
            return constant(node.dtype, to_integer(numbers[0], node.dtype))
        if isinstance(node, Apply) and node.op in INTEGER_OPERATORS:
            return constant(node.dtype, to_integer(INTEGER_OPERATORS[node.op](*numbers), node.dtype))
    return folded(node)


class Words:
    """The loop's index numbers the words. `guards` say of each part whether it exists."""

    def __init__(self, loop: str, guards: Sequence[Expr], bounds: ValueBounds) -> None:
        self._loop, self._guards, self._bounds = loop, guards, bounds
        self._length = len(guards)
        self._signed, self._unsigned = _PARTS[self._length]
        self._known: dict[Expr, Expr] = {}

    def of(self, node: Expr) -> Expr:
        if node not in self._known:
            parts = self._parts(node)
            self._known[node] = (len(set(parts)) > 1 and self._at_once(node)) or self._joined(parts)
        return self._known[node]

    def without_missing_parts(self, word: Expr) -> Expr:
        if all(guard is TRUE for guard in self._guards):
            return word
        masks = [
            folded(Apply(_WORD, "select", (guard, *(constant(_WORD, n) for n in (-1, 0))))) for guard in self._guards
        ]
        return _bits("bitand", word, self._joined(masks))

    def _parts(self, node: Expr) -> list[Expr]:
        first = linear(index(self._loop)) * self._length
        return [at_step(node, self._loop, expression(first + at), guard) for at, guard in enumerate(self._guards)]

    def _joined(self, parts: Sequence[Expr]) -> Expr:
        bits, cost = 32 // self._length, 3.0 * self._length - 2
        numbers = [int(each.value) % 2**bits for each in parts if isinstance(each, Const)]
        if len(numbers) == len(parts):
            return constant(_WORD, to_integer(sum(each << bits * at for at, each in enumerate(numbers)), _WORD))
        if self._length == 2 and (pair := Joined(DType.UINT16, "word", tuple(parts), cost)).as_load(None):
            return Widened(_WORD, "widen", (pair,), 1.0, parts[0].dtype)
        return Joined(_WORD, "word", tuple(parts), cost)

    def _at_once(self, node: Expr) -> Expr | None:
        is_wide_enough = node.dtype.itemsize >= self._signed.itemsize
        match node:
            case Cast(operand=operand) if operand.dtype is DType.BOOL:
                mask = self._mask(operand)
                return mask and _bits("bitand", mask, self.of(constant(_WORD, 1)))
            case Cast(operand=operand) if operand.dtype.is_integer:
                return self.of(operand) if is_wide_enough or self._bounds.fits(operand, node.dtype) else None
            case Apply(op=op, arguments=arguments) if is_wide_enough and not is_affine(node):
                return self._modular(op, arguments) or self._of_whole_values(op, arguments)
        return None

    def _modular(self, op: str, arguments: tuple[Expr, ...]) -> Expr | None:
        if op in ("add", "sub", "neg") or (op == "mul" and self._length == 2):  # no instruction multiplies bytes
            return _in_parts(op, self._signed, *map(self.of, arguments))
        if op in ("bitand", "bitor", "bitxor", "bitnot"):
            return _bits(op, *map(self.of, arguments))
        if op == "mod" and (places := _logarithm(arguments[1])) is not None:
            return _bits("bitand", self.of(arguments[0]), self.of(integer(2**places - 1)))
        if op != "select":
            return None
        if len(conditions := set(self._parts(arguments[0]))) == 1:
            return folded(Apply(_WORD, op, (conditions.pop(), *map(self.of, arguments[1:]))))
        if mask := self._mask(arguments[0]):
            then, otherwise = map(self.of, arguments[1:])
            return _bits("bitor", _bits("bitand", mask, then), _bits("bitand", _bits("bitnot", mask), otherwise))
        return None

    def _of_whole_values(self, op: str, arguments: tuple[Expr, ...]) -> Expr | None:
        match op, arguments:
            case "min" | "max", _ if part := self._holding(*arguments):
                return _in_parts(op, part, *map(self.of, arguments))
            case "abs", (Apply(op="sub", arguments=sides) as gap,) if not gap.dtype.is_unsigned and (
                part := self._holding(*sides)
            ):
                return _in_parts("sub", part, *(_in_parts(end, part, *map(self.of, sides)) for end in ("max", "min")))
            case "abs", (operand,) if part := self._holding(operand):
                return _in_parts(op, part, self.of(operand))
            case "div", (dividend, divisor) if (places := _logarithm(divisor)) is not None:
                return self._shifted(dividend, constant(_WORD, places))
            case "shr", (shifted, count) if count.dtype is _WORD and len(counts := set(self._parts(count))) == 1:
                return self._shifted(shifted, counts.pop())
        return None

    def _shifted(self, node: Expr, count: Expr) -> Expr | None:
        """The whole word moves, and each part then drops what it got from its neighbour."""
        if not self._bounds.fits(node, self._unsigned):
            return None
        kept = _folded(_bits("shr", constant(_WORD, self._unsigned.limits[1]), count))
        return _bits("bitand", _bits("shr", self.of(node), count), self._joined([kept] * self._length))

    def _mask(self, condition: Expr) -> Expr | None:
        match condition:
            case Apply(op=op, arguments=sides) if op in COMPARISONS and not is_affine(sides[0]):
                part = self._holding(*sides)
                return _in_parts(op, part, *map(self.of, sides)) if part else None
        return None

    def _holding(self, *nodes: Expr) -> DType | None:
        if not all(each.dtype.is_integer for each in nodes):
            return None
        return next((part for part in _PARTS[self._length] if all(self._bounds.fits(n, part) for n in nodes)), None)


def _in_parts(op: str, part: DType, *words: Expr) -> Expr:
    return InParts(_WORD, op, words, 1.0, part)


def _bits(op: str, *words: Expr) -> Expr:
    return Apply(_WORD, op, words)


def _logarithm(node: Expr) -> int | None:
    number = int(node.value) if isinstance(node, Const) else 0
    return number.bit_length() - 1 if number > 0 and number.bit_count() == 1 else None
