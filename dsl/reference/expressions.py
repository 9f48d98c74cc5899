"""Expressions over one block of iterations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce

import numpy as np

from polyevo._core.errors import BoundsError, Position
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Const, Expr, Index, Read, walk
from polyevo.dsl.reference.error_bounds import estimate, rounded_estimate
from polyevo.dsl.reference.stored import Stored
from polyevo.dsl.reference.values import Array, Estimate, compute, decides, held, overflowed, rounded


@dataclass(frozen=True)
class Schedule:
    """Nodes in the order of evaluation, each with the operands that nothing needs after it."""

    roots: tuple[Expr, ...]
    steps: tuple[tuple[Expr, tuple[Expr, ...]], ...]

    @staticmethod
    @lru_cache(maxsize=256)
    def of(*roots: Expr) -> "Schedule":
        nodes = list(walk(*roots))
        last_user = {operand: node for node in nodes for operand in node.operands if operand not in roots}
        return Schedule(roots, tuple((n, tuple({o for o in n.operands if last_user.get(o) is n})) for n in nodes))


@dataclass
class Evaluation:
    """Computes every node at every point, and then works out which subscripts were really evaluated.

    A node's faults are an array with 0 where it is sound, and elsewhere the number of a subscript outside its tensor.
    """

    indices: dict[str, Array]
    tensors: Mapping[str, Stored]
    with_errors: bool = False
    faults: dict[Expr, Array] = field(default_factory=dict)
    _outside: list[tuple[str, int, int, Array, Position]] = field(default_factory=list)

    def evaluate(self, schedule: Schedule) -> list[Estimate]:
        known: dict[Expr, Estimate] = {}
        for node, finished in schedule.steps:
            operands = [known[operand] for operand in node.operands]
            if self.faults:
                self._inherit_faults(node, operands)
            known[node] = self._estimate(node, operands)
            for operand in finished:
                del known[operand]
                self.faults.pop(operand, None)
        return [known[root] for root in schedule.roots]

    def confine(
        self, tensor: str, shape: Shape, subscripts: Sequence[Array], position: Position
    ) -> tuple[list[Array], Array | None]:
        """The subscripts moved into the tensor, and their faults."""
        confined, faults = [], []
        for axis, (subscript, extent) in enumerate(zip(subscripts, shape, strict=True)):
            if subscript.min() < 0 or subscript.max() >= extent:
                self._outside.append((tensor, axis, extent, subscript, position))
                outside = (subscript < 0) | (subscript >= extent)
                faults.append(np.where(outside, len(self._outside), 0))
                subscript = np.where(outside, 0, subscript)
            confined.append(subscript)
        return confined, first_fault(faults)

    def raise_fault(self, faults: Array) -> None:
        if faults.any():
            shape = np.broadcast_shapes(faults.shape, *(index.shape for index in self.indices.values()))
            faults = np.broadcast_to(faults, shape)
            point = np.unravel_index(np.argmax(faults > 0), shape)
            tensor, axis, extent, subscript, position = self._outside[int(faults[point]) - 1]
            raise BoundsError(
                f"{position.filename or '<source>'}:{position.line}:{position.column}: the subscript "
                f"{np.broadcast_to(subscript, shape)[point]} is outside dimension {axis} of {tensor}, "
                f"whose extent is {extent}"
            )

    def _inherit_faults(self, node: Expr, operands: Sequence[Estimate]) -> None:
        faults = [self.faults.get(operand) for operand in node.operands]
        if isinstance(node, Apply) and node.op in ("select", "and", "or"):
            evaluated_when = {"select": (True, False), "and": (True,), "or": (False,)}[node.op]
            faults[1:] = [
                None if fault is None else np.where(operands[0].value == truth, fault, 0)
                for fault, truth in zip(faults[1:], evaluated_when, strict=True)
            ]
            faults = [fault for fault in faults if fault is not None and fault.any()]
        if (fault := first_fault(faults)) is not None:
            self.faults[node] = fault

    def _estimate(self, node: Expr, operands: list[Estimate]) -> Estimate:
        match node:
            case Const(dtype, number):
                value = np.asarray(number, held(dtype))
                return Estimate(rounded(value, dtype) if dtype.is_float else value)
            case Index(name=name):
                return Estimate(self.indices[name])
            case Read():
                return self._read(node, operands)
        if decides(node):
            operands = [rounded_estimate(operand, node.operands[0].dtype) for operand in operands]
        if self.with_errors:
            return estimate(node, operands)
        return Estimate(overflowed(compute(node, [operand.value for operand in operands]), node.dtype))

    def _read(self, node: Read, subscripts: Sequence[Estimate]) -> Estimate:
        stored = self.tensors[node.tensor]
        confined, outside = self.confine(node.tensor, stored.shape, [s.value for s in subscripts], node.position)
        doubts = [subscript.error > 0 for subscript in subscripts if subscript.error is not None]
        if (fault := first_fault([self.faults.get(node), outside])) is not None:
            self.faults[node] = fault
            doubts.append(fault > 0)
        value, error = np.zeros((), held(node.dtype)), None
        if stored.value.size:
            region = stored.region(confined)
            value = region.read(stored.value).astype(held(node.dtype), order="C", copy=False)
            error = None if stored.error is None else region.read(stored.error)
        if doubts and self.with_errors:
            error = np.where(reduce(np.logical_or, doubts), np.inf, 0.0 if error is None else error)
        return Estimate(value, error)


def indices_of(root: Expr) -> dict[Expr, frozenset[str]]:
    """The indices that each node varies with."""
    indices: dict[Expr, frozenset[str]] = {}
    for node in walk(root):
        own = frozenset([node.name] if isinstance(node, Index) else [])
        indices[node] = own.union(*(indices[operand] for operand in node.operands))
    return indices


def first_fault(faults: Sequence[Array | None]) -> Array | None:
    present = [fault for fault in faults if fault is not None]
    return reduce(lambda earlier, later: np.where(earlier > 0, earlier, later), present) if present else None
