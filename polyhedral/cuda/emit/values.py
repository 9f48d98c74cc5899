"""Lowers a stage's expressions at one point."""

from collections.abc import Mapping, Sequence

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, OpenSize
from polyevo.dsl.sizes.extents import greatest, least
from polyevo.dsl.sizes.linear import Linear, expression, is_affine, is_division, is_size, linear
from polyevo.polyhedral.cuda.emit import memory
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, KnownRange, number
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.homes import Home
from polyevo.polyhedral.emit.loops import ON_TRUTH_VALUES, Element, Local, Offset, Type, Value, literal, stored_type
from polyevo.polyhedral.generated import number_of
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, Buffer, Checked, Load, offset_of, row_major


class Evaluator:
    def __init__(self, frame: Frame, changing: frozenset[Buffer] = frozenset()) -> None:
        self.frame, self.builder, self.integers = frame, frame.builder, frame.integers
        self.changing = changing  # the targets of a scatter or a recurrence
        self.held: Mapping[Buffer, Home] = {}  # states, while they are in registers

    def value(self, node: Expr, point: Point) -> Value:
        if node not in point.known:
            point.known[node] = self._value(node, point)
        return point.known[node]

    def _value(self, node: Expr, point: Point) -> Value:
        if node in point.nearby:
            return memory.read(self.frame, point.nearby[node], point)
        match node:
            case Const(value=value):
                return literal(node.dtype, value)
            case Index() | OpenSize() | Apply() if is_affine(node):
                return self.builder.define("convert", Type(node.dtype), self.offset(node, point))
            case Cast(dtype=DType.INT32, operand=operand) if is_affine(operand):
                return self.builder.define("convert", Type(node.dtype), self.offset(operand, point))
            case Cast(operand=operand):
                return self.cast(node.dtype, self.value(operand, point))
            case Apply(op=op, arguments=arguments):
                return self.apply(op, *[self.value(each, point) for each in arguments])
            case Load():
                return self._read(node, point)
            case Checked():
                return self.builder.define("convert", Type(node.dtype), self.offset(node, point))
        raise InternalError(f"cannot lower {type(node).__name__}")

    def apply(self, op: str, *arguments: Value) -> Value:
        dtype = arguments[-1].type.dtype
        op = ON_TRUTH_VALUES.get(op, op) if dtype is DType.BOOL else op
        return self.builder.define(op, Type(DType.BOOL if op in COMPARISONS else dtype), *arguments)

    def fold(self, op: str, total: Value, term: Value) -> Value:
        """A reduction's order is free, so an extreme may take either of two zeros, and is one instruction."""
        is_extreme = op in ("min", "max") and total.type.dtype is DType.FLOAT32
        return self.apply(f"fold_{op}" if is_extreme else op, total, term)

    def cast(self, dtype: DType, value: Value) -> Value:
        """The language's conversion."""
        source = value.type.dtype
        if source is dtype:
            return value
        if source.computed is not source:
            return self.cast(dtype, self.builder.define(f"from_{source}", Type(source.computed), value))
        if dtype.computed is not dtype:
            return self.builder.define(f"to_{dtype}", Type(dtype), self.cast(dtype.computed, value))
        if dtype is DType.BOOL:
            return self.apply("ne", value, literal(source, 0))
        return self.builder.define(
            "saturate" if source.is_float and dtype.is_integer else "convert", Type(dtype), value
        )

    def offset(self, node: Expr, point: Point) -> Offset:
        form = linear(node)
        return sum((self._atom(atom, point) * factor for atom, factor in form.terms), number(form.constant))

    def _atom(self, atom: Expr, point: Point) -> Offset:
        match atom:
            case Index(name=name):
                return point.indices[name] if name in point.indices else self.frame.counters[name]
            case OpenSize() if atom in self.frame.worked_out:
                return self.frame.worked_out[atom]
            case OpenSize(number=position, least=low, greatest=high):
                size = self.integers.define("size", KnownRange(low, high), position)
                if (lanes := self.frame.multiples.get(atom)) is None:
                    return size
                return self.integers.define("div", KnownRange(-(-low // lanes), high // lanes), size, lanes) * lanes
            case Apply(op="mul", arguments=(left, right)) if is_size(right):
                return self.integers.times(self.offset(left, point), self.offset(right, point))
            case Apply(op="div" | "mod" as op, arguments=(dividend, divisor)) if is_division(atom):
                return self._divided(op, self.offset(dividend, point), linear(divisor).constant, point)
            case Apply(op="min" | "max" as op, arguments=(left, right)):
                return self.integers.extreme(op, self.offset(left, point), self.offset(right, point))
            case Apply(op=op, arguments=arguments) if is_size(atom):
                sides = (self.offset(side, point) for side in arguments)
                return self.integers.define(op, KnownRange(least(atom), greatest(atom)), *sides)
            case Apply(op="select", arguments=(_, *arms)):
                return self.integers.either(self.value(atom, point), *(self.offset(arm, point) for arm in arms))
            case Checked(subscript=subscript, guard=guard, check=check, size=size):
                operands = self.value(subscript, point), self.offset(size, point), self.value(guard, point)
                inside = KnownRange(0, max(greatest(size) - 1, 0))
                return self.integers.define("checked", inside, *operands, number_of(check, self.frame.checks))
        source = atom.operand.dtype if isinstance(atom, Cast) and atom.operand.dtype.is_integer else DType.INT64
        return self.integers.define("convert", KnownRange(*source.limits), self.value(atom, point))

    def _divided(self, op: str, dividend: Offset, divisor: int, point: Point) -> Offset:
        """Parts a vector's lane from its start, so that the lanes share their loads and each has constant shifts."""
        integers = self.integers
        for lane, lanes in point.lanes.items() if divisor > 1 else ():
            start = dividend - Linear.of(lane)
            if lane in dict(start.terms) or integers.range(dividend).wraps or integers.range(start).multiple % lanes:
                continue
            if op == "div" and divisor % lanes == 0:
                return integers.divided(op, start, divisor)
            if lanes % divisor == 0:
                own = integers.divided(op, Linear.of(lane), divisor)
                if op == "mod":
                    return own
                ((quotient, _),) = own.terms
                if lane not in point.ragged and quotient.depth == lane.depth:  # and so under no test of the lane
                    point.packed[quotient] = lanes // divisor
                return own + integers.divided(op, start, divisor)
        return integers.divided(op, dividend, divisor)

    def element(self, access: Load, point: Point) -> Element:
        home = self.held.get(access.buffer) or self.frame.homes[access.buffer]
        if home.array.space == "register":
            own = [point.in_registers[each.name] if isinstance(each, Index) else ZERO for each in access.subscripts]
            return Element(home.array, tuple(own))
        subscripts, point = home.subscripts(access), point.for_addresses()
        strides, flat = row_major(home.sizes), None
        if not all(isinstance(stride, int) for stride in strides):
            flat = self.offset(expression(offset_of(subscripts, strides)), point)
        return Element(home.array, tuple(self.offset(each, point) for each in subscripts), flat=flat)

    def _read(self, access: Load, point: Point) -> Value:
        element = self.element(access, point)
        if access.guard is FALSE:  # an empty tensor: only the subscripts' checks remain
            return literal(access.dtype, 0)
        guard = None if access.guard is TRUE else self.value(access.guard, point.for_addresses())
        if access.buffer in self.changing:
            return self.cast(access.dtype, memory.reread(self.frame, element, guard))
        return self.cast(access.dtype, memory.read(self.frame, element, point, guard))

    def current(self, element: Element, dtype: DType) -> Value:
        """What an accumulator holds now."""
        return self.cast(dtype, memory.reread(self.frame, element))

    def assign(self, element: Element, value: Value) -> None:
        self.frame.emit("store", element, self.cast(element.array.dtype, value))

    def write(self, target: Load, value: Value, point: Point, conditions: Sequence[Local] = ()) -> None:
        """The conditions keep other threads' memory safe; registers are the thread's own."""
        element = self.element(target, point)
        if element.array.space == "register" or (target.buffer in self.changing and target.guard is not FALSE):
            self.assign(element, value)
        elif target.guard is not FALSE:
            memory.write(self.frame, element, self.cast(stored_type(target.dtype), value), point, conditions)
