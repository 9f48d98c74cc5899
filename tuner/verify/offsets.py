"""Inputs that bound ranges: what each stands for, and values that describe rows which fill their data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from polyevo.dsl.expr import Apply, Expr, Index, Read
from polyevo.dsl.sized import SizedProgram, Statement, Tensor, data_indices
from polyevo.dsl.sizes.linear import linear
from polyevo.tuner.verify.reading import definitions_of, index_intervals, interval, reads_of, subscripts_of, uncast

# "offsets" has each row's start and then the total. A "count" stands alone. "rows" numbers the row of each entry.
Role = Literal["offsets", "starts", "ends", "lengths", "count", "rows"]

_USUAL_LENGTH = 32  # where no tensor limits it
_EMPTY_SHARE = 0.03
_LONGEST_ROW = 64  # times the usual one, where rows are uneven


@dataclass(frozen=True)
class Ragged:
    role: Role
    rows: int
    axis: int = -1  # along which the rows follow each other
    least: int = 0
    total: float = math.inf  # the greatest end
    longest: float = math.inf  # of one row


@dataclass(frozen=True)
class _Sum:
    """An integer expression as multiples of inputs, whichever of their elements are read, and a number."""

    weights: Mapping[str, Fraction]  # 0 for an input whose reads cancel, as in a row's length
    rest: Fraction = Fraction(0)

    def __add__(self, other: "_Sum") -> "_Sum":
        names = [*self.weights, *other.weights]
        weights = {name: Fraction(self.weights.get(name, 0) + other.weights.get(name, 0)) for name in names}
        return _Sum(weights, self.rest + other.rest)

    def __mul__(self, factor: Fraction | int) -> "_Sum":
        return _Sum({name: weight * factor for name, weight in self.weights.items()}, self.rest * factor)

    @property
    def added(self) -> list[str]:
        return [name for name, weight in self.weights.items() if weight > 0]


class _Ends:
    """The ends of expressions over the points of a statement, followed through the temporaries that name values."""

    def __init__(self, sized: SizedProgram, statement: Statement) -> None:
        self._sized, self._intervals, data = sized, index_intervals(statement), data_indices(statement.ranges)
        self.ranges = {each.index: each for each in statement.ranges if each.index in data}
        self.caps: list[tuple[_Sum, int]] = []  # what a `min` has cut, and to which number

    def of(self, node: Expr, is_high: bool) -> _Sum | None:
        if known := interval(node := uncast(node), self._intervals):
            return _Sum({}, Fraction(known[is_high]))
        match node:
            case Read(tensor=name) if name in self._sized.inputs:
                return _Sum({name: Fraction(1)}) if node.dtype.is_integer else None
            case Read(tensor=name) if name in definitions_of(self._sized):
                inner = _Ends(self._sized, definition := definitions_of(self._sized)[name])
                inner.caps = self.caps
                return inner.of(definition.value, is_high)
            case Index(name=name):
                end = self.of(self.ranges[name].high if is_high else self.ranges[name].low, is_high)
                return end and end + _Sum({}, Fraction(-is_high))
            case Apply(op=op, arguments=(left, right)):
                return self._combined(op, self.of(left, is_high), self.of(right, is_high != (op == "sub")))
        return None

    def _combined(self, op: str, left: _Sum | None, right: _Sum | None) -> _Sum | None:
        if not left or not right:
            return None
        if op in ("add", "sub"):
            return left + right * (1 if op == "add" else -1)
        if op in ("mul", "min", "max") and not left.weights:
            left, right = right, left
        if op == "min" and not right.weights:
            self.caps.append((left, int(right.rest)))
        if op in ("min", "max"):
            return left
        if op in ("mul", "div") and not right.weights and right.rest > 0:
            return left * (right.rest if op == "mul" else 1 / right.rest)
        return None


def ragged_inputs(sized: SizedProgram) -> dict[str, Ragged]:
    found: dict[str, Ragged] = {}
    partners: list[list[str]] = []  # that describe the same rows
    limits: list[tuple[_Sum, int]] = []  # each sum is at most its number
    for statement in sized.statements:
        ends = _Ends(sized, statement)
        for each in ends.ranges.values():
            if roles := _roles(ends.of(each.low, False), ends.of(each.high, True)):
                found = {name: _ragged(sized, name, role) for name, role in roles.items()} | found
                partners.append(list(roles))
        for subscript, extent in subscripts_of(statement, sized):
            low, high = ends.of(subscript, False), ends.of(subscript, True)
            limits += [(end, most) for end, most in ((high, extent - 1), (low and low * -1, 0)) if end]
            if high and len(high.added) == 2 and low and len(low.added) == 1:  # as in `Start(r) + j`, j in 0:Length(r)
                roles = {name: "starts" if name in low.added else "lengths" for name in high.added}
                found |= {name: _ragged(sized, name, role) for name, role in roles.items()}
                partners.append(list(roles))
        limits += [(cut, most) for cut, most in ends.caps if not cut.added]
    for bounded, most in limits:
        found |= {name: _limited(found[name], bounded, name, most) for name in bounded.weights if name in found}
    for names in partners:
        shared = [found[name] for name in names]
        least, total, longest = (
            max(r.least for r in shared),
            min(r.total for r in shared),
            min(r.longest for r in shared),
        )
        found |= {name: replace(found[name], least=least, total=total, longest=longest) for name in names}
    return _row_numbers(sized, found) | found


def _roles(low: _Sum | None, high: _Sum | None) -> dict[str, Role]:
    low, high = low or _Sum({}), high or _Sum({})
    roles: dict[str, Role] = dict.fromkeys([*low.weights, *high.weights], "count")
    roles |= {name: "offsets" for name, weight in high.weights.items() if not weight}
    match low.added or [name for name, weight in high.weights.items() if weight < 0], high.added:
        case [start], [end]:
            roles |= {start: "offsets"} if start == end else {start: "starts", end: "ends"}
        case [start], [_, _] if start in high.added:
            roles |= {name: "starts" if name == start else "lengths" for name in high.added}
    return roles


def _ragged(sized: SizedProgram, name: str, role: Role) -> Ragged:
    shape = sized.tensors[name].shape or (1,)
    reads = [read for statement in sized.statements for read in reads_of(statement) if read.tensor == name]
    shifted = (
        axis for read in reads for axis, at in enumerate(read.subscripts) if linear(at).terms and linear(at).constant
    )
    axis = next(shifted, len(shape) - 1)
    return Ragged(role, max(shape[axis] - (role == "offsets"), 1), axis)


def _limited(ragged: Ragged, bounded: _Sum, name: str, most: int) -> Ragged:
    weight, room = bounded.weights[name], most - bounded.rest
    if not sum(bounded.weights.values()):
        return replace(ragged, longest=min(ragged.longest, max(math.floor(room), 0)))
    if weight > 0:
        return replace(ragged, total=min(ragged.total, max(math.floor(room / weight), 0)))
    return replace(ragged, least=max(ragged.least, math.ceil(room / weight))) if len(bounded.weights) == 1 else ragged


def _row_numbers(sized: SizedProgram, found: Mapping[str, Ragged]) -> dict[str, Ragged]:
    """The inputs that choose among offsets."""
    reads = (read for statement in sized.statements for read in reads_of(statement) if read.tensor in found)
    choices = (
        (uncast(read.subscripts[found[read.tensor].axis]), found[read.tensor]) for read in reads if read.subscripts
    )
    return {
        choice.tensor: replace(ragged, role="rows")
        for choice, ragged in choices
        if isinstance(choice, Read) and choice.tensor in sized.inputs and ragged.role == "offsets"
    }


def ragged_values(tensor: Tensor, ragged: Ragged, is_uneven: bool) -> NDArray[Any]:
    """In the tensor's shape. Inputs that describe the same rows agree, since each draws the same lengths."""
    rng, size = np.random.default_rng(ragged.rows), math.prod(tensor.shape)
    least, unlimited = ragged.least, ragged.least + _USUAL_LENGTH * (1 if ragged.role == "count" else ragged.rows)
    total = int(max(min(ragged.total if ragged.total < math.inf else unlimited, tensor.dtype.limits[1]), least))
    if ragged.role == "count":
        most = int(min(total, least + ragged.longest))
        counts = rng.integers(least, most, size, endpoint=True)
        counts[:1], counts[-1:] = least if size > 2 else counts[:1], most
        return counts.reshape(tensor.shape)
    offsets = least + _offsets(rng, ragged.rows, total - least, ragged.longest, is_uneven)
    if ragged.role == "rows":
        entries = np.linspace(offsets[0], offsets[-1], size, endpoint=False)
        return np.clip(np.searchsorted(offsets, entries, "right") - 1, 0, ragged.rows - 1).reshape(tensor.shape)
    values = {"offsets": offsets, "starts": offsets[:-1], "ends": offsets[1:], "lengths": np.diff(offsets)}[ragged.role]
    along = [extent if axis == ragged.axis else 1 for axis, extent in enumerate(tensor.shape)]
    return np.broadcast_to(np.resize(values, along), tensor.shape)


def _offsets(rng: np.random.Generator, rows: int, total: int, longest: float, is_uneven: bool) -> NDArray[Any]:
    """They rise from 0 to `total`, unless rows are too short for that. Uneven ones start later and end sooner."""
    shares = rng.gamma(0.2 if is_uneven else 4, size=rows) * (rng.random(rows) >= _EMPTY_SHARE * (rows > 16)) + 1e-9
    shares[rows // 3] += is_uneven * min(shares.sum(), _LONGEST_ROW * shares.mean())
    margin = min(total // 4, 3) * is_uneven
    ends = np.rint(np.cumsum(shares) / shares.sum() * (total - 2 * margin)).astype(np.int64)
    lengths = np.minimum(np.diff(ends, prepend=0), min(longest, total)).astype(np.int64)
    return np.cumsum(np.r_[margin, lengths])
