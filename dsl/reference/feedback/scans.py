"""Recurrences whose steps compose: `Y(t) = gain * Y(t - lag) + rest`, and the same with `min` or `max` for the sum.

Composing them in pairs takes a few passes, however long the sequence is. A kernel may group the steps in any way
too, so each step's error bound counts the largest value that such a group can hold.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, Index, walk
from polyevo.dsl.reference.error_bounds import LARGEST, ULP
from polyevo.dsl.reference.grid import BLOCK_POINTS, Grid, own_reads
from polyevo.dsl.reference.lattice import Lattice
from polyevo.dsl.reference.values import Array, Estimate
from polyevo.dsl.sized import Reduction, Statement

Join = Callable[[Array, Array, Array], Array]  # of a step's own part, its gain, and the earlier value

_ROUNDINGS = 2  # in ulps, of composing one more step with a group


@dataclass(frozen=True)
class Scan:
    """Its arrays have the index that it runs along as their first axis, in the order of the steps."""

    index: str
    lag: int  # negative where it runs downwards
    reduction: Reduction
    gain: Expr  # under `min` or `max`: 1 where the earlier element counts, and otherwise 0

    def pieces(self, grid: Grid) -> Iterator[dict[str, Array]]:
        """The values of the indices in each block."""
        along = np.asarray(grid.axes[self.index], np.int64)[:: 1 if self.lag > 0 else -1]
        across = Grid((), {index: values for index, values in grid.axes.items() if index != self.index})
        for piece in across.pieces(across.steps(max(4 * BLOCK_POINTS // len(along), 1), [across.axes])):
            indices = {index: values[np.newaxis] for index, values in piece.indices().items()}
            yield {self.index: along.reshape(-1, *[1] * len(indices)), **indices}

    def values(self, gain: Array, rest: Array) -> Array:
        if self.reduction == "add":
            return self._composed(gain, rest, lambda own, factor, earlier: own + factor * earlier)
        extreme = np.minimum if self.reduction == "min" else np.maximum
        return self._composed(gain, rest, lambda own, counts, earlier: np.where(counts, extreme(own, earlier), own))

    def errors(self, gain: Estimate, rest: Estimate, step: Estimate) -> Array:
        """`step` is the right side, from exact earlier elements. The bound is not finite where it tells nothing."""
        dtype, own = self.gain.dtype, np.zeros(rest.value.shape)
        for each in (rest, step):
            own = own if each.error is None else np.maximum(own, each.error)
        size = np.abs(gain.value.astype(np.float64))
        if self.reduction != "add" or not dtype.is_float:
            own = own if gain.error is None else np.where(gain.error > 0, np.inf, own)
            own = own if self.reduction != "add" else np.where(own > 0, np.inf, 0.0)
            return self._composed(
                size > 0, own, lambda own, counts, earlier: np.maximum(own, np.where(counts, earlier, 0))
            )
        size = size if gain.error is None else size + gain.error
        peak = self._composed(
            size,
            np.abs(step.value) + np.abs(rest.value),
            lambda own, factor, earlier: np.maximum(own, factor * earlier),
        )
        is_exact = not own.any() and np.isin(size, (0, 1)).all() and (lattice := Lattice.of(rest.value)).drift == 0
        if is_exact and lattice.holds(2 * peak, dtype).all():
            return own
        own = own + _ROUNDINGS * ULP[dtype] * peak
        if gain.error is not None:
            lag = abs(self.lag)
            own[lag:] += np.broadcast_to(gain.error, own.shape)[lag:] * peak[:-lag]
        return self.values(size, np.where(peak < LARGEST[dtype] / 4, own, np.inf))

    def _composed(self, gain: Array, rest: Array, join: Join) -> Array:
        gain = gain.reshape((1,) * (rest.ndim - gain.ndim) + gain.shape)
        gain, lag = np.broadcast_to(gain, (len(rest), *gain.shape[1:])), min(abs(self.lag), len(rest))
        spare = [(0, -len(rest) % lag), *[(0, 0)] * (rest.ndim - 1)]  # the steps form `lag` separate sequences
        gains, rests = ((np.pad(a, spare) if spare[0][1] else a).reshape(-1, lag, *a.shape[1:]) for a in (gain, rest))
        return _prefixes(gains, rests, join).reshape(-1, *rest.shape[1:])[: len(rest)]


def _prefixes(gain: Array, rest: Array, join: Join) -> Array:
    """Neighbours are joined in pairs, whose results give the odd steps. Those give the even ones."""
    total = rest.copy()
    if len(rest) > 1:
        pairs = len(rest) // 2 * 2
        total[1::2] = _prefixes(gain[1::2] * gain[:pairs:2], join(rest[1::2], gain[1::2], rest[:pairs:2]), join)
        total[2::2] = join(rest[2::2], gain[2::2], total[1:-1:2])
    return total


@lru_cache(maxsize=16)
def scan_of(statement: Statement, dtype: DType) -> Scan | None:
    """`dtype` is the target's. A narrow one rounds or wraps at each step, so its steps do not compose."""
    reads, left = own_reads(statement), statement.subscripts
    if len({read.subscripts for read in reads}) != 1 or dtype.itemsize < 4:
        return None
    match [
        (written, wanted) for written, wanted in zip(left, reads[0].subscripts, strict=True) if written is not wanted
    ]:
        case [(Index(name=name) as own, Apply(op="add" | "sub" as op, arguments=(moved, Const(value=int(lag)))))]:
            if moved is not own or not lag or left.count(own) > 1:
                return None
            for reduction in ("add", "min", "max"):
                if gain := _gain(statement.value, dict.fromkeys(reads, _number(dtype, 1)), reduction):
                    return Scan(name, lag if op == "sub" else -lag, reduction, gain)
    return None


def _gain(value: Expr, ones: Mapping[Expr, Expr], reduction: Reduction) -> Expr | None:
    """None unless `value` is linear in the reads, or is their `min` or `max` with others."""
    gains, dtype = dict(ones), value.dtype
    zero = _number(dtype, 0)
    for node in walk(value):
        flags = [operand in gains for operand in node.operands]
        if not any(flags):
            continue
        if not isinstance(node, Apply) or node.dtype is not dtype:
            return None
        own = tuple(gains.get(operand, zero) for operand in node.operands)
        scaled = tuple(gains.get(operand, operand) for operand in node.operands)
        match node.op if reduction == "add" or node.op == "select" else node.op == reduction, flags:
            case "select", _:
                gains[node] = Apply(dtype, "select", (node.operands[0], *own[1:]))
            case True, _:
                gains[node] = Apply(dtype, "max", own)
            case "add" | "sub" | "neg", _:
                gains[node] = node.with_operands(own)
            case "mul", [False, _] | [_, False]:
                gains[node] = node.with_operands(scaled)
            case "div", [_, False] if dtype.is_float:
                gains[node] = node.with_operands(scaled)
            case "fma", [a, b, _] if not (a and b):
                gains[node] = node.with_operands((*(scaled if a or b else own)[:2], own[2]))
            case _:
                return None
    return gains[value]


def _number(dtype: DType, value: int) -> Expr:
    return Const(dtype, float(value) if dtype.is_float else value)
