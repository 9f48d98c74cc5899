"""Prints loop IR as C, with the vector extensions that GCC and Clang share."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.polyhedral.linear import Linear
from polyevo.polyhedral.loops import (
    Assign,
    Branch,
    Comment,
    Define,
    Forget,
    Instruction,
    Literal,
    Loop,
    Offset,
    Operand,
    Prefetch,
    Type,
    Variable,
    Write,
    variables_in,
)

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "quotient": "/"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_LONGEST_INLINED = 80  # characters


def type_name(type_: Type) -> str:
    """f32, i64, f32x8. A 16-bit float is held as its bits."""
    dtype = type_.dtype
    letter = "u" if dtype.is_unsigned or dtype.computed is not dtype else "f" if dtype.is_float else "i"
    name = f"{letter}{8 * dtype.itemsize}{f'x{type_.lanes}' if type_.lanes > 1 else ''}"
    return {"value": name, "pointer": f"{name} *", "const pointer": f"const {name} *"}[type_.kind]


def print_body(body: list[Instruction]) -> list[str]:
    return _Printer(body).block(body)


def _operands(instruction: Instruction) -> tuple[Operand, ...]:
    match instruction:
        case Define():
            return instruction.operands
        case Assign():
            return (instruction.value,)
        case Write():
            return instruction.pointer, instruction.value
        case Prefetch():
            return (instruction.pointer,)
        case Loop():
            return instruction.start, instruction.stop
        case Branch():
            return (instruction.condition,)
    return ()


def _all_instructions(body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop):
            yield from _all_instructions(instruction.body)
        elif isinstance(instruction, Branch):
            yield from _all_instructions(instruction.then + instruction.otherwise)


class _Printer:
    def __init__(self, body: list[Instruction]) -> None:
        self.uses = Counter(
            variable for each in _all_instructions(body) for used in _operands(each) for variable in variables_in(used)
        )
        self.inlined: dict[Variable, str] = {}

    def block(self, body: list[Instruction]) -> list[str]:
        lines: list[str] = []
        # Definitions with one use, on the last lines. If their user comes next, they move into it.
        movable: list[tuple[Variable, str]] = []
        for instruction in body:
            used = (
                []
                if isinstance(instruction, Loop)
                else [v for each in _operands(instruction) for v in variables_in(each)]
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
            stays = variable.is_mutable or instruction.op == "checked" or len(text) > _LONGEST_INLINED
            movable = [] if stays or self.uses[variable] != 1 else [*movable, (variable, text)]
            declared = type_name(variable.type)
            lines.append(f"{declared}{'' if declared.endswith('*') else ' '}{variable.name} = {text};")
        return lines

    def indented(self, body: list[Instruction]) -> list[str]:
        return [f"  {line}" for line in self.block(body)]

    def statement(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Assign(variable=variable, value=value):
                return [f"{variable.name} = {self.text(value)};"]
            case Write(pointer=pointer, offset=offset, value=value, lanes=lanes):
                if value.type.lanes == 1:
                    return [f"{self.term(pointer)}[{offset}] = {self.text(value)};"]
                arguments = f"{self.address(pointer, offset)}, {self.text(value)}"
                if lanes == value.type.lanes:
                    return [f"store_{type_name(value.type)}({arguments});"]
                return [f"store_first_{type_name(value.type)}({arguments}, {lanes});"]
            case Loop(variable=Variable(name=name), start=start, stop=stop, step=step, body=body, threading=threading):
                pragma = [] if threading == "serial" else [f"#pragma omp for schedule({threading}) nowait"]
                head = f"for (i64 {name} = {self.text(start)}; {name} < {self.text(stop)}; {name} += {step}) {{"
                return [*pragma, head, *self.indented(body), "}"]
            case Branch(condition=condition, then=then, otherwise=otherwise):
                lines = [f"if ({self.text(condition)}) {{", *self.indented(then)]
                return [*lines, *(["} else {", *self.indented(otherwise)] if otherwise else []), "}"]
            case Prefetch(pointer=pointer, offset=offset):
                return [f"__builtin_prefetch({self.address(pointer, offset)}, 0, 2);"]
            case Forget():
                return ["FORGET_LOADS;"]
        assert isinstance(instruction, Comment)
        return [f"/* {instruction.text} */"]

    def text(self, operand: Operand) -> str:
        match operand:
            case Variable():
                return self.inlined.get(operand, operand.name)
            case Literal():
                return _literal(operand)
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

    def sum(self, offset: Offset) -> str:
        parts = [self.term(atom) if k == 1 else f"{_wrapped(k)} * {self.term(atom)}" for atom, k in offset.terms]
        if offset.constant or not parts:
            parts.append(_wrapped(offset.constant))
        return " + ".join(parts).replace("+ -", "- ")

    def address(self, pointer: Operand, offset: Operand) -> str:
        return f"{self.text(pointer)} + {offset}".replace("+ -", "- ") if offset else self.text(pointer)

    def expression(self, definition: Define) -> str:
        type_, operands, op = definition.variable.type, definition.operands, definition.op
        name, is_vector = type_name(type_), type_.lanes > 1
        texts, terms = [self.text(each) for each in operands], [self.term(each) for each in operands]
        match op:
            case "copy":  # C would multiply two bare numbers as ints
                return f"(i64){terms[0]}" if isinstance(operands[0], Linear) and not operands[0].terms else texts[0]
            case "advance":
                return f"{texts[0]} + {terms[1]}"
            case "load" | "load_if":
                loaded = f"load_{name}({self.address(*operands[:2])})" if is_vector else f"{terms[0]}[{texts[1]}]"
                return loaded if op == "load" else f"{terms[2]} ? {loaded} : ({name}){{0}}"
            case "load_masked":
                return f"load_masked_{name}({self.address(*operands[:2])}, {texts[2]})"
            case "select" if not isinstance(operands[0], int | Linear) and operands[0].type.lanes == 1:
                return f"{terms[0]} ? {terms[1]} : {terms[2]}"
            case "convert" if is_vector and isinstance(operands[0], Variable):
                return f"from_{type_name(operands[0].type.with_lanes(1))}_{name}({texts[0]})"
            case "convert":
                return f"({name}){terms[0]}"
            case "vector":
                return f"({name}){{{', '.join(texts)}}}"
            case "lane":
                return f"{terms[0]}[{texts[1]}]"
            case "shuffle":
                return f"SHUFFLE(i{name[1:]}, {', '.join(texts)})"
            case "part":
                return f"PART({name}, {texts[0]}, {', '.join(str(int(texts[1]) + k) for k in range(type_.lanes))})"
            case _ if op in _COMPARISONS:
                comparison = f"({terms[0]} {_COMPARISONS[op]} {terms[1]})"
                return f"({name}){comparison}" if is_vector else f"-({name}){comparison}"
            case "neg" | "not":
                return _in_type(type_, f"{'-' if op == 'neg' else '~'}{terms[0]}")
            case "div" if type_.dtype.is_float:
                return f"{terms[0]} / {terms[1]}"
            case _ if op in _INFIX:
                return _in_type(type_, f"{terms[0]} {_INFIX[op]} {terms[1]}")
        return f"{op}_{name}({', '.join(texts)})"


def _in_type(type_: Type, text: str) -> str:
    """C computes narrow scalars as ints."""
    return f"({type_name(type_)})({text})" if type_.lanes == 1 and type_.dtype.itemsize < 4 else text


def _wrapped(number: int) -> str:
    number = (number + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if number == -(2**63) else str(number)


def _literal(literal: Literal) -> str:
    dtype, name = literal.type.dtype, type_name(literal.type)
    if dtype.is_integer:
        number = int(literal.text)
        return literal.text if dtype is DType.INT32 and abs(number) < 2**31 else f"({name}){_wrapped(number)}"
    with np.errstate(over="ignore"):
        value = dtype.numpy.type(float(literal.text))
    suffix = "f" if dtype is DType.FLOAT32 else ""
    if math.isnan(value):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(value):
        return f"{'-' if value < 0 else ''}__builtin_inf{suffix}()"
    return f"{float(np.format_float_scientific(value))!r}{suffix}"  # the fewest digits, whatever NumPy's print options
