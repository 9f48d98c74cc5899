"""The language's operations on scalars and vectors, and the shuffles that move lanes between them."""

from collections.abc import Sequence
from functools import partial, reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS
from polyevo.dsl.folding import to_integer
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import ON_TRUTH_VALUES, Literal, Type, Value, literal

_SIGNED = {1: DType.INT8, 2: DType.INT16, 4: DType.INT32, 8: DType.INT64}


class Operations:
    """Operands may mix scalars and vectors. All masks have lanes of the type `mask`, so that they combine directly."""

    def __init__(self, builder: Builder, mask: DType = DType.INT32) -> None:
        self.builder = builder
        self.mask = mask

    def constant(self, dtype: DType, value: float) -> Value:
        return literal(self.mask, -int(value)) if dtype is DType.BOOL else literal(dtype, value)

    def splat(self, value: Value, lanes: int) -> Value:
        return value if value.type.lanes == lanes else self.builder.define("splat", value.type.with_lanes(lanes), value)

    def vector(self, scalars: Sequence[Value], lanes: int) -> Value:
        """The lanes that are not given are 0."""
        return self.builder.define("vector", scalars[0].type.with_lanes(lanes), *scalars)

    def first_lanes(self, active: int, lanes: int) -> Value:
        return self.vector([literal(self.mask, -1)] * active, lanes)

    def convert(self, dtype: DType, value: Value) -> Value:
        """C's conversion."""
        if value.type.dtype is dtype:
            return value
        if isinstance(value, Literal) and value.type.dtype.is_integer and dtype.is_integer:
            return literal(dtype, to_integer(int(value.text), dtype))
        return self.builder.define("convert", Type(dtype, value.type.lanes), value)

    def reinterpret(self, dtype: DType, value: Value) -> Value:
        """The same bits, in lanes of another width."""
        if value.type.dtype is dtype:
            return value
        lanes = value.type.lanes * value.type.dtype.itemsize // dtype.itemsize
        return self.builder.define("reinterpret", Type(dtype, lanes), value)

    def in_parts(self, op: str, part: DType, *words: Value) -> Value:
        lanes = max(word.type.lanes for word in words)
        parts = [self.reinterpret(part, self.splat(word, lanes)) for word in words]
        type_ = Type(_SIGNED[part.itemsize], parts[0].type.lanes) if op in COMPARISONS else parts[0].type
        return self.reinterpret(words[0].type.dtype, self.builder.define(op, type_, *parts))

    def dot(self, instruction: str, a: Value, b: Value, total: Value) -> Value:
        lanes = max(each.type.lanes for each in (a, b, total))
        operands = [self.splat(each, lanes) for each in (a, b, total)]
        return self.builder.define(instruction, operands[2].type, *operands)

    def widen_parts(self, part: DType, bytes_: Value) -> Value:
        return self.reinterpret(DType.INT32, self.convert(DType.INT16, self.reinterpret(part, bytes_)))

    def word(self, dtype: DType, parts: Sequence[Value]) -> Value:
        """Their low bits side by side."""
        wide, bits = DType.INT32, 8 * dtype.itemsize // len(parts)
        moved = []
        for place, part in enumerate(parts):
            low = self.apply("bitand", wide, self.convert(wide, part), literal(wide, 2**bits - 1))
            moved.append(self.apply("shl", wide, low, literal(wide, bits * place)) if place else low)
        return self.convert(dtype, reduce(partial(self.apply, "bitor", wide), moved))

    def as_wide_as(self, mask: Value, dtype: DType) -> Value:
        return self.convert(_SIGNED[dtype.itemsize], mask)

    def select(self, mask: Value, then: Value, otherwise: Value) -> Value:
        lanes = max(value.type.lanes for value in (mask, then, otherwise))
        if mask.type.lanes > 1:
            mask = self.as_wide_as(mask, then.type.dtype)
        then, otherwise = self.splat(then, lanes), self.splat(otherwise, lanes)
        return self.builder.define("select", then.type, mask, then, otherwise)

    def apply(self, op: str, dtype: DType, *arguments: Value) -> Value:
        """`dtype` is the arguments' type in the language."""
        if op == "select":
            return self.select(*arguments)
        lanes = max(argument.type.lanes for argument in arguments)
        is_division = op in ("div", "mod") and dtype.is_integer
        if is_division and isinstance(arguments[1], Literal) and (divisor := int(arguments[1].text)) > 0:
            return self._divided(op, dtype, arguments[0], divisor)
        if dtype is DType.BOOL and op in COMPARISONS:
            arguments = tuple(self.cast(DType.INT32, dtype, argument) for argument in arguments)
        elif dtype is DType.BOOL:
            op = ON_TRUTH_VALUES.get(op, op)
        arguments = tuple(self.splat(argument, lanes) for argument in arguments)
        if op not in COMPARISONS:
            return self.builder.define(op, arguments[0].type, *arguments)
        mask = _SIGNED[arguments[0].type.dtype.itemsize] if lanes > 1 else self.mask
        return self.convert(self.mask, self.builder.define(op, Type(mask, lanes), *arguments))

    def _divided(self, op: str, dtype: DType, value: Value, divisor: int) -> Value:
        if divisor.bit_count() == 1:
            op, number = ("shr", divisor.bit_length() - 1) if op == "div" else ("bitand", divisor - 1)
            return self.apply(op, dtype, value, literal(dtype, number))
        return self.builder.define(f"{op}_by", value.type, value, literal(dtype, divisor))

    def cast(self, dtype: DType, source: DType, value: Value) -> Value:
        """The language's conversion."""
        if source is dtype:
            return value
        if source.computed is not source:
            widened = self.builder.define(f"from_{source}", Type(source.computed, value.type.lanes), value)
            return self.cast(dtype, source.computed, widened)
        if dtype.computed is not dtype:
            wide = self.cast(dtype.computed, source, value)
            return self.builder.define(f"to_{dtype}", Type(dtype, value.type.lanes), wide)
        if source is DType.BOOL:
            return self.convert(dtype, self.apply("neg", self.mask, value))
        if dtype is DType.BOOL:
            return self.apply("ne", source, value, literal(source, 0))
        return self._saturate(dtype, value) if source.is_float and dtype.is_integer else self.convert(dtype, value)

    def _saturate(self, dtype: DType, value: Value) -> Value:
        source, (least, greatest) = value.type.dtype, dtype.limits
        # Both limits are 0 or powers of two, so the float holds them exactly. NaN passes none of the tests.
        low, high = literal(source, least), literal(source, greatest + 1)
        inside = self.apply(
            "and", DType.BOOL, self.apply("gt", source, value, low), self.apply("lt", source, value, high)
        )
        result = self.convert(dtype, self.select(inside, value, literal(source, 0)))
        result = self.select(self.apply("le", source, value, low), literal(dtype, least), result)
        return self.select(self.apply("ge", source, value, high), literal(dtype, greatest), result)

    def lane(self, value: Value, lane: int) -> Value:
        return value if value.type.lanes == 1 else self.builder.define("lane", value.type.with_lanes(1), value, lane)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        """Lanes are numbered through `first` and on into `second`."""
        return self.builder.define("shuffle", first.type.with_lanes(len(lanes)), first, second, *lanes)

    def fold_lanes(self, op: str, dtype: DType, value: Value) -> Value:
        lanes = distance = value.type.lanes
        while distance := distance // 2:
            value = self.apply(op, dtype, value, self.shuffle(value, value, [lane ^ distance for lane in range(lanes)]))
        return self.lane(value, 0)

    def concatenate(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        low, high = self.concatenate(parts[: len(parts) // 2]), self.concatenate(parts[len(parts) // 2 :])
        return self.builder.define("join", low.type.with_lanes(2 * low.type.lanes), low, high)

    def part(self, value: Value, first: int, lanes: int) -> Value:
        if lanes == value.type.lanes:
            return value
        return self.builder.define("part", value.type.with_lanes(lanes), value, first)

    def transpose_blocks(self, rows: Sequence[Value]) -> list[Value]:
        """Transpose each square block of 2 or 4 vectors. No lane leaves its block, which keeps the shuffles cheap."""
        size, lanes = len(rows), rows[0].type.lanes

        def interleave(first: Value, second: Value, unit: int, half: int) -> Value:
            """Alternate runs of `unit` lanes from one half of each block of the two."""
            picks = [
                block + half * size // 2 + run + source * lanes + lane
                for block in range(0, lanes, size)
                for run in range(0, size // 2, unit)
                for source in (0, 1)
                for lane in range(unit)
            ]
            return self.shuffle(first, second, picks)

        pairs = [interleave(rows[row], rows[row + 1], 1, half) for row in range(0, size, 2) for half in (0, 1)]
        return pairs if size == 2 else [interleave(pairs[k], pairs[k + 2], 2, half) for k in (0, 1) for half in (0, 1)]
