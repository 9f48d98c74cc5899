"""Lowers a stage's expressions at one point of a register tile. What the lanes agree on stays a scalar."""

from functools import reduce

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize
from polyevo.dsl.sizes.extents import least
from polyevo.dsl.sizes.linear import Linear, is_affine, is_division, is_size, linear
from polyevo.polyhedral.cpu.emit.frame import FAULT, GroupFrame
from polyevo.polyhedral.cpu.emit.memory import VectorMemory
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.emit.loops import INDEX, Literal, Offset, Value, literal
from polyevo.polyhedral.generated import number_of
from polyevo.polyhedral.ir.nodes import Buffer, Checked, Load, indices_of, scaled


class VectorEvaluator:
    def __init__(self, ops: Operations, frame: GroupFrame, written: frozenset[Buffer] = frozenset()) -> None:
        self.ops = ops
        self.frame = frame
        self.memory = VectorMemory(self, ops, frame, written)

    def value(self, node: Expr, point: VectorPoint) -> Value:
        if node not in point.known:
            point.known[node] = self._value(node, point)
        return point.known[node]

    def offset(self, form: Linear[Expr], point: VectorPoint) -> Offset:
        """At the first lane."""
        total: Offset = Linear((), form.constant)
        for atom, factor in form.terms:
            total += self._atom(atom, point) * factor
        return total

    def lane(self, point: VectorPoint, lane: int) -> VectorPoint:
        """One past a run-time edge stands for the last inside."""
        if point.axis is None or (lane == 0 and point.last is None):
            return point.first
        if lane not in point.scalars:
            at = point.indices[point.axis] + lane
            at = at if point.last is None else self.least(at, point.last)
            point.scalars[lane] = VectorPoint({**point.indices, point.axis: at})
        return point.scalars[lane]

    def least(self, *offsets: Offset) -> Offset:
        def lesser(left: Offset, right: Offset) -> Offset:
            if not (gap := right - left).terms:
                return left if gap.constant >= 0 else right
            return Linear.of(self.ops.builder.define("min", INDEX, left, right))

        return reduce(lesser, offsets)

    def times(self, offset: Offset, stride: Offset) -> Offset:
        """Term by term, so that each product is hoisted as far as its own variable allows."""
        if not stride.terms:
            return offset * stride.constant
        builder, size = self.ops.builder, self.ops.builder.index(stride)
        products = (Linear.of(builder.define("mul", INDEX, each, size)) * factor for each, factor in offset.terms)
        return sum(products, Linear.of(size) * offset.constant)

    def _atom(self, atom: Expr, point: VectorPoint) -> Offset:
        if isinstance(atom, Index):
            return point.indices[atom.name] if atom.name in point.indices else self.frame.counters[atom.name]
        if isinstance(atom, OpenSize):
            return Linear.of(self.frame.size(atom))
        if parts := scaled(atom):
            return self.times(*(self.offset(linear(part), point) for part in parts))
        if isinstance(atom, Apply) and is_division(atom):
            dividend, divisor = self.offset(linear(atom.arguments[0]), point), linear(atom.arguments[1]).constant
            if (quotient := dividend.divided(divisor)) is not None:
                return quotient if atom.op == "div" else dividend - quotient * divisor
            operands = self.ops.builder.index(dividend), literal(DType.INT64, divisor)
            if is_size(atom) and divisor > 0 and least(atom.arguments[0]) >= 0:  # C's own division floors these
                quotient = Linear.of(self.ops.builder.define("quotient", INDEX, *operands))
                return quotient if atom.op == "div" else dividend - quotient * divisor
            return Linear.of(self.ops.builder.define(atom.op, INDEX, *operands))
        if isinstance(atom, Apply) and is_size(atom):
            sides = (self.ops.builder.index(self.offset(linear(side), point)) for side in atom.arguments)
            return Linear.of(self.ops.builder.define(atom.op, INDEX, *sides))
        value = self.value(atom, self.lane(point, 0))
        return Linear((), int(value.text)) if isinstance(value, Literal) else Linear.of(value)

    def _value(self, node: Expr, point: VectorPoint) -> Value:
        ops = self.ops
        varies = point.axis in indices_of(node)
        match node:
            case Const(value=value):
                return ops.constant(node.dtype, value)
            case Index() | OpenSize() | Apply() if not varies and is_affine(node):
                return ops.builder.index(self.offset(linear(node), point))
            case Index():
                return self._lane_indices(DType.INT64, node, point)
            case Cast(dtype=DType.INT32, operand=Index() as operand) if varies:
                return self._lane_indices(DType.INT32, operand, point)
            case Cast(operand=operand):
                return ops.cast(node.dtype, operand.dtype, self.value(operand, point))
            case Apply(op=op, arguments=arguments):
                return ops.apply(op, arguments[-1].dtype, *[self.value(each, point) for each in arguments])
            case Checked() if varies:
                return ops.vector(
                    [self.value(node, self.lane(point, lane)) for lane in range(point.active)], point.lanes
                )
            case Checked(subscript=subscript, guard=guard, check=check, size=size):
                operands = self.value(subscript, point), self.offset(linear(size), point), self.value(guard, point)
                return ops.builder.define("checked", INDEX, *operands, FAULT, number_of(check, self.frame.checks))
            case Load():
                return self.memory.read(node, point)
        raise InternalError(f"cannot lower {type(node).__name__}")

    def _lane_indices(self, dtype: DType, axis: Expr, point: VectorPoint) -> Value:
        first = self.ops.convert(dtype, self.value(axis, point.first))
        steps = self.ops.vector([literal(dtype, lane) for lane in range(point.lanes)], point.lanes)
        return self.ops.apply("add", dtype, first, steps)
