"""Lowers a stage's expressions at one point of a register tile. What the lanes agree on stays a scalar."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize
from polyevo.dsl.sizes.extents import least
from polyevo.dsl.sizes.linear import Linear, is_affine, is_division, is_size, linear, remembered
from polyevo.polyhedral.cpu.emit.fields import Field, LaneFields, read_fields
from polyevo.polyhedral.cpu.emit.frame import FAULT, GroupFrame
from polyevo.polyhedral.cpu.emit.memory import VectorMemory
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.cpu.plan.accesses import repeats_along
from polyevo.polyhedral.emit.loops import INDEX, Literal, Local, Offset, Type, Value, literal
from polyevo.polyhedral.generated import number_of
from polyevo.polyhedral.ir.nodes import Buffer, Checked, Load, Watched, indices_of, scaled
from polyevo.polyhedral.ir.word_nodes import InParts, Joined, Widened, WordNode


@remembered
def _divides_an_address(node: Expr) -> bool:
    if isinstance(node, Load):
        return any(is_division(atom) for atom, _ in node.offset.terms)
    below = [_divides_an_address(operand) for operand in node.operands]  # a generator would recurse on the C stack
    return any(below)


class VectorEvaluator:
    def __init__(self, ops: Operations, frame: GroupFrame, written: frozenset[Buffer] = frozenset()) -> None:
        self.ops = ops
        self.frame = frame
        self.memory = VectorMemory(self, ops, frame, written)
        self._watched: dict[tuple[Load, Type], list[Value]] = {}

    def raise_flags(self) -> None:
        """Tests the watched values so far by their sum. Threads that raise one flag together all store the same."""
        ops = self.ops
        for (flag, type_), values in self._watched.items():
            dtype = type_.dtype
            total = ops.fold_lanes("add", dtype, reduce(partial(ops.apply, "add", dtype), values))
            difference = ops.apply("sub", dtype, total, total)
            with ops.builder.when(ops.apply("ne", dtype, difference, difference)):
                self.memory.store(flag.buffer, Linear((), 0), ops.constant(flag.dtype, 1), 1)
        self._watched = {}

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
            if is_size(atom) and divisor > 0 and least(atom.arguments[0]) >= 0:  # C's own division floors these
                quotient = self._applied("quotient", dividend, divisor)
                return quotient if atom.op == "div" else dividend - quotient * divisor
            return self._divided(atom.op, dividend, divisor)
        if isinstance(atom, Apply) and is_size(atom):
            sides = (self.ops.builder.index(self.offset(linear(side), point)) for side in atom.arguments)
            return Linear.of(self.ops.builder.define(atom.op, INDEX, *sides))
        value = self.value(atom, self.lane(point, 0))
        return Linear((), int(value.text)) if isinstance(value, Literal) else Linear.of(value)

    def _divided(self, op: str, dividend: Offset, divisor: int) -> Offset:
        """What it can of the constant stays outside, so that the lanes of an aligned vector share one division."""
        if divisor <= 0:
            return self._applied(op, dividend, divisor)
        unit = math.gcd(self.ops.builder.unit_of(dividend), divisor)
        wholes, rest = divmod(dividend.constant, divisor)
        aligned = Linear(dividend.terms, rest - rest % unit)
        if op == "div":
            return self._applied(op, aligned, divisor) + wholes
        return (Linear() if unit == divisor else self._applied(op, aligned, divisor)) + rest % unit

    def _applied(self, op: str, left: Offset, right: int) -> Offset:
        value = self.ops.apply(op, DType.INT64, self.ops.builder.index(left), literal(DType.INT64, right))
        assert isinstance(value, Local)
        return Linear.of(value)

    def _value(self, node: Expr, point: VectorPoint) -> Value:
        ops = self.ops
        varies = point.axis in indices_of(node)
        if varies and (found := self._unpacked(node, point) or self._stepped(node, point)):
            return found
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
                return self._converted(node, partial(ops.cast, node.dtype, operand.dtype), point)
            case Widened(part=part):
                return self._converted(node, partial(ops.widen_parts, part), point)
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
            case Joined() if whole := node.as_load(point.axis):
                return self.memory.read(whole, point)
            case WordNode():
                return self._on_words(node, [self.value(each, point) for each in node.arguments])
            case Watched():
                return self._watch(node, point)
        raise InternalError(f"cannot lower {type(node).__name__}")

    def _watch(self, node: Watched, point: VectorPoint) -> Value:
        value = inside = self.value(node.value, point)
        if value.type.lanes > 1 and not point.is_whole:
            inside = self.ops.select(self.memory.inside(point), value, self.ops.constant(node.dtype, 0))
        self._watched.setdefault((node.flag, value.type), []).append(inside)
        return value

    def _converted(self, node: Expr, convert: Callable[[Value], Value], point: VectorPoint) -> Value:
        (operand,) = node.operands
        source = operand.as_load(point.axis) if isinstance(operand, Joined) else operand
        widens = operand.dtype.itemsize < node.dtype.itemsize == 4 and operand.dtype is not DType.BOOL
        if (
            widens
            and isinstance(source, Load)
            and source not in point.known
            and self.memory.is_transposed(source, point)
        ):
            return self.memory.read_transposed(source, point, convert)
        return convert(self.value(operand, point))

    def _on_words(self, node: WordNode, values: list[Value]) -> Value:
        ops = self.ops
        match node:
            case Joined():
                return ops.word(node.dtype, values)
            case InParts(op=op, part=part):
                return ops.in_parts(op, part, *values)
        return ops.dot(node.op, values[0], values[1], literal(node.dtype, 0))

    def _unpacked(self, node: Expr, point: VectorPoint) -> Value | None:
        if not node.dtype.is_integer or not point.is_whole or not _divides_an_address(node):
            return None
        fields = []
        for lane in range(point.lanes):
            field = LaneFields(self.memory, partial(self.offset, point=self.lane(point, lane))).of(node)
            if not isinstance(field, Field) or not repeats_along(field.access, point.axis):
                return None
            fields.append(field)
        vector = read_fields(self.memory, fields)
        return vector and self.ops.convert(node.dtype, vector)

    def _stepped(self, node: Expr, point: VectorPoint) -> Value | None:
        """A quotient or a remainder of indices, as its first lane plus constants."""
        atom = node.operand if isinstance(node, Cast) and node.dtype is DType.INT32 else node
        if not is_division(atom):
            return None
        places = [
            self.offset(linear(atom), self.lane(replace(point, last=None, scalars={}), n)) for n in range(point.lanes)
        ]
        gaps = [each - places[0] for each in places]
        if any(gap.terms for gap in gaps):
            return None
        steps = self.ops.vector([literal(node.dtype, gap.constant) for gap in gaps], point.lanes)
        return self.ops.apply("add", node.dtype, self.ops.convert(node.dtype, self.ops.builder.index(places[0])), steps)

    def _lane_indices(self, dtype: DType, axis: Expr, point: VectorPoint) -> Value:
        first = self.ops.convert(dtype, self.value(axis, point.first))
        steps = self.ops.vector([literal(dtype, lane) for lane in range(point.lanes)], point.lanes)
        return self.ops.apply("add", dtype, first, steps)
