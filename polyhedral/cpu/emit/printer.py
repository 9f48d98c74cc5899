"""Prints loop IR as C, with the vector extensions that GCC and Clang share."""

import math

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cpu.machine import MATRIX_SIDE
from polyevo.polyhedral.emit.loops import (
    Define,
    Forget,
    Instruction,
    Literal,
    Local,
    Loop,
    Offset,
    Operand,
    Prefetch,
    Type,
    Write,
)
from polyevo.polyhedral.emit.printer import COMPARISONS, Printer, type_name, wrapped

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "quotient": "/"}
_INFIX |= {"bitand": "&", "bitor": "|", "bitxor": "^"}


def print_body(body: list[Instruction]) -> list[str]:
    return _CPrinter(body).block(body)


class _CPrinter(Printer):
    def declaration(self, variable: Local) -> str:
        declared = type_name(variable.type)
        return f"{declared}{'' if declared.endswith('*') else ' '}{variable.name}"

    def not_finite(self, value: float, dtype: DType) -> str:
        suffix = "f" if dtype is DType.FLOAT32 else ""
        return (
            f'__builtin_nan{suffix}("")' if math.isnan(value) else f"{'-' if value < 0 else ''}__builtin_inf{suffix}()"
        )

    def statement(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Write(pointer=pointer, offset=offset, value=value, lanes=lanes):
                if value.type.lanes == 1:
                    return [f"{self.term(pointer)}[{offset}] = {self.text(value)};"]
                arguments = f"{self.address(pointer, offset)}, {self.text(value)}"
                if lanes == value.type.lanes:
                    return [f"store_{type_name(value.type)}({arguments});"]
                name = "store_first" if isinstance(lanes, int) else "store_up_to"
                return [f"{name}_{type_name(value.type)}({arguments}, {self.text(lanes)});"]
            case Loop(variable=Local(name=name), start=Linear(terms=(), constant=0), step=1, threading="dynamic"):
                stop, body = instruction.stop, instruction.body
                head = f"for (i64 {name}; ({name} = next_task_i64(shares, {self.text(stop)}, &progress)) >= 0;) {{"
                return ["polyevo_progress progress = {0};", head, *self.indented(body), "}"]
            case Loop(variable=Local(name=name), start=start, stop=stop, step=step, body=body, threading=threading):
                assert threading != "dynamic"
                pragma = [] if threading == "serial" else ["#pragma omp for schedule(static) nowait"]
                head = f"for (i64 {name} = {self.text(start)}; {name} < {self.text(stop)}; {name} += {step}) {{"
                return [*pragma, head, *self.indented(body), "}"]
            case Prefetch(pointer=pointer, offset=offset):
                return [f"__builtin_prefetch({self.address(pointer, offset)}, 0, 2);"]
            case Forget():
                return ["FORGET_LOADS;"]
        return super().statement(instruction)

    def sum(self, offset: Offset) -> str:
        parts = [self.term(atom) if k == 1 else f"{wrapped(k)} * {self.term(atom)}" for atom, k in offset.terms]
        if offset.constant or not parts:
            parts.append(wrapped(offset.constant))
        return " + ".join(parts).replace("+ -", "- ")

    def address(self, pointer: Operand, offset: Operand) -> str:
        return f"{self.text(pointer)} + {offset}".replace("+ -", "- ") if offset else self.text(pointer)

    def source(self, load: Define) -> str:
        address = self.address(*load.operands[:2])
        return f"(const void *)({address})" if _is_word(load) else address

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
                is_element = not is_vector and not _is_word(definition)
                loaded = f"{terms[0]}[{texts[1]}]" if is_element else f"load_{name}({self.source(definition)})"
                return loaded if op == "load" else f"{terms[2]} ? {loaded} : ({name}){{0}}"
            case "load_masked":
                return f"load_masked_{name}({self.source(definition)}, {texts[2]})"
            case "select" if isinstance(operands[0], Local | Literal) and operands[0].type.lanes == 1:
                return f"{terms[0]} ? {terms[1]} : {terms[2]}"
            case "convert" if is_vector and isinstance(operands[0], Local):
                return f"from_{type_name(operands[0].type.with_lanes(1))}_{name}({texts[0]})"
            case "convert" | "reinterpret":
                return f"({name}){terms[0]}"
            case "matrix_product":
                return f"{op}_i32({', '.join(texts)}, (i32[{2 * MATRIX_SIDE**2}]){{0}})"
            case "vector":
                return f"({name}){{{', '.join(texts)}}}"
            case "lane":
                return f"{terms[0]}[{texts[1]}]"
            case "shuffle":
                return f"SHUFFLE(i{name[1:]}, {', '.join(texts)})"
            case "part":
                return f"PART({name}, {texts[0]}, {', '.join(str(int(texts[1]) + k) for k in range(type_.lanes))})"
            case _ if op in COMPARISONS:
                comparison = f"({terms[0]} {COMPARISONS[op]} {terms[1]})"
                return f"({name}){comparison}" if is_vector else f"-({name}){comparison}"
            case "neg" | "not" | "bitnot":
                return _in_type(type_, f"{'-' if op == 'neg' else '~'}{terms[0]}")
            case "div" if type_.dtype.is_float:
                return f"{terms[0]} / {terms[1]}"
            case _ if op in _INFIX:
                return _in_type(type_, f"{terms[0]} {_INFIX[op]} {terms[1]}")
        return f"{op}_{name}({', '.join(texts)})"


def _is_word(load: Define) -> bool:
    """Whether it takes several elements as one, at an address that need not be aligned for that."""
    pointer = load.operands[0]
    return isinstance(pointer, Local) and pointer.type.dtype is not load.variable.type.dtype


def _in_type(type_: Type, text: str) -> str:
    """C computes narrow scalars as ints."""
    return f"({type_name(type_)})({text})" if type_.lanes == 1 and type_.dtype.itemsize < 4 else text
