"""Unpacks weights in registers. It reads any spelling of a bit field, by working out each lane's own arithmetic.

k % 2 == 0 ? W[k / 2] % 16 : W[k / 2] / 16, for 8 lanes of k      =>      (4 bytes of W >> {0, 4, ..., 28}) & 15
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr
from polyevo.dsl.folding import INTEGER_OPERATORS, to_integer
from polyevo.dsl.sizes.linear import Linear, is_affine, linear
from polyevo.polyhedral.cpu.emit.memory import VectorMemory
from polyevo.polyhedral.emit.loops import Offset, Value, literal
from polyevo.polyhedral.ir.nodes import Load, has_checks

_WORD = DType.INT32
_BY_BYTES = {1: DType.UINT8, 2: DType.UINT16, 4: _WORD}


@dataclass(frozen=True)
class Field:
    access: Load
    element: Offset
    shift: int
    width: int
    is_signed: bool


class LaneFields:
    """What one lane of a value is: a known number, some bits of one element, or None for anything else."""

    def __init__(self, memory: VectorMemory, offset: Callable[[Linear[Expr]], Offset]) -> None:
        self._memory, self._offset = memory, offset
        self._known: dict[Expr, int | Field | None] = {}

    def of(self, node: Expr) -> int | Field | None:
        if node not in self._known:
            self._known[node] = None if node.dtype.is_float else self._of(node)
        return self._known[node]

    def _of(self, node: Expr) -> int | Field | None:
        match node:
            case Const(value=value):
                return int(value)
            case _ if is_affine(node):
                place = self._offset(linear(node))
                return None if place.terms else place.constant
            case Load() if node.dtype.is_integer and not has_checks(node) and self.of(node.guard) == 1:
                element = self._offset(self._memory.frame.offset(node))
                return Field(node, element, 0, 8 * node.dtype.itemsize, not node.dtype.is_unsigned)
            case Cast(operand=operand):
                return _converted(self.of(operand), node.dtype)
            case Apply(op="select", arguments=(condition, then, otherwise)):
                holds = self.of(condition)
                return self.of(then if holds else otherwise) if isinstance(holds, int) else None
            case Apply(op=op, arguments=arguments) if op in INTEGER_OPERATORS:
                return _converted(_applied(op, list(map(self.of, arguments))), node.dtype)
        return None


def _converted(value: int | Field | None, dtype: DType) -> int | Field | None:
    if not isinstance(value, Field):
        return None if value is None else int(to_integer(value, dtype))
    count, (least, greatest) = 1 << value.width, dtype.limits
    low = -count // 2 if value.is_signed else 0
    return value if dtype.is_integer and least <= low and low + count - 1 <= greatest else None


def _applied(op: str, values: list[int | Field | None]) -> int | Field | None:
    match values:
        case [Field() as field, int(number)] if number >= 0:
            places = number.bit_length()
            if op in ("div", "mod") and number.bit_count() == 1:
                return _applied("shr", [field, places - 1]) if op == "div" else _applied("bitand", [field, number - 1])
            if op == "shr" and number < field.width:
                return replace(field, shift=field.shift + number, width=field.width - number)
            if op == "bitand" and 0 < places == number.bit_count() and (places <= field.width or not field.is_signed):
                return replace(field, width=min(places, field.width), is_signed=False)
        case _ if all(isinstance(each, int) for each in values):
            return int(INTEGER_OPERATORS[op](*values))
    return None


def read_fields(memory: VectorMemory, fields: Sequence[Field]) -> Value | None:
    """As a vector of int32, if they are alike and lie close together."""
    ops, first = memory.ops, fields[0]
    if len({(each.access.buffer, each.width, each.is_signed) for each in fields}) > 1 or first.width >= 32:
        return None
    if any((each.element - first.element).terms for each in fields) or not (found := _words(memory, fields)):
        return None
    words, shifts = found

    def by_lane(numbers: list[int]) -> Value:
        return ops.vector([literal(_WORD, each) for each in numbers], len(fields))

    if first.is_signed:
        raised = ops.apply("shl", _WORD, words, by_lane([32 - first.width - each for each in shifts]))
        return ops.apply("shr", _WORD, raised, literal(_WORD, 32 - first.width))
    lowered = ops.apply("shr", _WORD, words, by_lane(shifts))
    return ops.apply("bitand", _WORD, lowered, literal(_WORD, 2**first.width - 1))


def _words(memory: VectorMemory, fields: Sequence[Field]) -> tuple[Value, list[int]] | None:
    """For each lane, a word that holds its field, and where. No byte outside the fields' own elements is read."""
    ops, lanes, buffer = memory.ops, len(fields), fields[0].access.buffer
    start = min((each.element for each in fields), key=lambda element: element.constant)
    places = [(each.element - start).constant * buffer.dtype.itemsize for each in fields]
    if dtype := _BY_BYTES.get(max(places) + buffer.dtype.itemsize):
        copies = ops.splat(memory.load(buffer, start, 1, 1, dtype=dtype), 4 * lanes // dtype.itemsize)
        return ops.reinterpret(_WORD, copies), [8 * at + each.shift for at, each in zip(places, fields, strict=True)]
    if lanes > 4 and (low := _words(memory, fields[: lanes // 2])) and (high := _words(memory, fields[lanes // 2 :])):
        return ops.concatenate([low[0], high[0]]), low[1] + high[1]
    return None
