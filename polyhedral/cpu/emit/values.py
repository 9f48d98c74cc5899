"""Lowers a stage's expressions at one point of a register tile. What the lanes agree on stays a scalar."""

from collections.abc import Mapping

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index
from polyevo.dsl.sizes.linear import Linear, is_affine, linear
from polyevo.polyhedral.cpu.emit.memory import Memory
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import Point
from polyevo.polyhedral.cpu.emit.storage import Placement
from polyevo.polyhedral.emit.loops import INDEX, Literal, Offset, Type, Value, Variable, literal, stored_type
from polyevo.polyhedral.generated import Check, number_of
from polyevo.polyhedral.ir.nodes import Buffer, Checked, Load, Role, indices_of, offset_of

FAULT = Variable("fault", Type(DType.INT64, kind="pointer"), 0)


class Frame:
    """What the code of one group can refer to."""

    def __init__(self, buffers: list[Buffer], placements: Mapping[Buffer, Placement], checks: list[Check]) -> None:
        self.placements = placements
        self.checks = checks
        self.pointers = {buffer: Variable(buffer.name, _pointer_to(buffer), 0) for buffer in buffers}
        self.tile_loops: dict[str, Offset] = {}

    def offset(self, access: Load) -> Linear[Expr]:
        if placement := self.placements.get(access.buffer):
            return offset_of(access.subscripts, placement.strides) - placement.origin
        return access.offset


def _pointer_to(buffer: Buffer) -> Type:
    return Type(stored_type(buffer.dtype), kind="const pointer" if buffer.role is Role.INPUT else "pointer")


class Evaluator:
    def __init__(self, ops: Operations, frame: Frame, written: frozenset[Buffer] = frozenset()) -> None:
        self.ops = ops
        self.frame = frame
        self.memory = Memory(self, written)

    def value(self, node: Expr, point: Point) -> Value:
        if node not in point.known:
            point.known[node] = self._value(node, point)
        return point.known[node]

    def offset(self, form: Linear[Expr], point: Point) -> Offset:
        """At the first lane."""
        total: Offset = Linear((), form.constant)
        for atom, factor in form.terms:
            total += self._atom(atom, point.lane(0)) * factor
        return total

    def _atom(self, atom: Expr, point: Point) -> Offset:
        if isinstance(atom, Index):
            return point.indices[atom.name] if atom.name in point.indices else self.frame.tile_loops[atom.name]
        if isinstance(atom, Apply) and is_affine(atom):
            dividend, divisor = self.offset(linear(atom.arguments[0]), point), linear(atom.arguments[1]).constant
            if (quotient := dividend.divided(divisor)) is not None:
                return quotient if atom.op == "div" else dividend - quotient * divisor
            operands = self.ops.builder.index(dividend), literal(DType.INT64, divisor)
            return Linear.of(self.ops.builder.define(atom.op, INDEX, *operands))
        value = self.value(atom, point)
        return Linear((), int(value.text)) if isinstance(value, Literal) else Linear.of(value)

    def _value(self, node: Expr, point: Point) -> Value:
        ops = self.ops
        varies = point.axis in indices_of(node)
        match node:
            case Const(value=value):
                return ops.constant(node.dtype, value)
            case Index() | Apply() if not varies and is_affine(node):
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
                return ops.vector([self.value(node, point.lane(lane)) for lane in range(point.active)], point.lanes)
            case Checked(subscript=subscript, guard=guard, check=check):
                operands = self.value(subscript, point), check.extent, self.value(guard, point)
                return ops.builder.define("checked", INDEX, *operands, FAULT, number_of(check, self.frame.checks))
            case Load():
                return self.memory.read(node, point)
        raise InternalError(f"cannot lower {type(node).__name__}")

    def _lane_indices(self, dtype: DType, axis: Expr, point: Point) -> Value:
        first = self.ops.convert(dtype, self.value(axis, point.lane(0)))
        steps = self.ops.vector([literal(dtype, lane) for lane in range(point.lanes)], point.lanes)
        return self.ops.apply("add", dtype, first, steps)
