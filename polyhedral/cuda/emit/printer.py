"""Prints loop IR as CUDA C++."""

import math

from polyevo._core.dtypes import DType
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.integers import WHOLLY, range_of
from polyevo.polyhedral.cuda.emit.lowering import Kernel
from polyevo.polyhedral.cuda.emit.memory import flat_offset
from polyevo.polyhedral.cuda.machine import FRAGMENT
from polyevo.polyhedral.emit.loops import (
    Array,
    Define,
    Effect,
    Element,
    Instruction,
    Literal,
    Loop,
    Offset,
    Operand,
    Type,
    Variable,
)
from polyevo.polyhedral.emit.printer import COMPARISONS, Printer, type_name

_NARROW = 1 << 30  # an index below this stays an int, with room for a loop's last step
_INFIX = {**COMPARISONS, "below": "<", "and": "&&", "or": "||"}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
_OWN_FUNCTIONS = frozenset(
    {
        "min",
        "max",
        "div",
        "mod",
        "abs",
        "sigmoid",
        "shuffle",
        "from_float16",
        "to_float16",
        "from_bfloat16",
        "to_bfloat16",
    }
)
# CUDA has these within 2 units in the last place. The others are computed in float64, as on a CPU.
_IN_FLOAT32 = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "sin", "cos", "sqrt", "cbrt", "fma"}
    | {"fabs", "floor", "ceil", "trunc", "round", "fmin", "fmax", "fdim", "fmod", "remainder", "copysign"}
    | {"nextafter", "logb"}
)
_PLAIN_EFFECTS = {"barrier": "__syncthreads();", "commit": "__pipeline_commit();"}


def value_type(type_: Type) -> str:
    name = "bool" if type_.dtype is DType.BOOL else type_name(type_.with_lanes(1))
    return name if type_.lanes == 1 else f"Vector<{name}, {type_.lanes}>"


def dimensions(array: Array) -> str:
    return "".join(f"[{extent}]" for extent in array.shape if extent != 1) or "[1]"


def print_body(kernel: Kernel) -> list[str]:
    return _Printer(kernel).block(kernel.body)


