"""The loop IR: loops and branches around single-assignment operations on scalars and vectors.

On a CPU, a truth value is a mask: a signed integer, or a vector of them, that is all ones or all zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal as OneOf

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear


@dataclass(frozen=True)
class Type:
    dtype: DType
    lanes: int = 1
    kind: OneOf["value", "pointer", "const pointer"] = "value"

    def with_lanes(self, lanes: int) -> "Type":
        return Type(self.dtype, lanes)


INDEX = Type(DType.INT64)
ON_TRUTH_VALUES = {"min": "and", "mul": "and", "max": "or", "add": "or"}


@dataclass(frozen=True, eq=False)
class Local:
    name: str
    type: Type
    depth: int  # of the scope that declares it
    is_mutable: bool = False


@dataclass(frozen=True)
class Literal:
    type: Type
    text: str  # Python's, which tells -0.0 from 0.0 and makes NaN equal to itself


Value = Local | Literal
Offset = Linear[Local]


@dataclass(frozen=True)
class Array:
    """Memory that a GPU's code reaches by subscripts."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    space: OneOf["global", "shared", "register"]
    start: int = 0  # in bytes, within shared memory


@dataclass(frozen=True)
class Element:
    """A place in an array, and how many elements along the last dimensions an access there covers."""

    array: Array
    subscripts: tuple[Offset, ...]
    box: tuple[int, ...] = ()
    flat: Offset | None = None  # from the array's start, where its strides are open


Operand = Value | Offset | Element | int


@dataclass(frozen=True)
class Define:
    variable: Local
    op: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Assign:
    variable: Local
    value: Value


@dataclass(frozen=True)
class Write:
    pointer: Local
    offset: int
    value: Value
    lanes: int | Value  # the leading ones, which are written; a value may be any number


@dataclass(frozen=True)
class Loop:
    variable: Local
    start: Offset
    stop: Offset
    step: int
    body: list["Instruction"]
    threading: str = "serial"  # or how the threads share its iterations
    unroll: int = 0  # a request to the compiler; 0 leaves it free


@dataclass(frozen=True)
class Branch:
    condition: Value
    then: list["Instruction"]
    otherwise: list["Instruction"] = field(default_factory=list)


@dataclass(frozen=True)
class Prefetch:
    pointer: Local
    offset: int  # it may lead outside the buffer, since nothing is read


@dataclass(frozen=True)
class Forget:
    """The C compiler must not carry what it has loaded past this point."""


@dataclass(frozen=True)
class Effect:
    """An operation of a GPU's that gives no value: a store, a barrier."""

    op: str
    operands: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Comment:
    text: str


Instruction = Define | Assign | Write | Prefetch | Loop | Branch | Forget | Effect | Comment


def literal(dtype: DType, value: float) -> Literal:
    return Literal(Type(dtype), repr(float(value) if dtype.is_float else int(value)))


def variables_in(operand: Operand) -> list[Local]:
    if isinstance(operand, Element):
        return [
            variable for subscript in (*operand.subscripts, operand.flat or Linear()) for variable, _ in subscript.terms
        ]
    if isinstance(operand, Linear):
        return [variable for variable, _ in operand.terms]
    return [operand] if isinstance(operand, Local) else []


def operands_of(instruction: Instruction) -> tuple[Operand, ...]:
    match instruction:
        case Define() | Effect():
            return instruction.operands
        case Assign():
            return (instruction.value,)
        case Write():
            return instruction.pointer, instruction.value, instruction.lanes
        case Prefetch():
            return (instruction.pointer,)
        case Loop():
            return instruction.start, instruction.stop
        case Branch():
            return (instruction.condition,)
    return ()


def all_instructions(body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop):
            yield from all_instructions(instruction.body)
        elif isinstance(instruction, Branch):
            yield from all_instructions(instruction.then + instruction.otherwise)


def stored_type(dtype: DType) -> DType:
    """In memory, a truth value is a byte."""
    return DType.UINT8 if dtype is DType.BOOL else dtype
