"""Finds the extremes that only keep numbers in range, so that no output varies with them and they need no gradient.

It lets one move by a small `c`, and follows what that does to each value:

    Top(b) max=! X(b, v)                shifted by c(b)
    Z(b) +=! exp(X(b, v) - Top(b))      scaled by exp(-c(b))
    Y(b) = log(Z(b)) + Top(b)           still
"""

import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, indices_of, rewrite, walk
from polyevo.dsl.gradient.body import SymbolicNest, tensors_read
from polyevo.dsl.gradient.forward.definitions import CellWrite, DefinedNest
from polyevo.dsl.sizes.linear import index

_LOG_OF_TWO = Const(DType.FLOAT64, math.log(2))
_EXPONENTS = {"sqrt": Fraction(1, 2), "rsqrt": Fraction(-1, 2)}


@dataclass(frozen=True)
class _Motion:
    """A value is shifted by a product, or scaled by its `exp`. A factor that itself moves stands for its own shift."""

    is_scale: bool
    number: Fraction
    powers: frozenset[tuple[Expr, int]]

    def times(self, factor: Expr, power: int = 1) -> "_Motion":
        if isinstance(factor, Const) and factor.value and math.isfinite(factor.value):
            return self.multiplied(Fraction(factor.value) ** power)
        powers = Counter(dict(self.powers))
        powers[factor] += power
        return replace(self, powers=frozenset(each for each in powers.items() if each[1]))

    def multiplied(self, number: Fraction | int) -> "_Motion":
        return replace(self, number=self.number * number)

    def renamed(self, values: Mapping[Expr, Expr]) -> "_Motion":
        result = replace(self, powers=frozenset())
        for factor, power in self.powers:
            result = result.times(rewrite(factor, lambda node: values.get(node, node)), power)
        return result


def idle_extremes(definitions: Sequence[DefinedNest | CellWrite], outputs: Container[str]) -> set[str]:
    """The targets of those `min=` and `max=` with respect to which every output has the derivative 0."""
    reads = [tensors_read(each.nest) for each in definitions]

    def is_idle(start: int) -> bool:
        moving: dict[str, _Motion | None] = {definitions[start].nest.target.name: None}  # None if no rule says how
        for each, read in zip(definitions[start + 1 :], reads[start + 1 :], strict=True):
            if not read.isdisjoint(moving) and (motion := _motion_of(each.nest.value, moving)):
                if isinstance(each, CellWrite) or each.nest.target.name in read:
                    return False
                moving[each.nest.target.name] = _stored(each.nest, motion)
        return not any(name in outputs for name in moving)

    return {
        each.nest.target.name
        for at, each in enumerate(definitions)
        if isinstance(each, DefinedNest) and each.nest.reduction in ("min", "max") and is_idle(at)
    }


def _axes(subscripts: Sequence[Expr]) -> list[Expr]:
    """Indices that no program can name."""
    return [index(str(axis)) for axis in range(len(subscripts))]


def _stored(nest: SymbolicNest, motion: _Motion) -> _Motion | None:
    """The target's, in terms of its axes. All the terms of one element must move alike."""
    motion = motion.renamed(dict(zip(nest.subscripts, _axes(nest.subscripts), strict=True)))
    is_shared = nest.ranges.keys().isdisjoint(indices_of(*(factor for factor, _ in motion.powers)))
    passes = nest.reduction in (None, "min", "max") or (nest.reduction == "add" and motion.is_scale)
    return motion if is_shared and passes else None


def _motion_of(root: Expr, tensors: Mapping[str, _Motion | None]) -> _Motion | None:
    """None where it is still. As in any derivative, conditions and integers count as fixed."""
    moving: dict[Expr, _Motion] = {}
    for node in (each for each in walk(root) if each.dtype.is_float):
        if isinstance(node, Read) and node.tensor in tensors:
            known = tensors[node.tensor]
            found = known and known.renamed(dict(zip(_axes(node.subscripts), node.subscripts, strict=True)))
        elif any(each in moving for each in node.operands):
            found = _applied(node, moving) if isinstance(node, Apply) else moving[node.operands[0]]
        else:
            continue
        if not found or found.number:
            moving[node] = found or _Motion(False, Fraction(1), frozenset({(node, 1)}))
    return moving.get(root)


def _applied(node: Apply, moving: Mapping[Expr, _Motion]) -> _Motion | None:
    """None where no rule holds. Some operand moves."""
    op, operands = node.op, node.arguments[node.op == "select" :]
    signs = (1, -1) if op in ("sub", "div") else (1, 1)
    motions = [moving[each] for each in operands if each in moving]
    own = motions[0]
    if any((each.is_scale, each.powers) != (own.is_scale, own.powers) for each in motions):
        return None
    if op in (("mul", "div") if own.is_scale else ("add", "sub")):
        numbers = (sign * moving[each].number for sign, each in zip(signs, operands, strict=True) if each in moving)
        return replace(own, number=sum(numbers, Fraction()))
    if op in ("select", "min", "max", "fmin", "fmax", "add", "sub"):
        return own if all(moving.get(each) == own or _absorbs(each, own) for each in operands) else None
    if own.is_scale:
        return _of_scaled(node, own)
    match op:
        case "neg":
            return own.multiplied(-1)
        case "exp" | "exp2":
            return replace(own if op == "exp" else own.times(_LOG_OF_TWO), is_scale=True)
        case "mul" | "div" if operands[1] not in moving:
            return own.times(operands[1], signs[1])
        case "mul" if operands[0] not in moving:
            return own.times(operands[0])
    return None


def _of_scaled(node: Apply, own: _Motion) -> _Motion | None:
    match node:
        case Apply(op="neg" | "abs" | "fabs"):
            return own
        case Apply(op="log" | "log2"):
            return replace(own if node.op == "log" else own.times(_LOG_OF_TWO, -1), is_scale=False)
        case Apply(op="pow", arguments=(_, Const() as exponent)):
            return own.times(exponent)
    return own.multiplied(_EXPONENTS[node.op]) if node.op in _EXPONENTS else None


def _absorbs(node: Expr, motion: _Motion) -> bool:
    """No scale moves 0, and no shift an infinity."""
    node = node.operand if isinstance(node, Cast) else node
    return isinstance(node, Const) and (node.value == 0 if motion.is_scale else math.isinf(node.value))
