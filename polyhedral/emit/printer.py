"""What printing the loop IR as C and as CUDA have in common."""

import math
from abc import ABC, abstractmethod
from collections import Counter

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.emit.loops import (
    Assign,
    Branch,
    Comment,
    Define,
    Instruction,
    Literal,
    Local,
    Loop,
    Offset,
    Operand,
    Type,
    all_instructions,
    operands_of,
    variables_in,
)

COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LONGEST_INLINED = 80  # characters


def type_name(type_: Type) -> str:
    """f32, i64, f32x8. A 16-bit float is held as its bits."""
    dtype = type_.dtype
    letter = "u" if dtype.is_unsigned or dtype.computed is not dtype else "f" if dtype.is_float else "i"
    name = f"{letter}{8 * dtype.itemsize}{f'x{type_.lanes}' if type_.lanes > 1 else ''}"
    return {"value": name, "pointer": f"{name} *", "const pointer": f"const {name} *"}[type_.kind]


def wrapped(number: int) -> str:
    number = (number + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if number == -(2**63) else str(number)


class Printer(ABC):
    unconditional = frozenset(
        {"checked", "gather", "gather_at"}
    )  # operations that must not move into an arm of `?:`, `&&` or `||`

    def __init__(self, body: list[Instruction]) -> None:
        self.uses = Counter(
            variable for each in all_instructions(body) for used in operands_of(each) for variable in variables_in(used)
        )
        self.inlined: dict[Local, str] = {}

    def block(self, body: list[Instruction]) -> list[str]:
        lines: list[str] = []
        # Definitions with one use, on the last lines. If their user comes next, they move into it.
        movable: list[tuple[Local, str]] = []
        for instruction in body:
            used = (
                []
                if isinstance(instruction, Loop)
                else [v for each in operands_of(instruction) for v in variables_in(each)]
            )
            while movable and movable[-1][0] in used:
                variable, text = movable.pop()
                self.inlined[variable] = text
                lines.pop()
            if not isinstance(instruction, Define):
                movable.clear()
                lines += self.statement(instruction)
                continue
            variable, text = instruction.variable, self.expression(instruction)
            stays = variable.is_mutable or instruction.op in self.unconditional or len(text) > _LONGEST_INLINED
            movable = [] if stays or self.uses[variable] != 1 else [*movable, (variable, text)]
            lines.append(f"{self.declaration(variable)} = {text};")
        return lines

    def indented(self, body: list[Instruction]) -> list[str]:
        return [f"  {line}" for line in self.block(body)]

    def statement(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Assign(variable=variable, value=value):
                return [f"{variable.name} = {self.text(value)};"]
            case Branch(condition=condition, then=then, otherwise=otherwise):
                lines = [f"if ({self.text(condition)}) {{", *self.indented(then)]
                return [*lines, *(["} else {", *self.indented(otherwise)] if otherwise else []), "}"]
        assert isinstance(instruction, Comment)
        return [f"/* {instruction.text} */"]

    def text(self, operand: Operand) -> str:
        match operand:
            case Local():
                return self.inlined.get(operand, operand.name)
            case Literal():
                return self.literal(operand)
            case Linear():
                return self.sum(operand)
        return str(operand)

    def term(self, operand: Operand) -> str:
        """The text, in parentheses unless it binds as tightly as a name does."""
        text = self.text(operand)
        depth = 0
        for character in text:
            depth += (character in "([{") - (character in ")]}")
            if depth == 0 and character in " -~":
                return f"({text})"
        return f"({text})" if text.startswith("(") else text

    def literal(self, literal: Literal) -> str:
        dtype, name = literal.type.dtype, type_name(literal.type)
        if dtype.is_integer:
            number = int(literal.text)
            return literal.text if dtype is DType.INT32 and abs(number) < 2**31 else f"({name}){wrapped(number)}"
        with np.errstate(over="ignore"):
            value = dtype.numpy.type(float(literal.text))
        if not math.isfinite(value):
            return self.not_finite(float(value), dtype)
        # The fewest digits, whatever NumPy's print options.
        return f"{float(np.format_float_scientific(value))!r}{'f' if dtype is DType.FLOAT32 else ''}"

    @abstractmethod
    def declaration(self, variable: Local) -> str: ...

    @abstractmethod
    def not_finite(self, value: float, dtype: DType) -> str: ...

    @abstractmethod
    def sum(self, offset: Offset) -> str: ...

    @abstractmethod
    def expression(self, definition: Define) -> str: ...