class _Printer(Printer):
    unconditional = Printer.unconditional | {"shuffle"}

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.body)
        self.ranges = kernel.ranges

    def declaration(self, variable: Variable) -> str:
        return f"{self.index_type(variable) if variable in self.ranges else value_type(variable.type)} {variable.name}"

    def index_type(self, variable: Variable) -> str:
        return "i32" if self.ranges[variable].magnitude < _NARROW else "i64"

    def not_finite(self, value: float, dtype: DType) -> str:
        name = f"pv_{'nan' if math.isnan(value) else 'infinity'}<{type_name(Type(dtype))}>()"
        return f"-{name}" if value < 0 else name

    def literal(self, literal: Literal) -> str:
        if literal.type.dtype is DType.BOOL:
            return "true" if int(literal.text) else "false"
        if literal.type.dtype.computed is not literal.type.dtype:  # held as bits, and only ever 0
            return "(u16)0"
        return super().literal(literal).replace("INT64_MIN", "(-9223372036854775807LL - 1)")

    def magnitude(self, offset: Offset) -> int:
        sizes = (abs(factor) * max(self.ranges[variable].magnitude, 1) for variable, factor in offset.terms)
        return abs(offset.constant) + sum(sizes)

    def sum(self, offset: Offset) -> str:
        """In 32 bits, in 64, or wrapping as the language's integers do."""
        magnitude = self.magnitude(offset)
        is_alone = not offset.constant and [factor for _, factor in offset.terms] == [1]
        if magnitude >= 2**63 and not is_alone:
            parts = [f"{factor % 2**64}ULL * {self.term(variable)}" for variable, factor in offset.terms]
            return f"(i64)({' + '.join([*parts, f'{offset.constant % 2**64}ULL'])})"
        suffix = "" if magnitude < 2 * _NARROW or is_alone else "LL"
        parts = [
            self.term(variable) if factor == 1 and not suffix else f"{factor}{suffix} * {self.term(variable)}"
            for variable, factor in offset.terms
        ]
        if offset.constant or not parts:
            parts.append(f"{offset.constant}{suffix}")
        return " + ".join(parts).replace("+ -", "- ")

    def text(self, operand: Operand) -> str:
        if not isinstance(operand, Element):
            return super().text(operand)
        array = operand.array
        if array.space == "global":
            return f"{array.name}[{self.sum(flat_offset(operand))}]"
        if len(operand.subscripts) > len(array.shape):  # one of the thread's elements of a fragment
            return f"{self.text(Element(array, operand.subscripts[:-1]))}.x[{self.sum(operand.subscripts[-1])}]"
        pairs = zip(operand.subscripts, array.shape, strict=True)
        return array.name + ("".join(f"[{self.sum(each)}]" for each, extent in pairs if extent != 1) or "[0]")

    def place(self, element: Operand) -> str:
        """An element, or the vector that starts there."""
        assert isinstance(element, Element)
        lanes = math.prod(element.box)
        return self.text(element) if lanes == 1 else f"pv_vector<{lanes}>({self.text(element)})"

    def statement(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Loop(variable=Variable(name=name) as counter, start=start, stop=stop, step=step, unroll=unroll):
                advance = f"{name}++" if step == 1 else f"{name} += {step}"
                head = (
                    f"for ({self.declaration(counter)} = {self.text(start)}; {name} < {self.text(stop)}; {advance}) {{"
                )
                return [
                    "#pragma unroll" + (f" {unroll}" if unroll != WHOLLY else ""),
                    head,
                    *self.indented(instruction.body),
                    "}",
                ]
            case Effect(op=op, operands=operands):
                return [_PLAIN_EFFECTS.get(op) or self.effect(op, *operands)]
        return super().statement(instruction)

    def effect(self, op: str, first: Operand, *rest: Operand) -> str:
        if op == "wait":
            return f"__pipeline_wait_prior({first});"
        if op == "set_lane":
            return f"{self.text(first)}.at[{self.text(rest[0])}] = {self.text(rest[1])};"
        assert isinstance(first, Element)
        array = first.array
        match op, rest:
            case "declare", _:
                return f"{value_type(Type(array.dtype))} {array.name}{dimensions(array)} = {{}};"
            case "store", (value,):
                return f"{self.place(first)} = {self.text(value)};"
            case "copy", (source,):
                size = first.box[0] * array.dtype.itemsize
                return f"__pipeline_memcpy_async(&{self.text(first)}, &{self.text(source)}, {size});"
            case _, (value,) if op.startswith("atomic_"):
                return f"pv_{op}(&{self.text(first)}, {self.text(value)});"
        return self.fragment_effect(op, first, *rest)

    def fragment_effect(self, op: str, first: Element, *rest: Operand) -> str:
        array, sides = first.array, f"{FRAGMENT}, {FRAGMENT}, {FRAGMENT}"
        half = "__half" if array.dtype is DType.FLOAT16 else "__nv_bfloat16"
        match op, rest:
            case "declare_sums", _:
                return f"wmma::fragment<wmma::accumulator, {sides}, f32> {array.name}{dimensions(array)};"
            case "declare_operands", (is_right, is_row_major):
                role, layout = "matrix_b" if is_right else "matrix_a", "row_major" if is_row_major else "col_major"
                return f"wmma::fragment<wmma::{role}, {sides}, {half}, wmma::{layout}> {array.name}{dimensions(array)};"
            case "clear_fragment", _:
                return f"wmma::fill_fragment({self.text(first)}, 0.0f);"
            case "load_fragment", (Element() as source,):
                matrix = f"(const {half} *)&{self.text(source)}, {source.array.shape[-1]}"
                return f"wmma::load_matrix_sync({self.text(first)}, {matrix});"
            case "store_fragment", (sums,):
                matrix = f"&{self.text(first)}, {self.text(sums)}, {array.shape[-1]}"
                return f"wmma::store_matrix_sync({matrix}, wmma::mem_row_major);"
        assert op == "multiply"
        return f"wmma::mma_sync({', '.join(map(self.text, (first, *rest, first)))});"

    def expression(self, definition: Define) -> str:
        variable, op, operands = definition.variable, definition.op, definition.operands
        if variable in self.ranges:
            return self.index_expression(variable, op, operands)
        dtype, name = variable.type.dtype, value_type(variable.type)
        match op, operands:
            case "load", (element,):
                return self.place(element)
            case "load", (element, guard):
                return f"{self.term(guard)} ? {self.place(element)} : {name}{{}}"
            case "vector", _:
                return f"{name}{{}}"
        texts, terms = [self.text(each) for each in operands], [self.term(each) for each in operands]
        match op:
            case "lane":
                return f"{terms[0]}.at[{texts[1]}]"
            case "convert":
                return f"({name}){terms[0]}"
            case "saturate":
                return f"pv_saturate<{name}>({texts[0]})"
            case "select":
                return f"{terms[0]} ? {terms[1]} : {terms[2]}"
            case "not":
                return f"!{terms[0]}"
            case _ if op in _INFIX:
                return f"{terms[0]} {_INFIX[op]} {terms[1]}"
            case "neg" if dtype.is_float:
                return f"-{terms[0]}"
            case "div" if dtype.is_float:
                return f"{terms[0]} / {terms[1]}"
            case "add" | "sub" | "mul" if dtype.is_float:  # CUDA's compilers never fuse these, whatever their flags
                return f"__{'f' if dtype is DType.FLOAT32 else 'd'}{op}_rn({', '.join(texts)})"
            case "add" | "sub" | "mul" | "neg":  # only unsigned arithmetic wraps
                wide = [f"(u{max(32, 8 * dtype.itemsize)}){term}" for term in terms]
                return f"({name})({f'0 - {wide[0]}' if op == 'neg' else f' {_ARITHMETIC[op]} '.join(wide)})"
            case _ if op in _OWN_FUNCTIONS:
                return f"pv_{op}({', '.join(texts)})"
        if dtype is DType.FLOAT64 or op in _IN_FLOAT32:
            return f"{op}{'f' if dtype is DType.FLOAT32 else ''}({', '.join(texts)})"
        return f"(f32){op}({', '.join(f'(f64){term}' for term in terms)})"

    def index_expression(self, variable: Variable, op: str, operands: tuple[Operand, ...]) -> str:
        name = self.index_type(variable)
        sums = [each for each in operands if isinstance(each, Linear)]
        bits = 32 if all(self.magnitude(each) < _NARROW for each in sums) else 64
        match op, operands:
            case "thread" | "block", _:
                return f"({name}){op}Idx.x"
            case "convert", (value,):
                return f"({name}){self.term(value)}"
            case "checked", _:
                return f"({name})pv_checked({', '.join(map(self.text, operands))}, fault)"
            case "digit", (source, int(position), *rest):
                radices = [radix for radix in rest if isinstance(radix, int)]
                stride = math.prod(radices[:position])
                is_cut = position < len(radices) and stride * radices[position] <= self.magnitude(sums[0])
                steps = [f" / {stride}"] * (stride > 1) + ([f" % {radices[position]}"] if is_cut else [])
                return f"({name})((u{bits}){self.term(source)}{''.join(steps)})" if steps else self.text(source)
            case "div" | "mod", (Linear() as dividend, int(divisor)):
                if 0 < divisor < _NARROW and self.is_natural(dividend):
                    return f"({name})((u{bits}){self.term(dividend)} {'/' if op == 'div' else '%'} {divisor})"
                bits = bits if abs(divisor) < _NARROW else 64
                operands = dividend, Linear((), divisor)
        return f"({name})pv_{op}<i{bits}>({', '.join(map(self.text, operands))})"

    def is_natural(self, offset: Offset) -> bool:
        known = range_of(offset, self.ranges)
        return known.least >= 0 and not known.wraps
